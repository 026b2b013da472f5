"""Proves the sandbox and the filter by running a program in the one, through the other."""

import asyncio
import json
from dataclasses import replace
from typing import Any

from . import guest, programs
from .errors import AgentFailed
from .projects import Agent, AgentSettings
from .services import Services

_AGENT = Agent("shell", AgentSettings(harness="shell", sandbox="bwrap"))


async def _greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(65536)
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    writer.close()


async def faults(services: Services) -> tuple[list[str], list[str]]:
    """What is wrong with the sandbox, and with the filter. It reaches nothing but this daemon."""
    home = services.home
    home.playground.mkdir(exist_ok=True)
    async with await asyncio.start_server(_greet, "127.0.0.1", 0) as server:
        allowed = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        refused = f"http://127.0.0.1:{services.port}/v1/health"
        command = [*guest.command("inspection"), str(home.token), allowed, refused]
        place = str(home.playground.resolve())
        run = replace(services.aside.run(None, _AGENT, place, command), endpoints=[allowed])
        async with services.aside.prepared(run) as program:
            output = await programs.run(program.argv, 30, program.environment)
    if output.failure:
        raise AgentFailed(f"A program in the sandbox {output.failure}.")
    found: dict[str, Any] = json.loads(output.stdout)
    # Some kernels give every network namespace idle tunnel devices.
    outside = [name for name in found["interfaces"] if name.startswith(("eth", "en", "wl"))]
    of_sandbox = {
        "it can see Portside's token": found["seesPrivate"],
        "it can write to /usr": found["writesSystem"],
        "it has a network of its own": outside,
    }
    of_filter = {
        "an allowed host was not reached": found["statuses"][0] != 200,
        "the daemon's own port was not refused": found["statuses"][1] != 403,
    }
    return [w for w, is_so in of_sandbox.items() if is_so], [
        w for w, is_so in of_filter.items() if is_so
    ]
