// Buttons, forms and selects that say in their attributes what they do:
//   data-call="METHOD /v1/…"  with data-body, and a form's fields; a {name} in it takes that field
//   data-confirm              asks first; in red, unless it has data-gentle
//   data-changes              a form sends only the fields that were changed
//   data-done, data-undo      a toast afterwards, and the [call, body] that takes it back
//   data-go                   then goes there; a {name} is the reply's
//   data-clears               the inbox item that it disposes of

import { api } from "./api.js";
import { all, box, emit, flag, make, on, one, shown, when } from "./dom.js";
import { sending } from "./drafts.js";
import { go, here } from "./router.js";
import { letGo } from "./steady.js";
import { complain, toast } from "./toast.js";

const QUOTED = /'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)/g;

function words(text) {
	if (/['"]/.test(text.replace(QUOTED, ""))) throw new Error("A quote is not closed.");
	return (text.match(RegExp(`(?:${QUOTED.source}|\\S)+`, "g")) ?? []).map((word) =>
		word.replace(QUOTED, (_, single, double, escaped) => single ?? escaped ?? double.replace(/\\(["\\])/g, "$1")));
}

const fieldsOf = (form) => all("[name]:not(button)", form);

// What a field's data-as makes of its text.
const READERS = {
	optional: (text) => text || null,
	words,
	number(text) {
		const number = Number(text.replace(/^\s*\$/, ""));
		if (!Number.isFinite(number)) throw new Error("This must be a number, such as 2 or 0.50.");
		return text.trim() ? number : null;
	},
	commas: (text) => text.split(/[,\n]/).map((word) => word.trim()).filter(Boolean),
	json: (text) => (text.trim() ? JSON.parse(text) : undefined),
	secrets: (text) => Object.fromEntries(words(text).map((pair) => {
		const [variable, ...path] = pair.split("=");
		const [secret, how] = path.join("=").split(/:(?=raw$)/);
		return [variable, { secret, raw: Boolean(how) }];
	})),
};

// A name such as "endpoints.gemini" fills an inner object. Hidden fields are left out.
function valuesOf(form, submitter) {
	const values = submitter?.name ? { [submitter.name]: submitter.value } : {};
	for (const field of fieldsOf(form).filter((each) => shown(each.closest("details") ?? each))) {
		const { name, type, value, checked, dataset } = field;
		const untouched = field.selectedOptions?.[0]?.defaultSelected ?? value === field.defaultValue;
		if (untouched && "changes" in form.dataset) continue;
		const [, outer, key] = /^(?:(\w+)\.)?(.*)$/s.exec(name);
		const into = outer ? (values[outer] ??= Object.create(null)) : values;
		try {
			if (field.validity.valueMissing) throw new Error("This is needed.");
			if (dataset.as === "list") into[key] = [...(into[key] ?? []), ...(checked ? [value] : [])];
			else if (type === "checkbox") into[key] = checked;
			else if (type !== "radio" || checked) into[key] = dataset.as ? READERS[dataset.as](value) : value;
		} catch (error) {
			throw Object.assign(error, { field: name });
		}
	}
	for (const name in values) if (name.startsWith("_")) delete values[name];
	return values;
}

function showError(form, error) {
	const named = ({ name }) => [name, name.replace(/^(content|values)\./, ""), name.split(".")[0]].includes(error.field);
	const field = fieldsOf(form).find(named);
	const message = make("p", { className: "error", role: "alert" }, error.message);
	flag(message, "own");
	if (!form.isConnected) return complain(error);
	if (!field) return one(".buttons, .agents", form).before(message);
	field.closest("details")?.toggleAttribute("open", true);
	field.closest(".field").append(message);
	field.setAttribute("aria-invalid", "true");
	field.focus();
}

function confirmed(button) {
	const dialog = one("#confirm");
	one("p", dialog).textContent = button.dataset.confirm;
	one("[value=yes]", dialog).textContent = button.textContent;
	one("[value=yes]", dialog).classList.toggle("danger", !("gentle" in button.dataset));
	dialog.returnValue = "";
	dialog.showModal();
	return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

let leaving = false;

async function perform(source, button, fields, onError) {
	if (button.hasAttribute("data-ui-busy")) return false;
	const { call, body: given, go: next, done, undo, clears } = source.dataset;
	const cleared = { ids: [clears] };
	if (clears) emit("clearing", cleared);
	flag(button, "busy");
	leaving = Boolean(next);
	const settle = sending(source);
	try {
		const body = given || fields ? { ...JSON.parse(given ?? "{}"), ...fields?.() } : undefined;
		const reply = await api(call.replace(/{(\w+)}/, (_, name) => {
			const value = body[name].trim();
			if (!value) throw Object.assign(new Error("This is needed."), { field: name });
			delete body[name];
			return encodeURIComponent(value);
		}), body);
		settle(true);
		emit("called", { source, reply });
		letGo();
		if (done) toast(done, { undo: undo && (() => api(...JSON.parse(undo))) });
		if (clears) cleared.moveOn(reply);
		if (next) await go(next.replace(/{(\w+)}/, (_, name) => encodeURIComponent(reply[name])));
		return true;
	} catch (error) {
		settle(false);
		letGo();
		onError(error);
		return false;
	} finally {
		leaving = false;
		flag(button, "busy", false);
	}
}

on("click", "button[data-call]", async (button, event) => {
	// The second click of a double click would land on whatever moved up in its place.
	if (event.detail > 1 && "clears" in button.dataset) return;
	if (!button.dataset.confirm || (await confirmed(button))) perform(button, button, null, complain);
});

on("change", "select[data-call]", (select) => {
	perform(select, select, () => ({ [select.name]: select.value }), (error) => {
		select.value = select.dataset.value;
		complain(error);
	});
});

on("submit", "form[data-call]", async (form, event) => {
	event.preventDefault();
	all(".error", form).forEach((old) => old.remove());
	all("[aria-invalid]", form).forEach((field) => field.removeAttribute("aria-invalid"));
	const button = event.submitter ?? one("button:not([type=button])", form);
	const fields = () => valuesOf(form, event.submitter);
	if (await perform(form, button, fields, (error) => showError(form, error))) {
		flag(button.closest("[data-ui-shown]"), "shown", false);
		button.closest("dialog")?.close();
		all("[data-secret]", form).forEach((field) => (field.value = ""));
	}
});

on("keydown", "textarea[data-enter]", (field, event) => {
	const plain = !event.shiftKey && !event.isComposing && !event.defaultPrevented;
	if (event.key !== "Enter" || !plain || matchMedia("(pointer: coarse)").matches) return;
	event.preventDefault();
	field.form.requestSubmit();
});

on("click", "[data-reveal]", (button) => {
	const form = document.getElementById(button.dataset.reveal);
	flag(form, "shown");
	one("input, textarea, button", form).focus();
});

on("click", "[data-copy]", async (button) => {
	const text = one("pre", button.parentElement).textContent;
	await navigator.clipboard.writeText(text).then(() => toast("Copied"), complain);
});

on("click", "[data-dialog]", (button) => {
	const dialog = document.getElementById(button.dataset.dialog);
	one("form", dialog)?.reset();
	all(".error", dialog).forEach((old) => old.remove());
	dialog.showModal();
	one("input", dialog)?.select();
});
on("click", "[data-close]", (button) => button.closest("dialog").close());
on("mousedown", "dialog", (dialog, { target, clientX: x, clientY: y }) => {
	const { left, right, top, bottom } = box(dialog);
	if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
});

on("click", "summary", (summary) => {
	flag(summary.parentElement, "toggled");
});
document.addEventListener("toggle", ({ target }) => {
	if (target.matches(".menu[open]")) one(".menu-list > *", target).focus();
}, true);
document.addEventListener("click", ({ target }) => {
	for (const menu of all(".menu[open]")) menu.open = one("summary", menu).contains(target);
});

// What the page showed was deleted elsewhere: loading it again says so.
when("gone", () => {
	if (!leaving && one("#main").dataset.view.trim() !== "error.html") go(here());
});
