"""Removing many rows, and giving their space back, in steps between which other work goes on."""

import asyncio
import time
from typing import Any

from .database import Database

_PAGES = 256  # for each step
_SLICE_SECONDS = 0.008


async def pause() -> None:
    """Long enough for another session to take a whole turn."""
    await asyncio.sleep(0.002)


class Pace:
    """Pauses once a slice's worth of work is done."""

    def __init__(self, seconds: float = _SLICE_SECONDS) -> None:
        self._seconds = seconds
        self._since = time.monotonic()

    async def __call__(self) -> None:
        if time.monotonic() - self._since > self._seconds:
            await pause()
            self._since = time.monotonic()


async def delete(database: Database, sql: str, *parameters: Any) -> int:
    """Repeats a DELETE of a few rows until it finds none. Returns how many went."""
    total, pace = 0, Pace()
    while True:
        with database:
            removed = database.execute(sql, *parameters).rowcount
        if not removed:
            return total
        total += removed
        await pace()


async def compact_index(database: Database, table: str, removed: int) -> None:
    """A full-text index grows by a deletion until it is rewritten, which is worth it for many."""
    if not removed or removed * 20 < (database.value(f"SELECT max(id) FROM {table}") or 0):
        return
    index, pages = f"{table}_text", -_PAGES // 16  # a negative number begins a merge of all of it
    pace = Pace()
    while True:
        with database:
            before = database.value("SELECT total_changes()")
            database.execute(f"INSERT INTO {index} ({index}, rank) VALUES ('merge', ?)", pages)
        if database.value("SELECT total_changes()") - before < 2:
            return
        pages = abs(pages)
        await pace()


async def reclaim(database: Database) -> None:
    pace = Pace()
    while database.shrink(_PAGES):
        await pace()
    database.empty_journal()
