"""The bridge as a process, when the daemon is absent, leaves, or will not have it back."""

import contextlib
import signal
import sys

from portside_bridge import link
from tests.support.editor import Editor
from tests.support.waiting import PATIENCE, until


def test_it_starts_a_daemon_where_none_runs(home):
    editor = home.editor("shell")
    assert editor.new() and home.healthy()


def test_it_leaves_when_its_input_ends_but_first_passes_on_what_is_due(daemon):
    editor = daemon.bridge("acp", "coder")
    request = editor.begin("initialize", protocolVersion=1)
    editor.process.stdin.close()
    assert "result" in editor.reply(request)
    assert editor.process.wait(PATIENCE) == 0


def test_a_wrong_token_is_the_answer_to_the_editors_first_request(daemon):
    daemon.environment["PORTSIDE_TOKEN"] = "made-up"
    editor = daemon.bridge("acp", "coder")
    assert "token" in editor.refused("initialize", protocolVersion=1)["message"]
    assert editor.process.wait(PATIENCE) == 2


def test_a_daemon_that_will_not_have_it_back_ends_its_requests_with_the_reason(daemon):
    session = daemon.session()
    editor = daemon.bridge("attach", session, "--stdio")
    editor.call("initialize", protocolVersion=1)
    turn = editor.prompt(session, {"ask": {}})
    editor.asked()
    editor.process.send_signal(signal.SIGSTOP)
    daemon.restart()
    daemon.api("DELETE", f"/sessions/{session}")
    editor.process.send_signal(signal.SIGCONT)
    assert "There is no session" in editor.reply(turn)["error"]["message"]
    assert editor.process.wait(PATIENCE) == 2


def test_a_new_request_does_not_wait_for_ever_nor_start_a_stopped_daemon(daemon):
    impatient = "from portside_bridge import link, main; link.PATIENCE_SECONDS = 0; main.main()"
    argv = [sys.executable, "-c", impatient, "acp", "coder"]
    with contextlib.closing(Editor(argv, daemon.environment, daemon.folder)) as editor:
        editor.call("initialize", protocolVersion=1)
        session = editor.new()
        daemon.kill(signal.SIGTERM)
        # One that is written before the bridge notices may have arrived, so that one waits.
        until(lambda: editor.begin("session/list") and any("error" in m for m in editor.drain()))
        assert "not running" in editor.seen[-1]["error"]["message"] and not daemon.healthy()
        daemon.start()
        until(lambda: "result" in editor.reply(editor.prompt(session, "back")))
        assert editor.text(session) == "back"


def test_only_a_request_can_be_refused():
    assert b'"id": 7' in link.refuse(b'{"id":7,"method":"m"}', "No.")
    for line in (b'{"method":"m"}', b'{"id":7,"result":{}}', b"[]", b"7", b"junk", b"[" * 10**5):
        assert link.refuse(line, "No.") == b""
