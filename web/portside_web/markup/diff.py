"""A file's change, with syntax colours and the changed words marked."""

import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from markupsafe import Markup

from . import code
from .text import visible

_CONTEXT = 3
_LONGEST_LINE = 2000
# Comparing takes quadratic time at worst. Past these sizes, a stretch counts as replaced whole.
_MOST_COMPARED_LINES = 2000
_MOST_COMPARED_WORDS = 200
_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class Line:
    kind: str  # same, del, add or gap
    old: int | None = None
    new: int | None = None
    html: Markup = field(default_factory=Markup)


@dataclass
class Diff:
    path: str
    created: bool
    added: int = 0
    removed: int = 0
    lines: list[Line] = field(default_factory=list)
    cut: bool = False


def compare(path: str, before: str | None, after: str, most_lines: int) -> Diff:
    diff = Diff(path, created=before is None)
    old, new = _lines(before or "", after), _lines(after, before or "")
    steps = _steps(old, new)
    language = path.rpartition("/")[2]
    for index, (tag, i1, i2, j1, j2) in enumerate(steps):
        room = max(most_lines - len(diff.lines), 0)
        if tag != "equal":
            diff.removed += i2 - i1
            diff.added += j2 - j1
            diff.cut |= (i2 - i1) + (j2 - j1) > room
            gone = old[i1 : min(i2, i1 + room)]
            come = new[j1 : min(j2, j1 + room - len(gone))]
            marks = [_changed_words(a, b) for a, b in zip(gone, come, strict=False)]
            for n, html in enumerate(_paint(gone, language, [pair[0] for pair in marks])):
                diff.lines.append(Line("del", i1 + n + 1, None, html))
            for n, html in enumerate(_paint(come, language, [pair[1] for pair in marks])):
                diff.lines.append(Line("add", None, j1 + n + 1, html))
            diff.cut |= any(len(line) > _LONGEST_LINE for line in (*gone, *come))
        elif room:
            size = i2 - i1
            leading = range(min(_CONTEXT, size) if index else 0)
            trailing = range(
                max(size - _CONTEXT, len(leading)), size if index < len(steps) - 1 else 0
            )
            for part in (leading, trailing):
                if part is trailing and index and part and part.start > len(leading):
                    diff.lines.append(Line("gap"))
                painted = _paint([old[i1 + n] for n in part], language, [])
                for n, html in zip(part, painted, strict=True):
                    diff.lines.append(Line("same", i1 + n + 1, j1 + n + 1, html))
    return diff


def _lines(text: str, other: str) -> list[str]:
    """CRLF shows only where the other side differs in it."""
    if "\r\n" in other or not other:
        text = text.replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _steps(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[-1 - n] != new[-1 - n]), shortest - head)
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    middle: list[tuple[str, int, int, int, int]] = [("replace", 0, len(a), 0, len(b))]
    if max(len(a), len(b)) <= _MOST_COMPARED_LINES:
        middle = list(SequenceMatcher(None, a, b).get_opcodes())
    steps = [
        ("equal", 0, head, 0, head),
        *((tag, i1 + head, i2 + head, j1 + head, j2 + head) for tag, i1, i2, j1, j2 in middle),
        ("equal", len(old) - tail, len(old), len(new) - tail, len(new)),
    ]
    return [step for step in steps if step[1] < step[2] or step[3] < step[4]]


def _changed_words(old: str, new: str) -> tuple[Ranges, Ranges]:
    """Nothing is marked in lines that have little in common: all of them changed."""
    a, b = (_WORDS.findall(line[:_LONGEST_LINE]) for line in (old, new))
    if max(len(a), len(b)) > _MOST_COMPARED_WORDS:
        return [], []
    matcher = SequenceMatcher(None, a, b, autojunk=False)
    kept = sum(len("".join(a[i : i + n]).strip()) for i, _, n in matcher.get_matching_blocks())
    if kept < 0.4 * min(len(old.strip()), len(new.strip())):
        return [], []
    changes = [step for step in matcher.get_opcodes() if step[0] != "equal"]
    return (
        [(len("".join(a[:i1])), len("".join(a[:i2]))) for _, i1, i2, _, _ in changes if i1 < i2],
        [(len("".join(b[:j1])), len("".join(b[:j2]))) for _, _, _, j1, j2 in changes if j1 < j2],
    )


def _paint(lines: list[str], language: str, marks: list[Ranges]) -> list[Markup]:
    if not lines:
        return []
    shown = [line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE) for line in lines]
    painted, column = [""], 0
    for name, text in code.spans("\n".join(shown), language):
        for index, piece in enumerate(text.split("\n")):
            if index:
                painted.append("")
                column = 0
            ranges = marks[len(painted) - 1] if len(painted) <= len(marks) else []
            end = column + len(piece)
            cuts = sorted(
                {column, end, *(at for pair in ranges for at in pair if column < at < end)}
            )
            for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                html = code.wrap(name, str(visible(piece[start - column : stop - column])))
                changed = any(low <= start < high for low, high in ranges)
                painted[-1] += f"<mark>{html}</mark>" if changed else html
            column = end
    return [Markup(html.replace("</mark><mark>", "")) for html in painted]
