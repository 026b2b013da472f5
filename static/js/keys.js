// The keyboard. A key presses the first visible element whose data-key names it.

import { all, one, shown } from "./dom.js";
import { pickAll, pickCurrent, step } from "./inbox.js";
import { openPalette } from "./palette.js";
import { navigating } from "./router.js";
import { letGo } from "./steady.js";

const FIELDS = "textarea, select, input:not(.pick input)";
let prefixed = 0;

function focusAmong(elements, by) {
  const from = elements.indexOf(document.activeElement);
  elements[from < 0 ? 0 : from + by]?.focus();
}

function escape() {
  const menu = one(".menu[open]");
  if (menu) {
    menu.open = false;
    one("summary", menu).focus();
  } else if (document.activeElement.matches(FIELDS)) {
    document.activeElement.closest(".why")?.removeAttribute("data-ui-shown");
    (one("#transcript") ?? one("#main")).focus();
  } else {
    pickAll(false);
  }
}

function press(name) {
  const element = all("[data-key]").find((each) => each.dataset.key === name && shown(each));
  // While the next card loads, the one on screen is not the one that the person means.
  if (!element || (navigating() && element.closest("#detail"))) return false;
  // Nor does a key answer a card that has scrolled out of sight: it brings it back first.
  const card = element.closest("#transcript [data-card]");
  const [box, view] = [element, one("#transcript") ?? element].map((e) => e.getBoundingClientRect());
  if (card && (box.bottom < view.top || box.top > view.bottom)) card.scrollIntoView({ block: "end" });
  else if (element.matches(FIELDS)) element.focus();
  else element.click();
  return true;
}

function handle({ key, target, repeat }) {
  const by = { j: 1, k: -1 }[key] ?? (one(".menu[open]") && { ArrowDown: 1, ArrowUp: -1 }[key]);
  if (by) {
    letGo();
    if (one(".menu[open]")) focusAmong(all(".menu[open] .menu-list > *"), by);
    else if (one("#list")) step(by);
    else focusAmong(all(".row-main"), by);
    return true;
  }
  if (repeat || key === "Shift") return false;
  const afterG = Date.now() - prefixed < 1500;
  prefixed = key === "g" ? Date.now() : 0;
  if (afterG) return press(`g ${key}`);
  if (key === "x") return pickCurrent();
  if (key === "Enter") return target.matches("body, main") && press("o");
  return press(key) || (key === "/" && openPalette());
}

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.isComposing) return;
  if (event.key === "k" && (event.metaKey || event.ctrlKey)) {
    event.preventDefault();
    openPalette();
  } else if (one("dialog[open]") || event.metaKey || event.ctrlKey || event.altKey) {
    // These belong to the dialog or to the browser.
  } else if (event.key === "Escape") {
    escape();
  } else if (!event.target.matches(FIELDS) && handle(event)) {
    event.preventDefault();
  }
});
