import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside_server.errors import StorageFailed
from portside_server.store import Database, match_expression
from portside_server.store.database import MIGRATIONS


@pytest.fixture
def scripts(tmp_path):
    folder = tmp_path / "migrations"
    folder.mkdir()
    (folder / "0001_notes.sql").write_text("CREATE TABLE notes (id INTEGER PRIMARY KEY, text);")
    return folder


@pytest.fixture
def database(tmp_path, scripts):
    with closing(Database(tmp_path / "db", scripts)) as opened:
        yield opened


def test_migrations_are_numbered_without_gaps():
    numbers = sorted(int(path.name[:4]) for path in MIGRATIONS.iterdir())
    assert numbers == list(range(1, len(numbers) + 1))


def test_the_first_format_is_upgraded_and_its_items_become_searchable(tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    shutil.copy(next(MIGRATIONS.glob("0001*")), first)
    columns = ("kind", "state", "source", "name", "sender", "title", "summary", "detail")
    with closing(Database(tmp_path / "db", first)) as old:
        old.insert("items", at=1, **dict.fromkeys(columns, "marmalade"))
    with closing(Database(tmp_path / "db")) as new:
        assert new.value("SELECT rowid FROM items_text WHERE items_text MATCH 'marm*'") == 1


def test_a_failed_migration_changes_nothing(tmp_path, scripts, database):
    database.insert("notes", text="kept")
    (scripts / "0002_empty.sql").write_text("DELETE FROM notes;")
    (scripts / "0003_broken.sql").write_text("ALTER TABLE absent ADD more;")
    with pytest.raises(StorageFailed, match="left as it is"):
        Database(tmp_path / "db", scripts)
    assert database.value("PRAGMA user_version") == 1
    assert database.value("SELECT text FROM notes") == "kept"


def test_follow_ups_wait_for_the_outermost_commit(database):
    done = []
    with database:
        with database:
            database.after_commit(lambda: done.append("sent"))
            database.after_rollback(lambda: done.append("undone"))
        assert done == []
    assert done == ["sent"]


def test_a_full_disk_undoes_the_transaction_and_says_so(database):
    done = []

    def write():
        with database:
            database.insert("notes", text="small")
            database.after_commit(lambda: done.append("sent"))
            database.after_rollback(lambda: done.append("undone"))
            database.insert("notes", text="x" * 100_000)

    database.execute("PRAGMA max_page_count = 5")
    with pytest.raises(StorageFailed, match="free space"):
        write()
    assert done == ["undone"] and database.value("SELECT count(*) FROM notes") == 0


def found(text, typed):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE texts USING fts5(text)")
        database.execute("INSERT INTO texts VALUES (?)", [text])
        sql = "SELECT count(*) FROM texts WHERE texts MATCH ?"
        return database.execute(sql, [match_expression(typed)]).fetchone()[0]


SYNTAX = st.sampled_from(['"', "*", "(", ")", ":", "^", "-", "+", " ", "NEAR", "OR", "NOT", "\0"])


@given(st.lists(SYNTAX | st.text(max_size=4)).map("".join))
def test_nothing_typed_acts_as_search_syntax(typed):
    assert found("present", f"absent {typed}") == 0


@given(st.lists(st.text("abcXYZ019éñж", min_size=1, max_size=8), min_size=1, max_size=6))
def test_a_text_is_found_by_the_starts_of_its_words_in_any_order(words):
    assert found(" ".join(words), " ".join(word[:2] for word in reversed(words))) == 1


def test_quoted_words_must_keep_their_order():
    assert (found("red fox", '"red fox"'), found("red fox", '"fox red"')) == (1, 0)
