"""Kills in streams and around questions, seen through real bridges."""

import itertools
import threading

import httpx

from tests.support.scripted_agent import numbered


def stream(tag, count, pause=0.001):
    return {"stream": {"tag": tag, "count": count, "pause": pause}}


def replayed(home, session):
    reader = home.editor()
    reader.load(session)
    reader.close()
    return reader.text(session)


def streams(home, kills):
    home.open()
    _stream(home, kills)


def sandboxed(home, kills):
    """With a value to mask, so that the keeper reads the output, and lends nothing."""
    home.open(sandbox="bwrap", secrets={"KEY": {"secret": "api/key", "raw": True}})
    home.api("PUT", "/secrets/api/key", {"value": "made-up-value-to-mask"})
    _stream(home, kills)


def _stream(home, kills):
    """Two sessions, each with a turn running and one queued, and a second client on both."""
    editor, watcher = home.editor(), home.editor()
    said = {editor.new(): "", editor.new(): ""}
    for session in said:
        watcher.load(session)
    for number in itertools.count(1):
        turns, expected = [], dict.fromkeys(said, "")
        for session, part in itertools.product(said, "ab"):
            tag, count = f"{number}{part}", home.chance.randrange(1, 120)
            turns.append(editor.prompt(session, stream(tag, count), {"say": f"<{tag}>"}))
            expected[session] += f"{numbered(tag, count)}<{tag}>"
            home.did["updates"] += count + 1
        home.strike(0.3)
        home.revive(kills)
        assert {editor.ended(turn) for turn in turns} == {"end_turn"}
        for session, text in expected.items():
            watcher.hears(session, f"<{number}b>")
            assert editor.text(session) == watcher.text(session) == text
            said[session] += text
        replies = [each["id"] for each in editor.seen if "result" in each]
        assert [replies.count(turn) for turn in turns] == [1] * len(turns)
        editor.forget()
        watcher.forget()
        if home.kills >= kills:
            break
    for session, text in said.items():
        assert replayed(home, session) == text
        assert editor.fact(session, "received").count("session/prompt") == 2 * number + 1
    editor.close()
    watcher.close()


def questions(home, kills):
    """The editor allows, the inbox denies, or both try; the agent must hear the one that won."""
    home.open()
    editor = home.editor()
    session = editor.new()
    while home.kills < kills:
        editor.forget()
        turn = editor.prompt(session, stream("a", 5), {"ask": {}}, stream("b", 5))
        if early := home.chance.random() < 0.35:
            home.strike(0.06)
            home.revive(kills)
        request = editor.asked()
        (item,) = home.waiting()
        by_editor, by_inbox = home.chance.choice([(True, False), (False, True), (True, True)])
        killer = threading.Thread(target=None if early else home.strike, args=[0.04])
        killer.start()
        if by_editor:
            editor.choose(request, "once")
        denied = by_inbox and _deny(home, item)
        killer.join()
        if not early:
            home.revive(kills)
        if denied is None:
            _deny(home, item)
        assert editor.ended(turn) == "end_turn"
        stored = home.api("GET", f"/inbox/{item['id']}")["answer"]["action"]
        heard = {"allow": "once", "deny": "no"}[stored]
        assert editor.text(session) == f"{numbered('a', 5)}[{heard}]{numbered('b', 5)}"
        assert by_editor if heard == "once" else by_inbox
        assert denied is None or denied == (heard == "no")
        assert editor.methods().count("session/request_permission") == 1
        home.did["questions"] += 1
    received = editor.fact(session, "received")
    assert received.count("response") == received.count("session/prompt") - 1
    assert received.count("response") == home.did["questions"]
    editor.close()


def _deny(home, item):
    """Whether this answer won. None if the daemon died before it said."""
    try:
        reply = home.request("POST", f"/inbox/{item['id']}/answer", {"action": "deny"})
    except httpx.TransportError:
        return None
    assert reply.status_code in (200, 409), reply.text
    return reply.is_success
