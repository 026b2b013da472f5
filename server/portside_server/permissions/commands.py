"""Matching shell commands by prefix. This is a convenience, not a boundary.

Allowing errs towards asking: a command that could do a second thing never matches. Denying errs
towards refusing: any part of a compound command counts.
"""

import os
import re
import shlex

_COMPOUND = re.compile(r"[;&|<>`$(){}\x00-\x08\x0a-\x1f]")
_SEPARATORS = re.compile(r"[;&|`(){}\n\r]")
_WRAPPER = re.compile(
    r"sudo|doas|env|command|exec|eval|nohup|time|timeout|nice|xargs|(ba|z|da)?sh"
    r"|if|then|else|do|while|!|-.*|\d+[smh]?|\w+=.*"
)
# Tools whose first words say what they do, whatever follows.
_ROUTINE = re.compile(
    r"(git (status|diff|log|show|add|commit)|(npm|pnpm|yarn|bun) (test|run [\w:.-]+)"
    r"|cargo (build|check|clippy|fmt|test)|go (build|test|vet)|make \w[\w.-]*"
    r"|pytest|ruff|mypy|tsc|eslint|ls|pwd|wc)(?= |$)"
)


def _words(command: str) -> list[str] | None:
    if len(command) > 10_000 or _COMPOUND.search(command.strip()):
        return None
    try:
        return shlex.split(command)
    except ValueError:
        return None


def is_simple(command: str) -> bool:
    return bool(_words(command))


def starts_with(command: str, prefix: str) -> bool:
    words, wanted = _words(command), _words(prefix)
    return bool(words and wanted and words[: len(wanted)] == wanted)


def contains(command: str, prefix: str) -> bool:
    wanted = _bare(prefix)
    for part in _SEPARATORS.split(command.replace("\\\n", "")):
        words = _bare(part)
        for start, word in enumerate(words):
            program = os.path.basename(word)
            following = words[start + 1 : start + len(wanted)]
            if program == os.path.basename(wanted[0]) and following == wanted[1:]:
                return True
            if not (_WRAPPER.fullmatch(program) or _WRAPPER.fullmatch(word)):
                break
    return False


def _bare(text: str) -> list[str]:
    return re.sub(r"""["'\\]""", "", text).split() or [""]


def routine_prefix(command: str) -> str | None:
    """The prefix that "always" may stand for, where one is safe to suggest."""
    found = _ROUTINE.match(command.strip()) if is_simple(command) else None
    return found[1] if found else None
