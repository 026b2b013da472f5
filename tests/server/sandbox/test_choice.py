"""Where no sandbox works, the terminal, and the doctor."""

import shutil

import pytest

from tests.support import repository
from tests.support.harness import add_provider, write_harness
from tests.support.sandbox import notice, set_agent, sh, with_bubblewrap, without_bubblewrap
from tests.support.waiting import until

pytestmark = pytest.mark.sandbox


def checks(daemon):
    return {each["name"]: each for each in daemon.cli_json("doctor")}


def test_one_card_asks_for_consent_and_an_editor_can_give_it(boxed):
    without_bubblewrap(boxed)
    editor, other = boxed.editor("shell"), boxed.session("echo second > second", agent="shell")
    session = editor.new()
    turn = editor.prompt(session, "echo first > first")
    request = editor.asked()
    assert request["params"]["toolCall"]["title"] == "Run agents without a sandbox?"
    boxed.until_state(other, "needs-you")
    (card,) = boxed.waiting()
    assert "sudo apt install bubblewrap" in card["summary"] and not list(boxed.folder.iterdir())

    editor.choose(request, "allow")
    assert editor.ended(turn) == "end_turn"
    until((boxed.folder / "second").exists)
    boxed.restart()
    assert sh(boxed, "echo $OWNERS_VARIABLE") == "private"
    assert [each["sandboxed"] for each in boxed.api("GET", "/sessions")] == [False] * 3

    boxed.api("DELETE", "/sandbox-consent")
    boxed.session(agent="shell")
    assert boxed.until_asked()["title"] == card["title"]


def test_a_denial_runs_nothing_and_closes_the_editors_question(boxed):
    without_bubblewrap(boxed)
    editor = boxed.editor("shell")
    turn = editor.prompt(editor.new(), "touch ran")
    request = editor.asked()
    until(lambda: boxed.api("GET", f"/sessions/{request['params']['sessionId']}")["queue"])
    boxed.answer(boxed.until_asked(), "deny")
    assert "was denied" in editor.reply(turn)["error"]["message"]
    assert editor.asked("$/cancel_request")["params"]["requestId"] == request["id"]
    assert not (boxed.folder / "ran").exists()


def test_mending_the_sandbox_withdraws_the_card(boxed):
    without_bubblewrap(boxed)
    session = boxed.session(agent="shell")
    boxed.until_asked()
    with_bubblewrap(boxed)
    assert sh(boxed, "echo $HOME", session) == "/portside/home"
    assert boxed.waiting() == []


def test_an_agent_that_must_be_sandboxed_never_falls_back(boxed):
    without_bubblewrap(boxed)
    (boxed.bin / "bwrap").write_text("#!/bin/sh\necho 'setting up uid map: denied' >&2; exit 1")
    (boxed.bin / "bwrap").chmod(0o755)
    set_agent(boxed, sandbox="bwrap")
    said = boxed.cli_error(1, "run", "shell", "ls")
    assert "setting up uid map: denied" in said and "AppArmor" in said
    assert checks(boxed)["sandbox"]["status"] == "warning"


def test_a_sandboxed_agent_does_not_count_on_a_login_that_it_cannot_see(boxed):
    write_harness(boxed)
    add_provider(boxed)
    (boxed.root / ".scripted").mkdir()
    (boxed.root / ".scripted" / "login").touch()
    boxed.api("POST", "/accounts", {"name": "mine", "harness": "scripted"})
    assert boxed.api("GET", "/providers/acme")["agents"] == ["demo/scripted"]
    assert "cannot see" in boxed.cli_error(2, "agent", "set", "scripted", "--account", "mine")


def test_the_doctor_proves_the_sandbox_and_the_filter(boxed):
    found = checks(boxed)
    assert (found["sandbox"]["status"], found["network filter"]["status"]) == ("ok", "ok")
    assert boxed.api("GET", "/inbox") == [] and not list((boxed.home / "asides").iterdir())


def test_a_terminal_is_a_real_one_in_the_same_sandbox(boxed):
    sh(boxed, "echo same-home > ~/note")
    terminal = boxed.terminal("terminal", "shell", columns=91)
    terminal.expect("shell, in its sandbox.")
    terminal.type(
        f"cat ~/note {boxed.root}/.ssh/id; stty size; touch .envrc; echo $((6*7)); sleep 999\n"
    )
    for words in ("same-home", "No such file", " 91", "42"):
        terminal.expect(words)

    def interrupted():
        terminal.type("\x03touch back\n")
        return (boxed.folder / "back").exists()

    until(interrupted)
    terminal.type("\x15exit 7\n")
    assert terminal.wait() == 7
    assert notice(boxed, "outside the sandbox")["title"] == "Check .envrc"


def test_a_terminal_runs_the_harnesss_own_interface(boxed):
    own = 'terminal = ["sh", "-c", "echo own $0 $GREETING"]\ncommand = ["true"]\n'
    write_harness(boxed, own + '[handover]\nargs = ["interface"]\nenv.GREETING = "here"', "mine")
    terminal = boxed.terminal("terminal", "mine")
    assert terminal.wait() == 0 and "own interface here" in terminal.screen
    assert "needs a terminal" in boxed.cli_error(2, "terminal", "mine")


def test_a_login_made_inside_the_sandbox_comes_before_a_provider(boxed):
    write_harness(boxed)
    terminal = boxed.terminal("terminal", "scripted", "--shell")
    terminal.type("mkdir ~/.scripted; touch ~/.scripted/login; exit\n")
    assert terminal.wait() == 0
    assert add_provider(boxed)["agents"] == []


def test_helpers_are_never_taken_from_a_project_on_the_path(boxed):
    (planted := boxed.folder / ".venv" / "bin").mkdir(parents=True)
    for name in ("bwrap", "podman", "git", "codex", "ps"):
        (planted / name).write_text(f"#!/bin/sh\ntouch {boxed.root}/ran-{name}\n")
        (planted / name).chmod(0o755)
    shutil.copytree(planted, boxed.root / "elsewhere")
    (boxed.folder / "tools").symlink_to(boxed.root / "elsewhere")  # the agent could redirect it
    (boxed.root / "linked").symlink_to(boxed.folder / "tools")
    repository.init(boxed)
    boxed.environment["PATH"] = f"{planted}:{boxed.root / 'linked'}:{boxed.bin}"
    boxed.restart()
    boxed.api("GET", "/harnesses")
    boxed.api("GET", "/doctor")
    session = boxed.session("command -v git > made.txt", agent="shell")
    boxed.until_state(session, "idle")
    assert (boxed.folder / "made.txt").read_text() == f"{planted}/git\n"  # the agent still has it
    assert "made.txt" in str(repository.changes(boxed, session))
    boxed.api("POST", f"/sessions/{session}/stop")
    boxed.kill()
    assert "bubblewrap starts" in boxed.cli("doctor")
    assert not list(boxed.root.glob("ran-*"))
