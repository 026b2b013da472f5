"""Every kind of frame that Portside writes, to clients and to agents, is valid ACP."""

import json
import shlex
import shutil

import pytest

from portside_server import guest
from tests.support import schema
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import until

pytestmark = pytest.mark.node

FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
ELICIT = {"elicit": {"message": "Your name?", "requestedSchema": FORM}}
ABLE = {"elicitation": {"form": {}, "url": {}}, "auth": {"terminal": True}}
SERVER = {"name": "docs", "command": "/bin/true", "args": [], "env": [{"name": "A", "value": "b"}]}


def lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


class Taps:
    """Records both directions of every agent and bridge, each process in its own files."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.folder = daemon.root / "taps"
        self.folder.mkdir()
        self.editors = []

    def agent(self, name, command):
        place, tee = shlex.quote(str(self.folder)), shutil.which("tee")
        script = f"{tee} {place}/$$.in | {shlex.join(command)} | {tee} {place}/$$.out"
        self.daemon.add_agent(name, command=["sh", "-c", script])

    def editor(self, agent, **capabilities):
        editor, sent = self.daemon.bridge("acp", agent), []
        send = editor.send
        editor.send = lambda **message: (sent.append(message), send(**message))
        editor.call("initialize", protocolVersion=1, clientCapabilities=capabilities)
        self.editors.append((editor, sent))
        return editor

    def to_clients(self):
        return set().union(*(schema.check(editor.seen, sent) for editor, sent in self.editors))

    def to_agents(self):
        return self._check(".in", ".out")

    def from_agents(self):
        return self._check(".out", ".in")

    def _check(self, ours, theirs):
        paths = list(self.folder.glob(f"*{ours}"))
        written = {path: lines(path) for path in paths}
        return set().union(*(schema.check(written[p], lines(p.with_suffix(theirs))) for p in paths))


@pytest.fixture
def taps(daemon):
    return Taps(daemon)


def test_the_check_refuses_a_frame_that_breaks_the_schema():
    update = {"sessionUpdate": "agent_message_chunk", "content": "not a block"}
    params = {"sessionId": "s", "update": update}
    with pytest.raises(AssertionError, match="no SessionNotification"):
        schema.check([{"jsonrpc": "2.0", "method": "session/update", "params": params}], [])


def test_every_session_method_is_valid_in_both_directions(daemon, taps):
    taps.agent("tapped", [*SCRIPTED_AGENT, "--needs-sign-in"])
    editor = taps.editor("tapped", **ABLE)
    place = {"cwd": str(daemon.folder), "mcpServers": [SERVER]}
    editor.refused("session/new", **place)
    editor.call("authenticate", methodId="key")
    session = editor.new(**place)
    other = taps.editor("tapped")
    other.load(session)
    editor.say(session, "hello")
    editor.call("session/set_mode", sessionId=session, modeId="plan")
    editor.call("session/set_config_option", sessionId=session, configId="model", value="small")
    daemon.api("POST", f"/sessions/{session}/config", {"configId": "fast", "value": True})
    daemon.api("PATCH", f"/sessions/{session}", {"title": "Renamed"})
    daemon.api("POST", f"/sessions/{session}/stop")
    editor.say(session, "resumed")
    other.call("session/close", sessionId=session)
    other.call("session/resume", sessionId=session, **place)
    other.load(session)
    other.call("session/list")
    editor.call("logout")
    editor.call("session/delete", sessionId=session)
    editor.refused("no/such_method")
    editor.write(b"{not json\n")
    editor.reply(None)

    methods = {"Initialize", "Authenticate", "Logout", "NewSession", "ResumeSession", "Prompt"}
    methods |= {"SetSessionMode", "SetSessionConfigOption"}
    assert taps.to_agents() >= {f"{name}Request" for name in methods}
    methods |= {"LoadSession", "ListSessions", "CloseSession", "DeleteSession"}
    assert taps.to_clients() >= {
        *(f"{name}Response" for name in methods),
        *("Error", "user_message_chunk", "session_info_update", "available_commands_update"),
        *("current_mode_update", "config_option_update"),
    }


def test_questions_and_every_way_to_close_them_are_valid(daemon, taps):
    taps.agent("tapped", SCRIPTED_AGENT)
    editor = taps.editor("tapped", **ABLE)
    session = editor.new()
    answers = [
        ({"ask": {}}, {"action": "allow"}),
        ({"ask": {}}, {"action": "deny"}),
        (ELICIT, {"action": "answer", "text": "Ada"}),
        (ELICIT, {"action": "deny"}),
        ({"ask": {}}, None),
        (ELICIT, None),
    ]
    for step, answer in answers:
        turn = editor.prompt(session, step)
        editor.asked("session/request_permission" if "ask" in step else "elicitation/create")
        if answer:
            daemon.answer(daemon.until_asked(), **answer)
        else:
            editor.send(method="session/cancel", params={"sessionId": session})
        editor.ended(turn)
    editor.say(session, {"request": {"method": "fs/read_text_file", "params": {"path": "/a"}}})

    assert taps.to_clients() >= {
        *("RequestPermissionRequest", "CreateElicitationRequest", "CancelRequestNotification")
    }
    assert taps.to_agents() >= {
        *("RequestPermissionResponse", "CreateElicitationResponse", "CancelNotification", "Error")
    }


@pytest.mark.parametrize("reopen", ["load", "never"])
def test_what_is_said_after_a_crash_and_a_new_start_is_valid(daemon, taps, reopen):
    taps.agent("tapped", [*SCRIPTED_AGENT, "--reopen", reopen])
    editor = taps.editor("tapped")
    session = editor.new()
    editor.say(session, "first")
    daemon.api("POST", f"/sessions/{session}/stop")
    editor.say(session, "second")
    crashing = taps.editor("coder")
    assert "error" in crashing.reply(crashing.prompt(crashing.new(), {"exit": 3}))
    taps.editor("tapped").load(session)

    assert taps.to_clients() >= {"Error", "LoadSessionResponse", "agent_message_chunk"}
    assert ("LoadSessionRequest" in taps.to_agents()) == (reopen == "load")


def test_all_that_the_shell_harness_says_is_valid(daemon, taps):
    taps.agent("tapped", guest.command("shell"))
    editor = taps.editor("tapped")
    session = editor.new()
    for command, option in (("echo hi", "allow"), ("exit 3", "allow"), ("echo no", "deny")):
        turn = editor.prompt(session, command)
        editor.choose(editor.asked(), option)
        editor.ended(turn)
    daemon.api("POST", f"/sessions/{session}/stop")
    turn = editor.prompt(session, "echo cancelled")
    editor.asked()
    editor.send(method="session/cancel", params={"sessionId": session})
    editor.ended(turn)
    assert "error" in editor.reply(editor.prompt(session, " "))

    until(lambda: "Error" in taps.from_agents(), "the last frame to be recorded")
    assert taps.from_agents() >= {
        *("InitializeResponse", "NewSessionResponse", "ResumeSessionResponse", "PromptResponse"),
        *("RequestPermissionRequest", "tool_call", "tool_call_update", "agent_message_chunk"),
    }
    assert "RequestPermissionRequest" in taps.to_clients()
