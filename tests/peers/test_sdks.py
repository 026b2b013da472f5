"""The official ACP SDKs, straight on /acp."""

import asyncio
import json
import subprocess

import acp
import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock
from acp.ws.client import create_websocket_stream

from tests.support.peers import NODE_FOLDER, node
from tests.support.waiting import PATIENCE

COMMAND = "echo made > made.txt; echo $((6 * 7))"


def shell_url(daemon):
    return f"ws://127.0.0.1:{daemon.port}/acp?agent=shell"


class AllowingClient:
    def __init__(self):
        self.asked, self.text = [], ""

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.title)
        once = next(option.option_id for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=once))

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text


def test_the_python_sdk_completes_a_turn_with_a_permission_request(daemon, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    client = AllowingClient()

    async def turn():
        headers = {"Authorization": f"Bearer {daemon.token}"}
        stream = await create_websocket_stream(shell_url(daemon), headers=headers)
        agent = acp.connect_to_agent(client, stream)
        try:
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = await agent.new_session(cwd=str(daemon.folder), mcp_servers=[])
            return await agent.prompt(
                session.session_id, [TextContentBlock(type="text", text=COMMAND)]
            )
        finally:
            await agent.close()

    assert asyncio.run(asyncio.wait_for(turn(), PATIENCE)).stop_reason == "end_turn"
    assert client.asked == [COMMAND] and "42\n" in client.text
    assert (daemon.folder / "made.txt").read_text() == "made\n"
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.node
def test_the_typescript_sdk_completes_a_turn_with_a_permission_request(daemon):
    done = subprocess.run(
        node(NODE_FOLDER / "turn.js", shell_url(daemon), str(daemon.folder), COMMAND),
        env={"HOME": str(daemon.root)},
        input=daemon.token,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    seen = json.loads(done.stdout)
    assert (seen["asked"], seen["stopReason"]) == ([COMMAND], "end_turn") and "42\n" in seen["text"]
    assert (daemon.folder / "made.txt").read_text() == "made\n"
