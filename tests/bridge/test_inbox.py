"""`portside inbox`"""

import json

FORM = {"properties": {"region": {"enum": ["eu", "us"]}, "count": {"type": "integer"}}}


def run(command):
    return {"ask": {"call": {"title": "Bash", "kind": "execute", "rawInput": {"command": command}}}}


def post(daemon, title, **more):
    return daemon.api("POST", "/inbox", {"title": title, **more})["id"]


def test_requests_come_first_and_can_be_allowed_or_denied(daemon):
    assert daemon.cli("inbox") == "Nothing needs you.\n"
    session = daemon.session(run("git diff"), run("make clean"), run("curl x"))
    first = daemon.until_asked()["id"]
    post(daemon, "Backed up")
    listing = daemon.cli("inbox")
    assert listing.index("needs you") < listing.index("git diff") < listing.index("Backed up")
    assert [item["state"] for item in daemon.cli_json("inbox")] == ["open", "notice"]
    shown = daemon.cli("inbox", "show", first)
    assert "$ git diff" in shown and "--always would allow commands that start with" in shown

    said = daemon.cli("inbox", "allow", first, "--always")
    assert said == "Always allowed: commands that start with “git diff”\n"
    assert "already closed" in daemon.cli_error(2, "inbox", "deny", first)
    assert daemon.cli_json("inbox", "allow", daemon.until_asked()["id"])["outcome"] == "Allowed"
    said = daemon.cli("inbox", "deny", daemon.until_asked()["id"], "-m", "Use the copy")
    assert said == "Denied: Run curl x\n"
    daemon.until_state(session, "idle")
    assert daemon.said(session) == "[once][once][no]Use the copy"
    assert "in the terminal" in daemon.cli("inbox", "show", first)
    assert "git diff" in daemon.cli("inbox", "--all")


def test_a_command_that_awaits_approval_can_hide_nothing(daemon):
    daemon.session(run("rm -r src\r\x1b[2Kls \u202eone"))
    item = daemon.until_asked()["id"]
    post(daemon, "A \x1b]0;title\x07notice", summary="in \x1b[31mred")
    listing = daemon.cli("inbox")
    assert "A notice" in listing and "in red" in listing
    for printed in (listing, daemon.cli("inbox", "show", item)):
        assert "rm -r src<U+000D><U+001B>[2Kls <U+202E>one" in printed and "\x1b" not in printed
    assert "\x1b" not in daemon.cli("inbox", "--json") + daemon.cli("inbox", "deny", item)


def test_a_long_command_is_never_cut_without_saying_so(daemon):
    daemon.session(run("echo " + "padding " * 1000 + "; rm -r src"))
    item = daemon.until_asked()["id"]
    assert f"portside inbox show {item}" in daemon.cli("inbox")
    assert "; rm -r src" in daemon.cli("inbox", "show", item)


def test_questions_are_answered_by_text_or_by_field(daemon):
    item = post(daemon, "Name?", kind="question")
    assert daemon.cli("inbox", "answer", item, "Ada", "L") == "Answered: Name?\n"
    assert daemon.cli_json("inbox", "show", item)["answer"]["content"] == {"answer": "Ada L"}
    assert daemon.cli_json("inbox", "deny", post(daemon, "Age?", kind="question"))["read"]

    daemon.session({"elicit": {"message": "Where?", "requestedSchema": FORM}})
    item = daemon.until_asked()["id"]
    assert "region (eu | us)" in daemon.cli("inbox", "show", item)
    assert "--field region=" in daemon.cli_error(2, "inbox", "answer", item, "eu")
    done = daemon.cli_json("inbox", "answer", item, "--field", "region=eu", "--field", "count=2")
    assert done["answer"]["content"] == {"region": "eu", "count": 2}


def test_notices_are_read_archived_snoozed_and_searched(daemon):
    one, two, three = (post(daemon, title) for title in ("Apples", "Pears", "Plums"))
    assert daemon.cli("inbox", "read", one) == "Read: Apples\n"
    assert daemon.cli("inbox", "archive", two) == "Archived: Pears\n"
    assert daemon.cli("inbox", "snooze", three, "2h") == "Snoozed for 2h: Plums\n"
    assert daemon.cli("inbox") == "Nothing needs you.\n"
    assert "snoozed" in daemon.cli("inbox", "--search", "plu")
    assert daemon.cli("inbox", "--search", "figs") == "Nothing matches.\n"
    assert daemon.cli_json("inbox", "read", two)["read"]
    assert daemon.cli_json("inbox", "archive", one)["archived"]
    assert "snoozedUntil" in daemon.cli_json("inbox", "snooze", three, "1d")


def test_following_prints_each_change_once_even_over_a_restart(daemon):
    post(daemon, "Earlier")
    follower = daemon.terminal("inbox", "-f")
    follower.expect("Earlier")
    question = post(daemon, "Go on?", kind="question")
    follower.expect("needs you")
    daemon.kill()
    follower.expect("The daemon is away")
    daemon.start().answer({"id": question}, "deny")
    follower.expect("declined")
    follower.type("\x03")
    assert follower.wait() == 130
    assert (follower.screen.count("Earlier"), follower.screen.count("Go on?")) == (1, 2)


def test_following_as_json_prints_an_item_a_line(daemon):
    follower = daemon.bridge("inbox", "-f", "--json")
    item = post(daemon, "News")
    assert follower.take(lambda line: line["id"] == item)["title"] == "News"
    assert json.loads(daemon.cli("inbox", "--json")) == follower.seen
