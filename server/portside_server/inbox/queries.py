"""Reading the inbox."""

import re
import sqlite3
from enum import StrEnum

import msgspec

from .. import wire
from ..errors import NotFound
from ..store import Database, match_expression
from .items import Counts, Item, Kind


class View(StrEnum):
    ALL = "all"
    OPEN = "open"
    NOTICES = "notices"
    UNREAD = "unread"
    SNOOZED = "snoozed"
    ARCHIVED = "archived"
    DECIDED = "decided"


_NOTICES = "state = 'notice' AND archived = 0 AND snoozed_until IS NULL"
_VIEWS = {
    View.ALL: "automatic = 0",
    View.OPEN: "state = 'open' AND snoozed_until IS NULL",
    View.NOTICES: _NOTICES,
    View.UNREAD: f"{_NOTICES} AND read = 0",
    View.SNOOZED: "snoozed_until IS NOT NULL",
    View.ARCHIVED: "archived = 1 AND automatic = 0",
    View.DECIDED: "closed_at IS NOT NULL",
}
# The planner would walk the whole inbox in time order to find these few.
_INDEXES = {View.OPEN: "INDEXED BY items_open", View.SNOOZED: "INDEXED BY items_snoozed"}
_COLUMNS = """
    id, kind, state, source, name, sender, topic, ref, title, summary, status, session, at, read,
    archived, command, plain, repeats, snoozed_until, outcome, closed_by, closed_at, answer,
    awaited_by, (SELECT name FROM projects WHERE id = items.project) AS project_name
"""


class Filter(msgspec.Struct, frozen=True):
    view: View = View.ALL
    project: str | None = None
    kind: Kind | None = None
    session: str | None = None
    sender: str | None = None
    search: str = ""
    before: str | None = None
    limit: int = 100


def find(database: Database, wanted: Filter) -> list[Item]:
    """Newest first, without `detail`."""
    time = "closed_at" if wanted.view is View.DECIDED else "at"
    tests = {
        "project = ?": wanted.project,
        "kind = ?": wanted.kind,
        "session = ?": wanted.session,
        "sender = ?": wanted.sender,
        "+id IN (SELECT rowid FROM items_text WHERE items_text MATCH ?)": (
            _match(database, wanted.search) if wanted.search.strip() else None
        ),
        f"({time}, id) < (SELECT {time}, id FROM items WHERE id = ?)": wanted.before,
    }
    used = {test: value for test, value in tests.items() if value is not None}
    rows = database.execute(
        f"SELECT {_COLUMNS} FROM items {_INDEXES.get(wanted.view, '')} "
        f"WHERE {' AND '.join([_VIEWS[wanted.view], *used])} ORDER BY {time} DESC, id DESC LIMIT ?",
        *used.values(),
        wanted.limit,
    )
    return [Item.of(row) for row in rows]


def awaited_by(database: Database, session: str) -> list[Item]:
    waiting = f"items {_INDEXES[View.OPEN]} WHERE state = 'open' AND instr(awaited_by, ?)"
    return [Item.of(row) for row in database.execute(f"SELECT {_COLUMNS} FROM {waiting}", session)]


def _match(database: Database, typed: str) -> str:
    """A word may also be in a project's name. The index holds its id, which a rename keeps."""
    names = {
        project: " " + " ".join(re.findall(r"[^\W_]+", name.casefold())) + " "
        for project, name in database.execute("SELECT id, name FROM projects")
    }
    terms = []
    for words, star in re.findall(r'"([^"]*)"(\*?)', match_expression(typed)):
        sought = f" {words.casefold()}{'' if star else ' '}"
        projects = "".join(f' OR project: "{n}"' for n, name in names.items() if sought in name)
        terms.append(f'(- project: "{words}"{star}{projects})')
    return " AND ".join(terms)


def row(database: Database, item_id: str) -> sqlite3.Row:
    found = database.one(f"SELECT {_COLUMNS} FROM items WHERE id = ?", item_id)
    if found is None:
        raise NotFound(f"The inbox has no item {item_id}. See what it holds with: portside inbox")
    return found


def whole(database: Database, found: sqlite3.Row) -> Item:
    """With its detail, which may be megabytes."""
    detail = database.value("SELECT detail FROM items WHERE id = ?", found["id"])
    return Item.of(found, wire.loads_exactly(detail))


def counts(database: Database) -> Counts:
    def count(view: View) -> int:
        sql = f"SELECT count(*) FROM items {_INDEXES.get(view, '')} WHERE {_VIEWS[view]}"
        return int(database.value(sql))

    return Counts(count(View.OPEN), count(View.UNREAD), count(View.SNOOZED))
