"""What the adapter adds: `claude` behind it, beside the same `claude` on a bare pipe."""

import json
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from portside_server import guest
from portside_server.guest.claude.launch import Launch
from tests.support.claude import BINARY, KEY, OFFLINE
from tests.support.model_api import ModelApi, text

from . import Figure, milliseconds, resident_megabytes

ROUNDS = 15
HELLO = [text("Hello")]
NO_TOOLS = {"protocolVersion": "2025-06-18", "capabilities": {}, "tools": []}


class Pipe:
    def __init__(self, process):
        self.process = process

    def send(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def __iter__(self):
        return map(json.loads, self.process.stdout)


class Bare(Pipe):
    def open(self, _):
        self.send(type="control_request", request_id="1", request={"subtype": "initialize"})
        self._until("control_response")

    def turn(self):
        self.send(type="user", message={"role": "user", "content": HELLO})
        self._until("result")

    def _until(self, kind):
        for message in self:
            if message["type"] == kind:
                return
            if message["type"] == "control_request":
                result = NO_TOOLS | {"serverInfo": {"name": "none", "version": "1"}}
                reply = {"jsonrpc": "2.0", "id": message["request"]["message"].get("id")}
                outcome = {"response": {"mcp_response": reply | {"result": result}}}
                response = {"subtype": "success", "request_id": message["request_id"], **outcome}
                self.send(type="control_response", response=response)


class Adapted(Pipe):
    def open(self, folder):
        self._call("initialize")
        self.session = self._call("session/new", cwd=folder)["sessionId"]

    def turn(self):
        self._call("session/prompt", sessionId=self.session, prompt=HELLO)

    def _call(self, method, **params):
        self.send(id=0, method=method, params=params)
        for message in self:
            if "method" not in message:
                return message["result"]
            if "id" in message:
                self.send(id=message["id"], result=NO_TOOLS)
        raise AssertionError("the adapter exited")


@contextmanager
def opened(kind, root, model):
    """Yields the pipe, and the milliseconds from its start until it took prompts."""
    settings = {
        "command": [str(BINARY)],
        "mirror": f"{root}/mirror",
        "hidden": ["ANTHROPIC_API_KEY"],
    }
    access = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    environment = {"HOME": root, "PATH": f"{root}/bin", "CLAUDE_CODE_TMPDIR": root}
    launch = Launch(settings, environment | access | OFFLINE)
    argv, environment = launch.argv(str(uuid.uuid4()), resume=False, folders=[]), launch.environment
    if kind is Adapted:
        argv = guest.command("claude")
        environment |= {"PORTSIDE_HARNESS": json.dumps(settings)}
    began = time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=environment, cwd=root, **pipes) as process:
        pipe = kind(process)
        pipe.open(root)
        yield pipe, (time.perf_counter() - began) * 1000
        process.stdin.close()
        process.stdout.read()


def processor_milliseconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


def run():
    model = ModelApi()
    starts, turns = {Bare: [], Adapted: []}, {Bare: [], Adapted: []}
    work = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        Path(root, "bin").mkdir()
        # In turns, so that a busy moment of the machine weighs on both.
        for kind in (Bare, Adapted) * ROUNDS:
            with opened(kind, root, model) as (pipe, start):
                starts[kind].append(start)
                if kind is Adapted:
                    work.append(processor_milliseconds(pipe.process.pid))
                turns[kind].append(milliseconds(pipe.turn, 5))
        model.on("Hello", text("Sixteen letters " * 8000))
        with opened(Adapted, root, model) as (pipe, _):
            pipe.turn()
            memory = resident_megabytes(pipe.process.pid)
    model.close()

    def added(times):
        return median(ours - bare for bare, ours in zip(times[Bare], times[Adapted], strict=True))

    yield Figure("Claude Code's start on a bare pipe", median(starts[Bare]))
    yield Figure("The adapter adds to the start", added(starts), goal=100)
    # With a free core, part of it runs while Claude loads.
    yield Figure("The adapter's processor time in that start", median(work))
    yield Figure("Claude Code's turn on a bare pipe", median(turns[Bare]))
    yield Figure("The adapter adds to a turn", added(turns))
    yield Figure("The adapter's memory, after 8,000 chunks", memory, "MB", goal=25)
