import { all, one } from "./dom.js";

const SECONDS = { good: 4, undo: 10, bad: 10 };

export function toast(text, { bad = false, undo } = {}) {
	const element = one("#toast").content.firstElementChild.cloneNode(true);
	one("span", element).textContent = text;
	element.classList.toggle("bad", bad);
	if (undo) {
		const button = one("button", element);
		button.hidden = false;
		button.onclick = () => {
			element.remove();
			undo().then(() => toast("Undone"), complain);
		};
	}
	// The newest comes first, so that the undo key means the last action.
	all("#toasts > *").forEach((old, n) => (n > 1 || (!undo && old.isEqualNode(element))) && old.remove());
	one("#toasts").prepend(element);
	setTimeout(() => element.remove(), 1000 * SECONDS[bad ? "bad" : undo ? "undo" : "good"]);
}

export const complain = (error) => toast(error.message, { bad: true });
