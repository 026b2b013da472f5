import os
import time

from .. import home, terminal
from ..api import Api, path
from ..failure import NO_ENDPOINT, Failure, Unreachable
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(status)
    parser.verb("status", "whether it runs, and what it holds", status)
    stopping = parser.verb("stop", "shut it down; agents run on", stop)
    stopping.add_argument("--agents", action="store_true", help="stop every running agent first")


def status(arguments: Arguments) -> int:
    try:
        daemon = Api()("GET", "/daemon")
    except Unreachable as failure:
        terminal.report(arguments.json, {"running": False}, str(failure))
        return NO_ENDPOINT
    if arguments.json:
        terminal.print_json({"running": True, **daemon})
        return 0
    sessions = ", ".join(f"{n} {state}" for state, n in daemon["sessions"].items() if n)
    waiting = terminal.count(daemon["openRequests"], "open request")
    print(
        f"Portside {daemon['version']} is running: process {daemon['pid']}, port {daemon['port']}."
    )
    terminal.facts(
        [
            ("inbox", f"{waiting}, {terminal.count(daemon['unreadNotices'], 'unread notice')}"),
            ("sessions", sessions or "none"),
            ("config", daemon["configFolder"]),
            ("log", daemon["log"]),
        ]
    )
    return 0


def stop(arguments: Arguments) -> None:
    try:
        api = Api()
    except Unreachable:
        return terminal.report(arguments.json, {"running": False}, "The daemon is not running.")
    process = None if os.environ.get("PORTSIDE_URL") else home.running()
    try:
        running = [
            session
            for state in ("working", "needs-you", "idle")
            for session in api("GET", "/sessions", state=state, limit=1000)
        ]
    except Failure as failure:
        way_out = f"\nTo stop it without asking it: kill {process['pid']}" if process else ""
        raise Failure(f"{failure}{way_out}", failure.code) from None
    while arguments.agents and running:
        api("POST", path("sessions", running.pop()["id"], "stop"))
    api("POST", "/daemon/stop")
    deadline = time.monotonic() + 15
    while process and home.running() == process:
        if time.monotonic() > deadline:
            raise Failure(f"The daemon has not stopped. End it with: kill -9 {process['pid']}")
        time.sleep(0.02)
    left = f" {terminal.count(len(running), 'agent')} will run on until it is back." * bool(running)
    left += " To end those too, start it and use: portside daemon stop --agents" * bool(running)
    result = {"running": False, "agentsRunning": len(running)}
    return terminal.report(arguments.json, result, f"Stopped.{left}")
