// A request that has only just arrived is not answered by a press that was meant for the last one.

import { all, flag, when } from "./dom.js";
import { toast } from "./toast.js";

const MOMENT = 400;
const seen = new Map();
const cards = new WeakSet();
let loaded = false;
let pressed = 0;

export const isNew = (id, at = Date.now()) => seen.get(id) + MOMENT > at;
export const refuse = () => toast("That request has only just appeared here. Read it, then answer.");

function note() {
	for (const element of all("#list .open, [data-card]")) {
		const id = element.id.slice(5);
		if (!seen.has(id)) seen.set(id, loaded ? Date.now() : -MOMENT);
		if (!element.matches("[data-card]") || cards.has(element)) continue;
		cards.add(element);
		flag(element, "fresh", isNew(id, pressed));
		setTimeout(() => flag(element, "fresh", false), MOMENT);
	}
	loaded = true;
}
when("page", note);
when("applied", note);
addEventListener("keydown", () => (pressed = Date.now()));
