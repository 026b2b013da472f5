"""What a backup holds, and writing one. A running daemon is not disturbed."""

import io
import json
import os
import sqlite3
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from .. import __version__, clock
from ..errors import Invalid, StorageFailed
from ..settings import Home
from ..store import database
from ..wire import Json

FORMAT = 1
MANIFEST, DATABASE, KEY = "manifest.json", "portside.db", "master.key"
CONFIG = ("config.toml", "providers", "harnesses", "images", "addons")
# Sessions that the daemon is still clearing away. The words of any deleted one may lie in an index.
_DELETED = "sessions WHERE id NOT IN (SELECT id FROM progress)"
_PURGE = f"""
PRAGMA foreign_keys = ON;
DELETE FROM items WHERE session IN (SELECT substr(name, 2) FROM {_DELETED});
DELETE FROM {_DELETED};
INSERT INTO blocks_text (blocks_text) VALUES ('rebuild');
INSERT INTO items_text (items_text) VALUES ('rebuild');
VACUUM;
"""


def write(home: Home, into: IO[bytes], *, key: bytes | None = None) -> Json:
    """Returns the manifest. Stored secrets stay sealed, and only `key` opens them."""
    if not home.database.exists():
        raise Invalid(f"There is nothing to back up in {home.state}. Check PORTSIDE_HOME.")
    database.check(home.database)
    with (
        tempfile.TemporaryDirectory(dir=home.state, prefix=".backup-") as scratch,
        tarfile.open(fileobj=into, mode="w|gz") as tar,
    ):
        copy = Path(scratch, DATABASE)
        manifest = {"format": FORMAT, "version": __version__, "madeAt": clock.now()}
        counts, sessions = _snapshot(home.database, copy)
        manifest |= {"hasKey": key is not None, **counts}
        _add(tar, MANIFEST, io.BytesIO(json.dumps(manifest).encode()))
        if key:
            _add(tar, KEY, io.BytesIO(key.hex().encode() + b"\n"))
        _add(tar, DATABASE, copy.open("rb"))
        for name, file in _files(home, sessions):
            _add(tar, name, file)
    return manifest


def _snapshot(source: Path, copy: Path) -> tuple[Json, set[str]]:
    """Returns how much the copy holds, and the names of its sessions."""
    try:
        with closing(database.open_to_read(source)) as original:
            original.execute("VACUUM INTO ?", (str(copy),))
        with closing(sqlite3.connect(copy)) as copied:
            copied.executescript(_PURGE)
            sessions = {name for (name,) in copied.execute("SELECT name FROM sessions")}
            rows = {"projects": "projects", "sessions": "sessions"}
            rows["secrets"] = "secrets WHERE sealed IS NOT NULL"
            counts = {k: copied.execute(f"SELECT count(*) FROM {v}") for k, v in rows.items()}
            return {name: found.fetchone()[0] for name, found in counts.items()}, sessions
    except sqlite3.Error as error:
        raise StorageFailed(f"{source} cannot be copied: {error}. Check the free space.") from None


def _files(home: Home, sessions: set[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """The owner's links are followed, into their dotfiles. None that an agent could make is."""
    for name in CONFIG:
        top = home.config / name
        for path in (top, *sorted(top.glob("*")), *sorted(top.glob("*/**/*"))):
            if path.is_file():
                yield f"config/{path.relative_to(home.config)}", path.open("rb")
    for mirror in sorted(home.sessions.glob("*/mirror")):
        if mirror.parent.name not in sessions:
            continue
        for folder, _, names, descriptor in os.fwalk(mirror):
            for name in names:
                try:
                    opened = os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                except OSError:
                    continue
                if stat.S_ISREG(os.fstat(opened).st_mode):
                    inside = Path(folder, name).relative_to(home.state)
                    yield f"state/{inside}", open(opened, "rb")  # noqa: SIM115
                else:
                    os.close(opened)


def _add(tar: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    with file:
        entry = tarfile.TarInfo(name)
        is_program = not isinstance(file, io.BytesIO) and os.fstat(file.fileno()).st_mode & 0o100
        entry.size, entry.mtime = file.seek(0, os.SEEK_END), clock.now() // 1000
        entry.mode = 0o700 if is_program else 0o600
        file.seek(0)
        tar.addfile(entry, file)
