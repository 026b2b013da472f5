// Applies live updates, but never one that would move or replace the button under the pointer.
// Such an update waits until the pointer leaves, or the person acts.

import { all, one, when } from "./dom.js";
import { morph } from "./morph.js";

const PLACES = "[data-row], [data-place]";
const held = new Map();
let pointer = null;

export function buttonUnderPointer() {
  const element = pointer && document.elementFromPoint(...pointer);
  return element?.closest(".button, .row-actions, .decision") ?? null;
}

function wouldMove(region, fresh) {
  const button = buttonUnderPointer();
  if (!region.hasAttribute("data-steady") || !region.contains(button)) return false;
  const place = button.closest(PLACES);
  const [before, after] = [region, fresh].map((root) => all(PLACES, root).map(({ id }) => id));
  if (!place) return !one("[data-card]", region) && before.join() !== after.join();
  return before.slice(0, before.indexOf(place.id) + 1).some((id, n) => id !== after[n]);
}

export function update(fresh, force = false) {
  const region = document.getElementById(fresh.id);
  held.delete(fresh.id);
  if (region && !force && wouldMove(region, fresh)) {
    held.set(fresh.id, fresh);
    const staying = new Set(all("[data-row]", fresh).map(({ id }) => id));
    for (const row of all("[data-row]", region)) row.toggleAttribute("data-ui-gone", !staying.has(row.id));
  } else if (region) {
    morph(region, fresh);
    all("[data-ui-gone]", region).forEach((row) => row.removeAttribute("data-ui-gone"));
  }
  one("#held")?.toggleAttribute("data-ui-shown", held.size > 0);
}

const release = (force) => [...held.values()].forEach((fresh) => update(fresh, force));

// Until the pointer moves again, it is not aiming at anything.
export function letGo() {
  pointer = null;
  release(true);
}

document.addEventListener("pointermove", (event) => {
  pointer = event.pointerType === "touch" ? null : [event.clientX, event.clientY];
  release(false);
});
document.documentElement.addEventListener("pointerleave", letGo);
when("page", () => {
  held.clear();
  all("[data-ui-gone]").forEach((row) => row.removeAttribute("data-ui-gone"));
  one("#held")?.removeAttribute("data-ui-shown");
});
