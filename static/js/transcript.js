// A session's blocks: streamed in at the end, loaded at the top, followed only from the bottom.

import { fetchPage } from "./api.js";
import { all, on, one, parse, when } from "./dom.js";
import { morph } from "./morph.js";
import { buttonUnderPointer } from "./steady.js";
import { complain } from "./toast.js";

const MOST_BLOCKS = 400;
const numberOf = (block) => Number(block?.id.slice(1) ?? 0);
let view;
let blocks;
let following = true;
let lastTop = 0;
let loading = false;

const distanceToEnd = () => view.scrollHeight - view.scrollTop - view.clientHeight;

function follow() {
  const aimed = buttonUnderPointer();
  if (following && !blocks.contains(aimed)) view.scrollTop = view.scrollHeight;
  lastTop = view.scrollTop;
  one("#latest")?.toggleAttribute("data-ui-shown", distanceToEnd() > 80);
}

export function toEnd() {
  following = true;
  view.scrollTop = view.scrollHeight;
}

// The end also moves away when the stream grows, so only a move upwards stops the following.
function scrolled() {
  if (distanceToEnd() < 8) following = true;
  else if (view.scrollTop < lastTop) following = false;
  lastTop = view.scrollTop;
  one("#latest")?.toggleAttribute("data-ui-shown", !following && distanceToEnd() > 80);
  if (view.scrollTop < 600) loadEarlier();
}

// Keeps the first block in sight where it is, while something above it changes.
function inPlace(change) {
  const top = view.getBoundingClientRect().top;
  const anchor = all(".block", blocks).find((block) => block.getBoundingClientRect().bottom > top);
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) view.scrollTop += anchor.getBoundingClientRect().top - before;
  follow();
}

async function fragment(url) {
  const { ok, html } = await fetchPage(url);
  if (!ok) throw new Error("That part of the session could not be loaded. Reload the page.");
  return parse(html);
}

async function loadEarlier() {
  const [marker, first] = [one("#earlier"), one(".block")];
  if (!marker || loading) return;
  loading = true;
  try {
    const earlier = await fragment(`${one("button", marker).dataset.earlier}?before=${numberOf(first)}`);
    if (marker.isConnected && first.isConnected) inPlace(() => marker.replaceWith(earlier));
    loading = false;
    if (view.isConnected && view.scrollTop < 600) loadEarlier();
  } catch (error) {
    complain(error);
    setTimeout(() => (loading = false), 2000);
  }
}

// A tab that follows an agent all day drops what is far out of sight. Scrolling up brings it back.
function trim() {
  const excess = all(".block", blocks).slice(0, -MOST_BLOCKS);
  if (!following || !excess.length || excess.some((block) => one("[data-card]", block))) return;
  excess.forEach((block) => block.remove());
  if (!one("#earlier")) blocks.prepend(one("#earlier-marker").content.cloneNode(true));
}

when("transcript", ({ html, revision, replace }) => {
  if (!view?.isConnected) return;
  scrolled();
  view.dataset.revision = revision;
  inPlace(() => {
    if (replace) return blocks.replaceChildren(parse(html));
    for (const fresh of [...parse(html).children]) {
      const old = document.getElementById(fresh.id);
      if (old) morph(old, fresh);
      else if (numberOf(fresh) > numberOf(blocks.lastElementChild)) blocks.append(fresh);
    }
    trim();
  });
});

const resized = new ResizeObserver(() => view.isConnected && follow());

when("page", () => {
  resized.disconnect();
  all("[data-scroll-end]").forEach((log) => (log.scrollTop = log.scrollHeight));
  if (!one("#transcript")) return;
  [view, blocks] = [one("#transcript"), one("#blocks")];
  const found = document.getElementById(`b${view.dataset.found}`);
  following = !found;
  found?.toggleAttribute("data-ui-found");
  found?.scrollIntoView({ block: "center" });
  follow();
  view.addEventListener("scroll", scrolled, { passive: true });
  [view, blocks].forEach((element) => resized.observe(element));
  if (view.scrollTop < 600) loadEarlier();
});

on("click", "#latest", toEnd);
on("click", "[data-earlier]", loadEarlier);
// Opening a fold is reading: the view must not run away from it.
on("click", "#blocks summary", () => (following = false));
on("click", "[data-whole]", (button) => {
  following = false;
  fragment(button.dataset.whole).then((whole) => button.closest(".block")?.replaceWith(whole), complain);
});
