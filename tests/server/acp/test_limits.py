"""Past a limit there is a refusal that names it, and the session lives on."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support.socket_editor import socket_editor

LIMIT = 32 * 2**20


def padded_prompt(session, size):
    params = {"sessionId": session, "prompt": [{"type": "text", "text": "hi"}], "pad": ""}
    line = json.dumps({"id": 1, "method": "session/prompt", "params": params}).encode()
    return line.replace(b'""', b'"%s"' % (b"x" * (size - len(line)))) + b"\n"


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_the_bridge_takes_32_mib_and_refuses_one_byte_more(daemon):
    editor = daemon.editor()
    session = editor.new()
    editor.write(padded_prompt(session, LIMIT + 1))
    assert "32 MiB" in editor.reply(1)["error"]["message"]
    editor.write(padded_prompt(session, LIMIT))
    assert editor.ended(1) == "end_turn"


def test_an_oversize_message_is_refused_under_its_id_also_where_that_comes_last(daemon):
    editor = daemon.editor()
    editor.send(method="session/prompt", params={"id": 1, "pad": "x" * (LIMIT + 2**21)}, id="last")
    assert editor.reply("last")["error"]["code"] == -32600


def test_a_direct_client_that_sends_too_much_is_closed_and_the_session_lives(daemon):
    session = daemon.session()
    with socket_editor(daemon) as editor, pytest.raises(ConnectionClosed):  # noqa: PT012
        editor.write(padded_prompt(session, LIMIT + 2**20))
        editor.receive()
    assert daemon.editor().say(session, "alive") == "alive"


def test_the_agent_may_send_almost_32_mib_and_more_is_dropped_with_a_note(daemon):
    editor = daemon.editor()
    session = editor.new()
    assert len(editor.say(session, {"big": LIMIT - 1000})) == LIMIT - 1000
    editor.forget()
    said = editor.say(session, {"big": LIMIT}, {"say": "alive"})
    assert "limit of 32 MiB" in said and said.endswith("alive") and len(said) < 200


def test_a_client_may_nest_200_levels_and_no_more(daemon):
    editor = daemon.editor()
    session = editor.new()
    error = editor.refused("_test/echo", sessionId=session, deep=nested(199))
    assert "limit of 200" in error["message"]
    assert editor.call("_test/echo", sessionId=session, deep=nested(198))["deep"] == nested(198)


def test_a_request_or_answer_of_the_agents_that_is_too_deep_gets_an_error(daemon):
    editor = daemon.editor()
    session = editor.new()
    deep = json.dumps({"deep": nested(300)})
    asked = '{"id":"q","method":"session/request_permission","params":%s}\n'
    assert "limit of 200" in editor.say(session, {"raw": asked % deep})
    assert "response" in editor.fact(session, "received") and daemon.waiting() == []
    failing = f'[{{"fail": {deep}}}]'
    assert "limit of 200" in editor.reply(editor.prompt(session, failing))["error"]["message"]


def test_the_hundred_and_first_open_request_is_refused(daemon):
    editor = daemon.editor()
    session = editor.new()
    method = "session/request_permission"
    asks = [{"send": {"id": n, "method": method, "params": {}}} for n in range(100)]
    error = json.loads(editor.say(session, *asks, {"request": {"method": method}}))
    assert "limit of 100 open requests" in error["message"]
    assert len(daemon.waiting()) == editor.methods().count(method) == 100


def test_the_queue_takes_a_hundred_prompts(daemon):
    editor = daemon.editor()
    session = editor.new()
    editor.prompt(session, {"wait": "go"})
    turns = [editor.prompt(session, f"{n} ") for n in range(101)]
    assert "limit of 100" in editor.reply(turns.pop())["error"]["message"]
    (daemon.folder / "go").touch()
    editor.ended(turns[-1])
    assert editor.text(session).split() == [str(n) for n in range(100)]
