"""An agent's Markdown: no raw HTML, no remote images, and sanitised once more at the end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from . import code
from .text import plain

_TAGS = (
    "a blockquote br code em h3 h4 h5 hr li ol p pre s span strong table tbody td th thead tr ul"
)
_sanitiser = nh3.Cleaner(
    tags=set(_TAGS.split()),
    attributes={"*": set(), "a": {"href"}, "ol": {"start"}, "span": {"class"}},
    set_tag_attribute_values={"a": {"target": "_blank"}, "table": {"tabindex": "0"}},
    url_schemes={"http", "https", "mailto"},
    attribute_filter=lambda _, name, value: (
        value
        if name != "href" or value.lower().startswith(("http:", "https:", "mailto:"))
        else None
    ),
)


def _fence(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    token = tokens[index]
    language = token.info.strip().partition(" ")[0][:100]
    return (
        f"<pre><code>{code.highlight(token.content.removesuffix(chr(10)), language)}</code></pre>"
    )


def _image(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Loading it would tell its host that it was seen, and whatever its address holds."""
    token = tokens[index]
    label = escape(token.content or token.attrGet("src"))
    return f'<a href="{escape(token.attrGet("src"))}">Image: {label}</a>'


def _heading(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """The page's own headings stay above any in a message."""
    token = tokens[index]
    return f"<{'/' * (token.nesting < 0)}h{min(int(token.tag[1]) + 2, 5)}>"


_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(
    ["table", "strikethrough"]
)
_RULES = {"fence": _fence, "image": _image, "heading_open": _heading, "heading_close": _heading}
for _name, _rule in _RULES.items():
    _parser.add_render_rule(_name, _rule)


@lru_cache(maxsize=256)
def _render(source: str) -> Markup:
    # Character references are decoded while rendering, so what they spell is cleaned after it.
    return code.with_copy_buttons(plain(_sanitiser.clean(_parser.render(plain(source)))))


def render(source: str, fence: str = "") -> Markup:
    """`fence` is the line that opened the code block in which `source` starts."""
    return _render(f"{fence}\n{source[:20_000]}" if fence else source[:20_000])
