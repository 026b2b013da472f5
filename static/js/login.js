// The one-time code is in the fragment, which is never sent to a server by itself.

import { api } from "./api.js";
import { one } from "./dom.js";

async function logIn() {
	const code = location.hash.slice(1);
	history.replaceState(null, "", "/login");
	try {
		if (!code) throw new Error("This link has no code in it.");
		await api("POST /login", { code });
		location.replace("/");
	} catch (error) {
		one("#status").textContent = error.message.replace(/ Get .*/, "");
		one("#advice").hidden = false;
	}
}

addEventListener("hashchange", logIn);
logIn();
