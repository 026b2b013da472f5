// Moving through the inbox, selecting, and tidying with undo.

import { api } from "./api.js";
import { all, on, one, shown, when } from "./dom.js";
import { go } from "./router.js";
import { letGo } from "./steady.js";
import { complain, toast } from "./toast.js";

const rows = () => all("#list [data-row]");
const picked = () => rows().filter((row) => one(":checked", row));
const addressOf = (row) => one(".row-main", row).getAttribute("href");
const currentRow = () => one("#list [aria-current]");

export function step(by) {
  const list = rows();
  const from = list.indexOf(currentRow());
  const row = list[from < 0 ? 0 : from + by];
  if (!row) return;
  // Shown at once, so that the next press counts from here while the card is still loading.
  currentRow()?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  row.scrollIntoView({ block: "nearest" });
  go(addressOf(row), { replace: location.pathname !== "/" });
}

export function pickCurrent() {
  const box = currentRow() && one("input", currentRow());
  box?.click();
}

export function pickAll(checked) {
  all("#list .pick input").forEach((box) => (box.checked = checked));
  countPicked();
}

function countPicked() {
  const output = one("#bulk output");
  if (output) output.value = `${picked().length} selected`;
}

let lastPicked = null;
on("click", ".pick input", (box, event) => {
  const boxes = all("#list .pick input");
  if (event.shiftKey && boxes.includes(lastPicked)) {
    const [from, to] = [boxes.indexOf(lastPicked), boxes.indexOf(box)].sort((a, b) => a - b);
    boxes.slice(from, to + 1).forEach((each) => (each.checked = box.checked));
  }
  lastPicked = box;
  countPicked();
});
on("click", "[data-select]", (button) => pickAll(button.dataset.select === "all"));
on("click", "#held", letGo);

// Where to go once these items have left the list. Worked out before they do.
function onward(ids) {
  const showing = one("#detail")?.dataset.item;
  if (!ids.includes(showing)) return () => {};
  const row = document.getElementById(`item-${showing}`);
  const group = row ? [...row.parentElement.children] : [];
  const at = group.indexOf(row);
  const nearest = [...group.slice(at + 1), ...group.slice(0, at).reverse()];
  const next = shown(one("#detail")) && nearest.find((each) => !ids.includes(each.dataset.row));
  const address = next ? addressOf(next) : one("#list").dataset.home;
  return () => one("#detail")?.dataset.item === showing && go(address, { replace: true });
}

when("clearing", (cleared) => {
  const moveOn = onward(cleared.ids);
  cleared.moveOn = (item) => {
    if (one("#list")) toast(`${item.outcome}: ${item.title.slice(0, 80)}`);
    moveOn();
  };
});

function morning(daysAhead) {
  const time = new Date();
  time.setDate(time.getDate() + daysAhead);
  time.setHours(9, 0, 0, 0);
  return time;
}
const inHours = (hours) => new Date(Date.now() + hours * 3600e3);
const snooze = (time) => () => ["Snoozed", { snoozedUntil: time() }, { snoozedUntil: null }];

// Each gives its name, its change, and the change that undoes it.
const CHANGES = {
  read: () => ["", { read: true }],
  unread: () => ["", { read: false }],
  archive: () => ["Archived", { archived: true }, { archived: false }],
  restore: () => ["Moved back", { archived: false }, { archived: true }],
  wake: () => ["Brought back", { snoozedUntil: null }],
  hour: snooze(() => inHours(1)),
  later: snooze(() => inHours(4)),
  tomorrow: snooze(() => morning(1)),
  week: snooze(() => morning((8 - new Date().getDay()) % 7 || 7)),
};

on("click", "[data-tidy]", async ({ dataset }, event) => {
  if (event.detail > 1) return;
  const [name, change, reverse] = CHANGES[dataset.tidy]();
  // A request cannot be archived: it leaves the selection's notices to go without it.
  const fits = (row) => !("archived" in change) || row.matches(".notice");
  const ids = dataset.item ? [dataset.item] : picked().filter(fits).map((row) => row.dataset.row);
  if (!ids.length) return toast("Requests stay until they are answered. Snooze them instead.");
  const moveOn = name ? onward(ids) : () => {};
  try {
    await api("PATCH /v1/inbox", { ids, ...change });
  } catch (error) {
    return complain(error);
  }
  letGo();
  if (!dataset.item) pickAll(false);
  const undo = reverse && (() => api("PATCH /v1/inbox", { ids, ...reverse }));
  if (name) toast(ids.length > 1 ? `${name} ${ids.length} items` : name, { undo });
  moveOn();
});

when("page", () => {
  const detail = one("#detail[data-unread]");
  if (detail) api(`POST /v1/inbox/${detail.dataset.item}/read`).catch(complain);
  currentRow()?.scrollIntoView({ block: "nearest" });
  countPicked();
});
when("updated", countPicked);
