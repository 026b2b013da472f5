"""Stopping agents that are idle or stuck, and starting them again."""

import os
import signal

import pytest

from tests.support.processes import alive, parent, until_gone
from tests.support.waiting import until


def start(home, **settings):
    home.configure(**settings)
    home.start()
    home.add_project("demo")
    home.add_agent("coder")
    return home


def stop(daemon, session):
    daemon.api("POST", f"/sessions/{session}/stop")


def tool(status):
    return {"update": {"sessionUpdate": "tool_call", "toolCallId": "t", "status": status}}


def subagent(state):
    return {
        "update": {"sessionUpdate": "subagent_update", "sessionId": "c", "state": {"state": state}}
    }


def test_only_a_session_with_nothing_going_on_is_stopped_as_idle(home):
    daemon = start(home, idle_timeout="1s")
    editor = daemon.editor()
    kept = {
        editor.new(): "idle",
        daemon.session({"wait": "go"}): "working",
        daemon.session({"ask": {}}): "needs-you",
        daemon.session(
            tool("in_progress"), {"end": "end_turn"}, {"wait": "go"}, tool("completed")
        ): "idle",
        daemon.session(
            subagent("running"), {"end": "end_turn"}, {"wait": "go"}, subagent("idle")
        ): "idle",
    }
    for session, state in kept.items():
        daemon.until_state(session, state)
    # This one has been quiet for less long than any of those.
    daemon.until_state(daemon.session("hello"), "stopped")
    assert {session: daemon.state(session) for session in kept} == kept

    editor.close()
    (daemon.folder / "go").touch()
    daemon.answer(daemon.until_asked())
    for session in kept:
        daemon.until_state(session, "stopped")
    assert daemon.editor().fact(session, "opened") == "session/resume"


def test_an_editor_that_opens_no_session_for_long_still_can(home):
    daemon = start(home, idle_timeout="0.5s")
    editor = daemon.editor()
    until(lambda: not list((daemon.home / "sessions").iterdir()), "the draft to go")
    assert editor.say(editor.new(), "hello") == "hello"


@pytest.mark.parametrize(
    ("ability", "opened", "remark"),
    [
        ("resume", "session/resume", ""),
        ("load", "session/load", ""),
        ("never", "session/new", "starts afresh: it can neither load nor resume"),
        ("fail", "session/new", "starts afresh: it could not resume its session (No such"),
    ],
)
def test_the_next_prompt_resumes_as_the_agent_can_with_the_same_settings(
    daemon, ability, opened, remark
):
    daemon.add_agent("other", "--reopen", ability)
    editor = daemon.editor("other")
    session = editor.new()
    editor.call("session/set_mode", sessionId=session, modeId="plan")
    editor.call("session/set_config_option", sessionId=session, configId="model", value="small")
    editor.say(session, "before")
    stop(daemon, session)
    said = editor.say(session, "after")
    assert said.endswith("after") and remark in said and ("Portside" in said) == bool(remark)
    assert daemon.said(session) == "beforeafter"
    facts = [editor.fact(session, name) for name in ("opened", "mode", "model")]
    assert facts == [opened, "plan", "small"]
    assert editor.updates(session, "current_mode_update")[-1]["currentModeId"] == "plan"


def test_a_setting_that_the_agent_changed_itself_is_the_one_restored(daemon):
    editor = daemon.editor()
    session = editor.new()
    editor.call("session/set_mode", sessionId=session, modeId="plan")
    editor.call("session/set_config_option", sessionId=session, configId="model", value="small")
    options = [{"id": "model", "currentValue": "medium"}]
    editor.say(
        session,
        {"update": {"sessionUpdate": "current_mode_update", "currentModeId": "code"}},
        {"update": {"sessionUpdate": "config_option_update", "configOptions": options}},
    )
    stop(daemon, session)
    assert [editor.fact(session, name) for name in ("mode", "model")] == ["code", "medium"]


def test_a_session_that_was_never_used_starts_afresh_without_a_word(daemon):
    daemon.add_agent("other", "--reopen", "fail")
    editor = daemon.editor("other")
    session = editor.new()
    stop(daemon, session)
    assert editor.say(session, "hello") == "hello"


def test_reading_a_stopped_session_does_not_start_its_agent(daemon):
    session = daemon.session()
    stop(daemon, session)
    assert "modes" in daemon.editor().load(session)
    assert daemon.state(session) == "stopped"


def test_an_agent_that_never_answers_at_its_start_is_given_up(home):
    daemon = start(home, start_timeout="0.3s")
    daemon.add_agent("mute", command=["sleep", "600"])
    error = daemon.editor("mute").refused("session/new", cwd=str(daemon.folder))
    assert "did not answer within 0.3 seconds" in error["message"]


def test_a_prompt_can_be_cancelled_while_the_agent_resumes(daemon):
    daemon.add_agent("slow", "--gate", "session/resume")
    editor = daemon.editor("slow")
    session = editor.new()
    stop(daemon, session)
    turn = editor.prompt(session, "never")
    until((daemon.folder / "at-gate").exists)
    editor.cancel(session)
    assert editor.ended(turn) == "cancelled"
    (daemon.folder / "gate").touch()
    assert len(editor.fact(session, "prompts")) == 1


def test_an_agent_that_ignores_a_cancel_is_stopped_and_then_resumed(home):
    daemon = start(home, cancel_timeout="0.3s")
    editor = daemon.editor()
    session = editor.new()
    pid = editor.fact(session, "pid")
    turn = editor.prompt(session, {"say": "stuck"}, {"hang": None})
    editor.hears(session, "stuck")
    editor.cancel(session)
    assert editor.ended(turn) == "cancelled"
    editor.hears(session, "after a cancel, so it was stopped")
    assert editor.say(session, "again") == "again" and not alive(pid)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_keeper_takes_its_agent_along_and_the_session_resumes(daemon, how):
    daemon.add_agent("mule", "--stubborn")
    editor = daemon.editor("mule")
    session = editor.new()
    pid = editor.fact(session, "pid")
    turn = editor.prompt(session, {"say": "working"}, {"hang": None})
    editor.hears(session, "working")
    os.kill(parent(pid), how)
    assert "ended from outside" in editor.reply(turn)["error"]["message"]
    until_gone(pid)
    assert editor.say(session, "again") == "again"
