"""One scenario through Portside and through the official SDK, the protocol's reference client."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.claude import KEY
from tests.support.model_api import text, thought, tool
from tests.support.waiting import PATIENCE


def test_a_scenario_goes_the_same_way_as_through_the_official_sdk(claude, model):
    path = str(claude.folder / "a.txt")
    scenario = {
        "Create it": (
            [thought("It is new."), text("Writing."), tool("Write", file_path=path, content="a\n")],
            {"action": "allow"},
        ),
        "Print it": ([tool("Bash", command="cat a.txt")], None),
        "Mark one": (
            [tool("Bash", command="touch denied")],
            {"action": "deny", "message": "Not that"},
        ),
        "Mark two": (
            [tool("Bash", command="touch original")],
            {"action": "allow", "content": {"command": "touch edited"}},
        ),
    }

    def aftermath():
        """The files, and the results that the model was sent. Both are cleared."""
        files = {each.name: each.read_text() for each in claude.folder.iterdir()}
        sent = [block for request in model.requests for block in request.latest]
        for name in files:
            (claude.folder / name).unlink()
        model.requests.clear()
        return files, [block["content"] for block in sent if block["type"] == "tool_result"]

    claude.start()
    asked = []
    for prompt, (reply, answer) in scenario.items():
        if answer:
            item = claude.asked(prompt, *reply)
            call = item["detail"]["toolCall"]
            asked.append([call["_meta"]["portside"]["tool"], call["rawInput"]])
            claude.home.answer(item, **answer)
            claude.finish()
        else:
            claude.turn(prompt, *reply)
    ours = {
        "asked": asked,
        "calls": [call["_meta"]["portside"]["tool"] for call in claude.calls()],
        "failed": [call["status"] == "failed" for call in claude.calls()],
        "said": claude.home.said(claude.session),
        "thought": "".join(block["text"] for block in claude.blocks("thought")),
    }
    files, results = aftermath()
    assert files == {"a.txt": "a\n", "edited": ""} and len(results) == 4

    access = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    theirs = subprocess.run(
        [sys.executable, str(Path(__file__).with_name("sdk_turns.py")), *scenario],
        env=claude.home.environment | access,
        cwd=claude.folder,
        capture_output=True,
        timeout=3 * PATIENCE,
    )
    assert theirs.returncode == 0, theirs.stderr
    assert ours == json.loads(theirs.stdout)
    assert (files, results) == aftermath()
