"""Several clients on one session: prompts, questions, and what each can take."""

import json
import signal
import socket

from websockets.frames import Frame, Opcode

from tests.support.socket_editor import socket_editor
from tests.support.waiting import until

FORM = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
QUESTION = {"elicit": {"message": "Which colour?", "requestedSchema": FORM}}
ELICITS = {"elicitation": {"form": {}}}


def kinds(editor, session):
    params = [each["params"] for each in editor.seen if each.get("method") == "session/update"]
    return {each["update"]["sessionUpdate"] for each in params if each["sessionId"] == session}


def test_a_prompt_shows_in_every_client_but_its_sender(daemon):
    editor = daemon.editor()
    session = editor.new()
    with socket_editor(daemon) as second, socket_editor(daemon) as third:
        for other in (second, third):
            other.load(session)
        editor.say(session, "one ")
        second.ended(second.prompt(session, "two "))
        daemon.prompt(session, "three")
        for each in (editor, second, third):
            each.hears(session, "one two three")
        shown = [each.text(session, "user_message_chunk") for each in (editor, second, third)]
    assert shown == ["two three", "one three", "one two three"]


def test_the_first_answer_wins_and_the_rest_are_withdrawn(daemon):
    slow, quick = daemon.editor(), daemon.editor()
    session = slow.new()
    quick.load(session)
    turn = slow.prompt(session, {"ask": {}})
    late, item = slow.asked(), daemon.until_asked()
    quick.choose(quick.asked(), "no")
    assert slow.withdrawn(late)
    slow.choose(late, "once")
    slow.ended(turn)
    refusal = daemon.request("POST", f"/inbox/{item['id']}/answer", {"action": "allow"})
    assert refusal.status_code == 409 and "Denied in Test Editor" in refusal.text
    assert slow.text(session) == "[no]"
    assert slow.fact(session, "received").count("response") == 1
    quick.sync()
    assert "$/cancel_request" not in quick.methods()


def test_an_answer_in_the_inbox_withdraws_the_editors_question(daemon):
    editor = daemon.editor()
    session = editor.new()
    turn = editor.prompt(session, {"ask": {}})
    request = editor.asked()
    daemon.answer(daemon.until_asked())
    editor.ended(turn)
    assert editor.withdrawn(request) and editor.text(session) == "[once]"


def test_a_client_that_fails_or_chooses_nothing_offered_decides_nothing(daemon):
    session = daemon.session({"ask": {}})
    for outcome in (
        {"error": {"code": -32603, "message": "The window was closed"}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "made-up"}}},
    ):
        with socket_editor(daemon) as editor:
            editor.load(session)
            editor.send(id=editor.asked()["id"], **outcome)
            editor.sync()
        assert daemon.state(session) == "needs-you"


def test_the_agent_may_take_a_question_back(daemon):
    editor = daemon.editor()
    session = editor.new()
    ways = [
        {"send": {"method": "$/cancel_request", "params": {"requestId": "q"}}},
        {"update": {"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "failed"}},
    ]
    params = {"toolCall": {"toolCallId": "t"}, "options": []}
    for way in ways:
        editor.say(
            session, {"send": {"id": "q", "method": "session/request_permission", "params": params}}
        )
        request = editor.asked()
        editor.say(session, way)
        assert editor.withdrawn(request) and daemon.waiting() == []


def test_an_agents_question_goes_to_the_inbox_and_the_clients_that_can_ask_it(daemon):
    able, unable = daemon.editor(**ELICITS), daemon.editor()
    session = unable.new()
    able.load(session)
    turn = unable.prompt(session, QUESTION)
    request, item = able.asked("elicitation/create"), daemon.until_asked()
    assert request["params"]["sessionId"] == session
    assert (item["kind"], item["title"]) == ("question", "Which colour?")
    answer = {"action": "accept", "content": {"colour": "teal"}}
    able.send(id=request["id"], result=answer)
    unable.ended(turn)
    assert json.loads(unable.text(session)) == answer
    assert "elicitation/create" not in unable.methods() and daemon.waiting() == []


def test_an_agents_question_is_answered_or_declined_in_the_inbox(daemon):
    editor = daemon.editor(**ELICITS)
    session = editor.new()
    for answer, heard in (
        ({"action": "answer", "text": "red"}, {"action": "accept", "content": {"colour": "red"}}),
        ({"action": "deny"}, {"action": "decline"}),
    ):
        editor.forget()
        turn = editor.prompt(session, QUESTION)
        request = editor.asked("elicitation/create")
        daemon.answer(daemon.until_asked(), **answer)
        editor.ended(turn)
        assert editor.withdrawn(request) and json.loads(editor.text(session)) == heard


def test_a_link_to_open_goes_only_to_clients_that_take_links(daemon):
    links, forms = daemon.editor(elicitation={"url": {}}), daemon.editor(elicitation={})
    session = forms.new()
    links.load(session)
    link = {
        "mode": "url",
        "message": "Sign in",
        "url": "https://example.test/",
        "elicitationId": "e",
    }
    done = {"method": "elicitation/complete", "params": {"elicitationId": "e"}}
    turn = forms.prompt(session, {"elicit": link}, {"send": done})
    links.send(id=links.asked("elicitation/create")["id"], result={"action": "accept"})
    assert links.asked("elicitation/complete")["params"] == done["params"]
    forms.ended(turn)
    assert set(forms.methods()) == {"session/update"}


def test_each_client_gets_only_the_updates_that_it_understands(daemon):
    rich = daemon.editor(plan={}, subagents={}, session={"notices": {}, "compaction": {}})
    plain = daemon.editor()
    session = rich.new()
    plain.load(session)
    special = {"plan_removed", "notice", "compaction_update", "compaction_summary_chunk"}
    special |= {"subagent_update", "session_message", "session_message_chunk"}
    entries = [{"content": "Look", "priority": "high", "status": "pending"}]
    plan = {"sessionUpdate": "plan_update", "plan": {"type": "items", "entries": entries}}
    updates = [plan, *({"sessionUpdate": kind} for kind in (*special, "of_the_future"))]
    rich.say(session, *({"update": update} for update in updates), {"say": "done"})
    plain.hears(session, "done")
    assert kinds(rich, session) - kinds(plain, session) == special | {"plan_update"}
    assert "of_the_future" in kinds(plain, session)
    assert plain.updates(session, "plan")[0]["entries"] == entries


def test_a_subagents_words_go_under_its_own_id_to_clients_that_know_subagents(daemon):
    rich, plain = daemon.editor(subagents={}), daemon.editor()
    session = rich.new()
    plain.load(session)
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "found"}}
    turn = rich.prompt(
        session,
        {"update": {"sessionUpdate": "subagent_update", "sessionId": "child", "title": "Search"}},
        {"send": {"method": "session/update", "params": {"sessionId": "child", "update": chunk}}},
        {"request": {"method": "session/request_permission", "params": {"sessionId": "child"}}},
    )
    assert rich.asked()["params"]["sessionId"] == "child"
    assert plain.asked()["params"]["sessionId"] == session
    assert (rich.text("child"), plain.text("child"), daemon.said(session)) == ("found", "", "")
    rich.cancel(session)
    assert rich.ended(turn) == "cancelled"


def test_a_client_that_never_reads_holds_up_nobody(daemon):
    editor = daemon.editor()
    session = editor.new()
    stuck = daemon.editor()
    stuck.load(session)
    stuck.process.send_signal(signal.SIGSTOP)
    assert len(editor.say(session, *[{"big": 1_000_000}] * 20)) == 20_000_000
    assert editor.say(session, "end") == "end"
    stuck.process.send_signal(signal.SIGCONT)
    stuck.take(
        lambda message: (
            message.get("params", {}).get("update", {}).get("content")
            == {"type": "text", "text": "end"}
        )
    )
    assert stuck.text(session).count("x") == 20_000_000


def test_a_client_that_is_killed_while_it_is_held_back_is_let_go(home):
    home.configure(idle_timeout="1s")
    home.start().add_project("demo")
    home.add_agent("coder")
    session = home.session()
    with socket.create_connection(("127.0.0.1", home.port)) as raw:
        raw.sendall(
            f"GET /acp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {home.token}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        assert b" 101 " in raw.recv(4096)

        def frame(method, **params):
            message = json.dumps({"id": 1, "method": method, "params": params})
            return Frame(Opcode.TEXT, message.encode()).serialize(mask=True)

        script = [{"type": "text", "text": json.dumps([{"big": 12_000_000}])}]
        raw.sendall(frame("initialize") + frame("session/prompt", sessionId=session, prompt=script))
        until(lambda: home.said(session), "the flood")
        home.until_state(session, "idle")
        raw.sendall(frame("unknown") * 1100)
        assert home.healthy()
    home.until_state(session, "stopped")
