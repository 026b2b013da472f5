"""The shell harness, through the daemon."""

import re

import pytest

from tests.support.processes import until_gone

FENCE = "`" * 6


@pytest.fixture
def editor(daemon):
    return daemon.editor("shell")


def allowed(editor, session, command):
    turn = editor.prompt(session, command)
    editor.choose(editor.asked(), "allow")
    return turn


def statuses(editor, session):
    return [update["status"] for update in editor.updates(session, "tool_call_update")]


def test_a_command_runs_only_once_allowed_and_its_output_streams(daemon, editor):
    session = editor.new()
    command = "touch ran; echo first; until [ -e go ]; do sleep 0.01; done; echo second >&2"
    turn = editor.prompt(session, command)
    item = daemon.until_asked()
    assert item["summary"] == command and not (daemon.folder / "ran").exists()
    daemon.answer(item)
    editor.hears(session, "first")
    (daemon.folder / "go").touch()
    assert editor.ended(turn) == "end_turn"
    assert editor.text(session) == f"{FENCE}text\nfirst\nsecond\n{FENCE}\n"
    assert statuses(editor, session) == ["in_progress", "completed"]


def test_a_failing_command_gives_its_status_and_broken_bytes_are_replaced(editor):
    session = editor.new()
    editor.ended(allowed(editor, session, r"cat; printf 'a\377b'; exit 3"))
    assert editor.text(session) == f"{FENCE}text\na\ufffdb\n{FENCE}\nExited with status 3.\n"
    assert statuses(editor, session)[-1] == "failed"


def test_neither_a_denied_command_nor_the_words_of_the_denial_are_run(daemon):
    session = daemon.session("touch denied", agent="shell")
    daemon.answer(daemon.until_asked(), "deny", message="touch message")
    daemon.until_state(session, "idle")
    assert daemon.said(session) == "Not run: it was denied.\n"
    assert daemon.waiting() == list(daemon.folder.iterdir()) == []


def test_a_cancel_ends_the_command_and_its_children(editor):
    session = editor.new()
    turn = allowed(editor, session, "sleep 600 & echo $$ $! started; wait")
    editor.hears(session, "started")
    editor.cancel(session)
    assert editor.ended(turn) == "cancelled"
    until_gone(*re.findall(r"\d+", editor.text(session)))
    assert editor.text(session).endswith(f"{FENCE}\n")


def test_a_cancel_before_the_answer_runs_nothing(daemon, editor):
    session = editor.new()
    turn = editor.prompt(session, "touch ran")
    editor.asked()
    editor.cancel(session)
    assert editor.ended(turn) == "cancelled" and not (daemon.folder / "ran").exists()


def test_what_a_command_leaves_in_the_background_holds_no_turn_and_ends_with_the_session(
    daemon, editor
):
    session = editor.new()
    assert editor.ended(allowed(editor, session, "sleep 600 & echo $!")) == "end_turn"
    daemon.api("POST", f"/sessions/{session}/stop")
    until_gone(re.findall(r"\d+", editor.text(session))[0])
    editor.forget()
    editor.ended(allowed(editor, session, "pwd"))
    assert editor.text(session) == f"{FENCE}text\n{daemon.folder.resolve()}\n{FENCE}\n"


def test_an_empty_prompt_is_told_what_to_type(editor):
    error = editor.reply(editor.prompt(editor.new(), "  "))["error"]
    assert "Type a shell command" in error["message"]
