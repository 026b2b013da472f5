"""One connection, used only from the event loop.

WAL with `synchronous=NORMAL`: a commit survives the daemon being killed. A power cut may undo the
last commits, but leaves the file whole.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from types import TracebackType
from typing import Any

from ..errors import StorageFailed

MIGRATIONS = Path(__file__).with_name("migrations")

logger = logging.getLogger(__name__)


def _scripts(migrations: Path) -> list[Path]:
    return sorted(migrations.glob("[0-9]*.sql"))


def _damaged(path: Path, error: sqlite3.Error) -> StorageFailed:
    return StorageFailed(
        f"{path} cannot be opened: {error}. It was left as it is. "
        "Restore a copy, or move it away to start empty."
    )


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise StorageFailed(
            f"{path} was written by a newer Portside (format {version}; this one reads "
            f"up to {newest}). Upgrade Portside."
        )
    connection.execute("SELECT * FROM sqlite_master").fetchall()
    return version


def check(path: Path) -> None:
    """Raises what a daemon would raise on opening this file, and changes nothing in it."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            _version(connection, path, len(_scripts(MIGRATIONS)))
    except sqlite3.DatabaseError as error:
        raise _damaged(path, error) from None


class Database:
    """`with database:` is a transaction. Nested ones join the outermost; none may span an await."""

    def __init__(self, path: Path, migrations: Path = MIGRATIONS) -> None:
        self.path = path
        self._depth = 0
        self._after_commit: list[Callable[[], object]] = []
        self._after_rollback: list[Callable[[], object]] = []
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, isolation_level=None, cached_statements=256)
        self._connection.row_factory = sqlite3.Row
        try:
            self._migrate(_scripts(migrations))
        except StorageFailed:
            self.close()
            raise
        except sqlite3.DatabaseError as error:
            self.close()
            raise _damaged(path, error) from None

    def _migrate(self, scripts: list[Path]) -> None:
        version = _version(self._connection, self.path, len(scripts))
        if version == 0:
            self.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
            self.execute(f"PRAGMA {pragma}")
        if pending := [script.read_text() for script in scripts[version:]]:
            steps = "\n".join(pending)
            self._connection.executescript(
                f"BEGIN;\n{steps}\nPRAGMA user_version = {len(scripts)};\nCOMMIT;"
            )

    def close(self) -> None:
        self._connection.close()

    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def one(self, sql: str, *parameters: Any) -> sqlite3.Row | None:
        rows: list[sqlite3.Row] = self._connection.execute(sql, parameters).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, *parameters: Any) -> Any:
        row = self.one(sql, *parameters)
        return None if row is None else row[0]

    def insert(self, table: str, **values: Any) -> int:
        marks = ", ".join("?" * len(values))
        sql = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"
        return self.execute(sql, *values.values()).lastrowid or 0

    def update(self, table: str, row_id: int, **values: Any) -> None:
        columns = ", ".join(f"{name} = ?" for name in values)
        self.execute(f"UPDATE {table} SET {columns} WHERE id = ?", *values.values(), row_id)

    def reclaim_space(self) -> None:
        self._connection.executescript("PRAGMA incremental_vacuum;")

    def after_commit(self, action: Callable[[], object]) -> None:
        """Nothing leaves the daemon before it is stored: sending is always done from here."""
        if self._depth:
            self._after_commit.append(action)
        else:
            action()

    def after_rollback(self, action: Callable[[], object]) -> None:
        self._after_rollback.append(action)

    def __enter__(self) -> None:
        if not self._depth:
            self._connection.execute("BEGIN")
        self._depth += 1

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._depth -= 1
        if self._depth:
            return
        if error is None:
            try:
                self._connection.commit()
            except sqlite3.Error as failed:
                error = failed
        if error is not None:
            self._connection.rollback()
        actions = self._after_commit if error is None else self._after_rollback
        self._after_commit, self._after_rollback = [], []
        for action in actions:
            try:
                action()
            except Exception:
                logger.exception("A step after a transaction failed")
        if isinstance(error, sqlite3.OperationalError):
            raise StorageFailed(
                f"{self.path} cannot be written: {error}. Nothing was changed. "
                "Check the free space on that disk, then try again."
            ) from error
        if error is not None and kind is None:
            raise error
