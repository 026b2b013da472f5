"""Plain text."""

import re
from urllib.parse import urlsplit

from markupsafe import Markup, escape

from portside_server.sessions.catalogue import MARK_END, MARK_START
from portside_server.text import one_line

_UNWANTED = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SYNTAX = re.compile(r"^\s*(?:`{3,}.*|#+ |[-*>] )|\*\*|`|!?\[([^\[\]]*)\]\([^()]*\)", re.MULTILINE)


def plain(text: str) -> str:
    """Without escape sequences, control characters and bidirectional overrides."""
    return text if text.isprintable() else _UNWANTED.sub("", text)


def visible(text: str) -> Markup:
    """For what awaits approval: nothing is dropped, and nothing can hide."""
    escaped = str(escape(text))
    if escaped.replace("\n", "").replace("\t", "").isprintable():
        return Markup(escaped)
    return Markup(
        "".join(
            c if c.isprintable() or c in "\n\t" else f'<span class="unseen">U+{ord(c):04X}</span>'
            for c in escaped
        )
    )


def gist(markdown: str) -> str:
    """The first words of some Markdown, for a row in a list."""
    return one_line(_SYNTAX.sub(lambda found: found[1] or "", markdown[:600]), 160)


def marked(excerpt: str) -> Markup:
    """A search excerpt, with its matches marked."""
    escaped = str(escape(plain(one_line(excerpt, 300))))
    match = f"{MARK_START}([^{MARK_START}{MARK_END}]*){MARK_END}"
    return Markup(
        re.sub(f"[{MARK_START}{MARK_END}]", "", re.sub(match, r"<mark>\1</mark>", escaped))
    )


def web_address(url: str) -> str:
    """The host of an http or https address; empty for any other, which must not become a link."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    fine = url.lower().startswith(("http://", "https://")) and url.isprintable() and "\\" not in url
    return (parts.hostname or "") if fine else ""
