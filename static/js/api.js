// Calls /v1. A refusal becomes an error with the daemon's own words, and the field that it names.

import { parse } from "./dom.js";

export const UNREACHABLE = "The daemon is not answering, so that was not done. Try again when it is back.";

export async function api(call, body) {
	const [method, url] = call.split(" ");
	let response;
	try {
		const headers = { "Content-Type": "application/json" };
		response = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
	} catch {
		throw new Error(UNREACHABLE);
	}
	const reply = response.status === 204 ? {} : await response.json().catch(() => ({}));
	if (response.ok) return reply;
	const error = new Error(reply.detail ?? `The daemon answered with status ${response.status}.`);
	throw Object.assign(error, { field: reply.field });
}

export async function fetchPage(url, signal) {
	try {
		const response = await fetch(url, { headers: { Accept: "text/html" }, signal });
		return { ok: response.ok, html: await response.text() };
	} catch (error) {
		throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
	}
}

// A piece of a page, as elements.
export async function fetchPart(url) {
	const { ok, html } = await fetchPage(url);
	if (!ok) throw new Error("Part of this page could not be loaded. Reload it to see why.");
	return parse(html);
}
