"""Chromium, logged in to a test daemon."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .waiting import PATIENCE

DESKTOP = {"viewport": {"width": 1360, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def launch_options(*flags, whole=False):
    """The headless shell opens a page in half the time, but has no notifications or apps."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")[whole:]
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Chromium is not on the PATH"
    return {"executable_path": path, "args": [*_FLAGS, *flags]}


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(**launch_options())
        yield browser
        browser.close()


def log_in(browser, daemon, prepare=None, **options):
    """A new browser profile's first tab, on the inbox."""
    link = daemon.api("POST", "/logins")["url"]
    base = link.partition("/login")[0]
    context = browser.new_context(base_url=base, **(DESKTOP | options))
    context.set_default_timeout(PATIENCE * 1000)
    if prepare:
        prepare(context)
    page = context.new_page()
    page.goto(link)
    page.wait_for_url(base + "/")
    until_live(page)
    return page


def until_live(page):
    page.locator("body[data-ui-live]").wait_for()


def visit(page, url):
    page.goto(url)
    until_live(page)


def kilobytes(page):
    """Of the CSS and JavaScript that it has loaded, not compressed."""
    loaded = page.evaluate("performance.getEntriesByType('resource').map((each) => each.toJSON())")
    return sum(e["decodedBodySize"] for e in loaded if e["name"].endswith((".css", ".js"))) / 1000


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
