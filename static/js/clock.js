// Keeps "5m" true as time passes, and gives each time its full date to hover over.

import { all, on } from "./dom.js";

function ago(date) {
	const seconds = (Date.now() - date) / 1000;
	for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "m"]]) {
		const amount = Math.floor(Math.abs(seconds) / size);
		if (amount) return `${seconds > 0 ? "" : "in "}${amount}${unit}`;
	}
	return seconds > -5 ? "now" : "soon";
}

setInterval(() => all("time").forEach((time) => (time.textContent = ago(new Date(time.dateTime)))), 30e3);
on("pointerover", "time", (time) => (time.title = new Date(time.dateTime).toLocaleString()));
