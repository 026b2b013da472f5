"""Clears away what deleted sessions leave: rows of `sessions` that have no `progress`."""

import asyncio
import shutil
from pathlib import Path

from ..store import Database, space

_STEPS = (
    "DELETE FROM events WHERE session = ?1 AND seq IN "
    "(SELECT seq FROM events WHERE session = ?1 ORDER BY seq LIMIT 500)",
    "DELETE FROM media WHERE id IN (SELECT id FROM media WHERE session = ? LIMIT 1)",
)
_BLOCKS = "DELETE FROM blocks WHERE id IN (SELECT id FROM blocks WHERE session = ? LIMIT 10)"


async def clear(database: Database, row_id: int, files: Path | None = None) -> None:
    if files:
        await asyncio.to_thread(shutil.rmtree, files, ignore_errors=True)
    for sql in _STEPS:
        await space.delete(database, sql, row_id)
    blocks = await space.delete(database, _BLOCKS, row_id)
    await space.compact_index(database, "blocks", blocks)
    with database:
        database.execute("DELETE FROM sessions WHERE id = ?", row_id)
    if blocks:
        await space.reclaim(database)
