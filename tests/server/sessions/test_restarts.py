"""Whenever the daemon dies, nothing is lost or repeated in either direction."""

import contextlib
import random
import signal
import sqlite3

import pytest

from tests.support.processes import alive, parent, until_gone
from tests.support.scripted_agent import numbered
from tests.support.waiting import until

either_signal = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])


def let_go(daemon, name="go"):
    (daemon.folder / name).touch()


def until_made(daemon, name):
    until((daemon.folder / name).exists, f"the agent to make {name}")


def answers(editor):
    return [message["id"] for message in editor.seen if "method" not in message]


@either_signal
def test_a_stream_goes_on_across_a_restart_in_the_same_agent(daemon, how):
    editor = daemon.editor()
    session = editor.new()
    pid = editor.fact(session, "pid")
    editor.forget()
    turn = editor.prompt(session, {"stream": {"count": 400, "pause": 0.002}}, {"wait": "go"})
    editor.hears(session, "n20 ")
    daemon.kill(how)
    daemon.start()
    let_go(daemon)
    assert editor.ended(turn) == "end_turn"
    assert editor.text(session) == numbered("n", 400)
    assert daemon.said(session) == f"{pid}{numbered('n', 400)}"
    assert editor.text(session, "user_message_chunk") == ""
    assert editor.fact(session, "pid") == pid


@either_signal
def test_a_replay_goes_on_across_a_restart(daemon, how):
    # More than the sockets hold, so that a bridge which stands still is caught part of the way.
    steps = [step for n in range(200) for step in ({"big": 100_000}, {"think": f"n{n} "})]
    session = daemon.session(*steps)
    daemon.until_state(session, "idle")
    editor = daemon.editor()
    load = editor.begin("session/load", sessionId=session, cwd=str(daemon.folder))
    editor.receive()
    editor.process.send_signal(signal.SIGSTOP)
    daemon.kill(how)
    daemon.start()
    editor.process.send_signal(signal.SIGCONT)
    assert "result" in editor.reply(load)
    assert editor.text(session, "agent_thought_chunk") == numbered("n", 200)
    assert len(editor.text(session)) == 200 * 100_000


@either_signal
def test_an_open_question_is_not_asked_twice_and_can_still_be_answered(daemon, how):
    editor = daemon.editor()
    session = editor.new()
    turn = editor.prompt(session, {"ask": {}})
    request, item = editor.asked(), daemon.until_asked()
    daemon.kill(how)
    daemon.start()
    editor.sync()
    assert daemon.waiting() == [item]
    daemon.answer(item)
    editor.ended(turn)
    assert editor.withdrawn(request) and editor.text(session) == "[once]"
    assert editor.methods().count("session/request_permission") == 1


@either_signal
def test_an_answer_and_a_prompt_sent_while_it_is_down_arrive_once(daemon, how):
    editor = daemon.editor()
    session = editor.new()
    first = editor.prompt(session, {"ask": {}})
    request = editor.asked()
    daemon.kill(how)
    editor.choose(request, "no")
    second = editor.prompt(session, "next")
    daemon.start()
    assert (editor.ended(first), editor.ended(second)) == ("end_turn", "end_turn")
    assert editor.text(session) == "[no]next"
    assert editor.fact(session, "received")[2:-1] == [
        "session/prompt",
        "response",
        "session/prompt",
    ]


def test_a_cancel_sent_while_it_is_down_arrives(daemon):
    editor = daemon.editor()
    session = editor.new()
    turn = editor.prompt(session, {"touch": "began"}, {"wait": "never"})
    until_made(daemon, "began")
    daemon.kill()
    editor.cancel(session)
    daemon.start()
    assert editor.ended(turn) == "cancelled"


def test_a_prompt_that_the_agent_has_not_reacted_to_and_the_queue_are_not_sent_twice(daemon):
    editor = daemon.editor()
    session = editor.new()
    editor.prompt(session, {"touch": "began"}, {"wait": "go"})
    queued = editor.prompt(session, "queued")
    editor.sync()
    until_made(daemon, "began")
    daemon.restart()
    daemon.restart()
    let_go(daemon)
    editor.ended(queued)
    assert len(editor.fact(session, "prompts")) == 3


@either_signal
@pytest.mark.parametrize("method", ["initialize", "session/new"])
def test_an_opening_that_is_cut_short_gives_one_session(daemon, method, how):
    daemon.add_agent("slow", "--gate", method)
    editor = daemon.bridge("acp", "slow")
    greeting = editor.begin("initialize", protocolVersion=1)
    new = editor.begin("session/new", cwd=str(daemon.folder), mcpServers=[])
    until_made(daemon, "at-gate")
    daemon.kill(how)
    let_go(daemon, "gate")
    daemon.start()
    assert editor.reply(greeting)["result"]["authMethods"]
    session = editor.reply(new)["result"]["sessionId"]
    assert editor.say(session, "hello") == "hello"
    until(lambda: [path.name for path in (daemon.home / "sessions").iterdir()] == [session])


def test_a_history_that_the_agent_retells_while_it_is_down_is_not_logged_again(daemon):
    daemon.add_agent("slow", "--reopen", "load", "--gate", "session/load")
    editor = daemon.editor("slow")
    session = editor.new()
    editor.say(session, "before ")
    daemon.api("POST", f"/sessions/{session}/stop")
    turn = editor.prompt(session, "after")
    until_made(daemon, "at-gate")
    daemon.kill()
    let_go(daemon, "gate")
    (spool,) = daemon.home.glob(f"sessions/{session}/run-*/spool.0")
    until(lambda: b"told again" in spool.read_bytes())
    daemon.start()
    editor.ended(turn)
    assert editor.text(session) == "before after"


def test_what_the_agent_finishes_or_asks_while_it_is_down_is_delivered(daemon):
    editor = daemon.editor()
    finishing, asking = editor.new(), editor.new()
    script = {"wait": "go"}, {"stream": {"count": 20_000}}, {"end": "end_turn"}, {"touch": "done"}
    turn = editor.prompt(finishing, *script)
    editor.prompt(asking, {"touch": "began"}, {"wait": "go"}, {"ask": {}})
    until_made(daemon, "began")
    daemon.kill()
    let_go(daemon)
    until_made(daemon, "done")
    daemon.start()
    assert editor.ended(turn) == "end_turn" and editor.text(finishing) == numbered("n", 20_000)
    assert editor.asked()["params"]["sessionId"] == asking


def test_an_agent_that_dies_while_it_is_down_is_reported_with_all_that_it_said(daemon):
    editor = daemon.editor()
    session = editor.new()
    keeper = parent(editor.fact(session, "pid"))
    editor.forget()
    ending = {"stream": {"count": 20_000}}, {"stderr": "last words"}, {"exit": 4}
    turn = editor.prompt(session, {"touch": "began"}, {"wait": "go"}, *ending)
    until_made(daemon, "began")
    daemon.kill()
    let_go(daemon)
    until_gone(keeper)
    daemon.start()
    assert editor.reply(turn)["error"]["data"] == {"exitStatus": 4, "stderrTail": "last words"}
    assert editor.text(session) == numbered("n", 20_000)


def test_an_editor_that_comes_back_to_a_deleted_session_has_its_turn_and_question_closed(daemon):
    editor = daemon.editor()
    session = editor.new()
    turn = editor.prompt(session, {"ask": {}})
    request = editor.asked()
    editor.process.send_signal(signal.SIGSTOP)
    daemon.restart()
    daemon.api("DELETE", f"/sessions/{session}")
    editor.process.send_signal(signal.SIGCONT)
    assert editor.withdrawn(request) and editor.reply(turn)["error"]["code"] == -32002


def test_an_agent_whose_session_the_next_daemon_does_not_know_is_ended(daemon):
    editor = daemon.editor()
    pid = editor.fact(editor.new(), "pid")
    editor.close()
    daemon.kill()
    assert alive(pid)
    for path in daemon.home.glob("portside.db*"):
        path.unlink()
    daemon.start()
    until_gone(pid)


def test_kills_at_random_moments_lose_and_repeat_nothing(daemon):
    chance = random.Random(7)
    editor, watcher = daemon.editor(), daemon.editor()
    sessions = [editor.new(), editor.new()]
    for session in sessions:
        watcher.load(session)
    expected = ""
    for tag in "abcdefgh":
        stream = {"stream": {"tag": tag, "count": 30, "pause": 0.001}}
        turns = [editor.prompt(session, stream, {"ask": {}}, stream) for session in sessions]
        # Each round's kill comes after some number of messages, before or after the answers.
        early = chance.random() < 0.5
        for _ in range(chance.randrange(3) if early else 0):
            editor.receive()
        if early:
            daemon.kill(chance.choice([signal.SIGKILL, signal.SIGTERM]))
            daemon.start()
        for request in [editor.asked() for _ in sessions]:
            editor.choose(request, "once")
        if not early:
            for _ in range(chance.randrange(3)):
                editor.receive()
            daemon.restart()
        assert {editor.ended(turn) for turn in turns} == {"end_turn"}
        expected += f"{numbered(tag, 30)}[once]{numbered(tag, 30)}"
    for session in sessions:
        watcher.hears(session, f"[once]{numbered('h', 30)}")
        assert editor.text(session) == watcher.text(session) == daemon.said(session) == expected
    assert len(answers(editor)) == len(set(answers(editor)))
    assert editor.methods().count("session/request_permission") == 16


def test_output_that_cannot_be_stored_waits_with_the_keeper(daemon):
    editor = daemon.editor()
    session = editor.new()
    turn = editor.prompt(session, {"say": "before "}, {"wait": "go"}, {"stream": {"count": 500}})
    editor.hears(session, "before")
    assert daemon.said(session) == "before "
    with contextlib.closing(sqlite3.connect(daemon.home / "portside.db")) as stranger:
        stranger.execute("BEGIN IMMEDIATE")
        let_go(daemon)
        until(lambda: "cannot be written" in daemon.log, "the failure")
    assert editor.ended(turn) == "end_turn"
    assert editor.text(session) == daemon.said(session) == "before " + numbered("n", 500)
