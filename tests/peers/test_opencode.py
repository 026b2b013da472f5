"""The main job, with nothing fake but the model: acpx, the bridge, the daemon and opencode."""

import pytest

from tests.support.model_api import text, tool
from tests.support.peers import AGENT_PATIENCE, MADE_UP_KEY, Acpx
from tests.support.waiting import until

pytestmark = pytest.mark.node

COMMAND = "echo changed > notes.txt && echo written"


def test_an_answer_in_the_inbox_lets_opencode_change_a_file_for_acpx(opencode, model):
    notes = opencode.folder / "notes.txt"
    notes.write_text("as it was\n")
    model.on("Change the notes", text("I will."), tool("bash", command=COMMAND, description="Edit"))

    acpx = Acpx(opencode, "opencode", "Change the notes")
    item = acpx.until_asked()
    assert (item["name"], item["project"], item["summary"]) == ("opencode", "demo", COMMAND)
    assert notes.read_text() == "as it was\n"
    opencode.answer(item)

    said = acpx.finish()
    assert said.startswith("I will.") and "Result: written" in said
    assert notes.read_text() == "changed\n"
    assert model.keys == {MADE_UP_KEY}


def test_opencode_outlives_the_daemon_and_remembers_after_a_stop(opencode, model):
    model.on("Write marmalade", tool("write", filePath="jam.txt", content="orange\n"))
    model.on("What was it", text("It was jam."))
    acpx = Acpx(opencode, "opencode", "Write marmalade")
    item = acpx.until_asked()
    assert item["title"] == "Edit jam.txt"

    opencode.restart()
    opencode.answer(item)
    acpx.finish()
    assert (opencode.folder / "jam.txt").read_text() == "orange\n"

    session = item["sessionId"]
    assert opencode.api("POST", f"/sessions/{session}/stop")["state"] == "stopped"
    before = opencode.said(session)
    opencode.prompt(session, "What was it?")
    until(lambda: "It was jam." in opencode.said(session), "the reply", AGENT_PATIENCE)
    assert opencode.said(session) == before + "It was jam."
    asked = [r for r in model.requests if "What was it" in r.history and r.body.get("tools")]
    assert "Write marmalade" in asked[-1].history
