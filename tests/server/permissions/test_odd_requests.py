"""Requests whose shape could make an answer mean more than was shown."""

from portside_server.text import one_line

ALWAYS = {"optionId": "same", "name": "Yes", "kind": "allow_always"}


def test_an_id_shared_by_allow_and_deny_can_only_deny(daemon):
    editor = daemon.editor()
    options = [ALWAYS, {"optionId": "same", "name": "No", "kind": "reject_once"}]
    turn = editor.prompt(editor.new(), {"ask": {"options": options}})
    editor.choose(editor.asked(), "same")
    editor.ended(turn)
    assert daemon.api("GET", "/inbox")[0]["outcome"] == "Denied"
    assert daemon.api("GET", "/rules") == []


def test_no_mode_gives_a_yes_that_the_agent_takes_as_always(daemon):
    daemon.add_agent("bold", permissions="bypass")
    daemon.session({"ask": {"options": [ALWAYS]}}, agent="bold")
    assert daemon.until_asked()["state"] == "open"


def test_no_rule_is_offered_for_a_command_known_only_by_its_title(daemon):
    call = {"kind": "execute", "title": "Bash", "rawInput": {"script": "echo hi"}}
    daemon.session({"ask": {"call": call}})
    item = daemon.until_asked()
    assert "There is more" in daemon.cli("inbox")
    assert "No rule can be made" in daemon.cli_error(2, "inbox", "allow", item["id"], "--always")


def test_a_denied_prefix_holds_for_any_tool_that_is_given_a_command(daemon):
    daemon.cli("rule", "add", "deny", "rm")
    call = {"kind": "other", "title": "ssh", "rawInput": {"command": "rm -r /srv", "host": "a"}}
    session = daemon.session({"ask": {"call": call}})
    daemon.until_state(session, "idle")
    assert daemon.said(session) == "[no]"


def test_a_title_says_when_blank_lines_hide_its_end():
    assert one_line("echo hi" + "\n" * 2000 + "rm -r x", 150) == "echo hi …"
