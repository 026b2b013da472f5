"""Files in a project that the host runs unasked: git's hooks and config, and editors' settings.

Those that exist are mounted read-only. Any other that appears or changes is reported.
"""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..permissions.paths import PROTECTED
from .box import Mount

_IN_GIT = ("hooks", "config", "config.worktree", "commondir")
_MOST_ENTRIES = 300


def _real(path: Path) -> bool:
    """Whether it exists with no link on its way. A mount would follow a link anywhere."""
    return path.exists() and path.resolve() == path


def _main_repository(root: Path) -> Path | None:
    """The .git folder of the checkout that this is a worktree of, if that one agrees."""
    with suppress(OSError, ValueError):
        if _real(root / ".git") and (root / ".git").is_file():
            with (root / ".git").open() as file:
                own = (root / file.read(4096).removeprefix("gitdir:").strip()).resolve()
            outside = not own.is_relative_to(root) and own.parent.name == "worktrees"
            if outside and (own / (own / "gitdir").read_text().strip()).resolve() == root / ".git":
                return own.parents[1]
    return None


def _git_folders(root: Path) -> Iterator[Path]:
    if _real(git := _main_repository(root) or root / ".git") and git.is_dir():
        yield git
        for pattern in ("modules/*", "worktrees/*"):
            yield from filter(_real, itertools.islice(git.glob(pattern), 50))


def _candidates(root: Path) -> Iterator[Path]:
    """At the top of the project, and in the repositories directly below it."""
    yield from (root / name for name in sorted(PROTECTED) if name != ".git")
    below = (
        each for each in itertools.islice(root.iterdir(), _MOST_ENTRIES) if each.name != ".git"
    )
    for checkout in (root, *(each for each in below if os.path.lexists(each / ".git"))):
        if (checkout / ".git").is_symlink() or not (checkout / ".git").is_dir():
            yield checkout / ".git"
        if checkout == root or not (checkout / ".git").is_file():
            yield from (git / name for git in _git_folders(checkout) for name in _IN_GIT)


def mounts(root: Path) -> list[Mount]:
    # As a mount of its own, .git cannot be moved aside for a copy with other hooks.
    found = [Mount(str(git), str(git), True) for git in itertools.islice(_git_folders(root), 1)]
    for path in _candidates(root):
        if _real(path) or (_real(path := path.resolve()) and root in path.parents):
            found.append(Mount(str(path), str(path)))
    return found


def _fingerprint(path: Path) -> list[object]:
    inside = path.rglob("*") if _real(path) and path.is_dir() else ()
    stamps: list[object] = []
    for each in (path, *sorted(itertools.islice(inside, _MOST_ENTRIES))):
        with suppress(OSError):
            status = each.lstat()
            stamps.append([each.name, status.st_ino, status.st_size, status.st_ctime_ns])
    return stamps


def remember(root: Path, box: list[Mount], record: Path) -> None:
    locked = {m.source: os.stat(m.source).st_ino for m in box if not m.writable}
    _write(root, locked, record)


def _write(root: Path, locked: dict[str, int], record: Path) -> dict[str, list[object]]:
    # A locked file that the owner replaces gets a new inode, and loses its mount with that.
    seen = {
        str(path): _fingerprint(path)
        for path in _candidates(root)
        if os.path.lexists(path) and locked.get(str(path)) != path.lstat().st_ino
    }
    record.write_text(json.dumps({"root": str(root), "locked": locked, "seen": seen}))
    return seen


def changes(record: Path) -> list[str]:
    """What appeared or changed since `remember`, or since this was last asked."""
    try:
        before = json.loads(record.read_text())
        now = _write(Path(before["root"]), before["locked"], record)
    except (OSError, ValueError):
        return []
    changed = (path for path, stamps in now.items() if before["seen"].get(path) != stamps)
    return [os.path.relpath(path, before["root"]) for path in changed]
