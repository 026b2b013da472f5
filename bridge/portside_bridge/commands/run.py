import argparse
import contextlib
import os
import sys

from .. import terminal
from ..api import Api, path
from ..conversation import Conversation, Refused
from ..failure import INTERRUPTED, UNEXPECTED, USAGE, Failure
from ..main import Arguments, Parser
from .acp import route


def configure(parser: Parser) -> None:
    parser.does(run).set_defaults(takes_text=True)
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("prompt", metavar="PROMPT", nargs="+", help="the text, or - to read stdin")
    parser.add_argument(
        "--worktree",
        action=argparse.BooleanOptionalAction,
        help="work in a new git worktree; by default, as the agent is set",
    )


def run(arguments: Arguments) -> int:
    text = sys.stdin.read() if arguments.prompt == ["-"] else " ".join(arguments.prompt)
    if not text.strip():
        raise Failure("The prompt is empty. Say what the agent should do.", USAGE)
    talk = Conversation(route(arguments.agent), start=True, quiet=arguments.json)
    try:
        return _take_turn(talk, text, arguments)
    except Refused as refusal:
        if talk.session or refusal.needs_sign_in:
            raise Failure(f"{refusal}{_advice(talk, arguments.agent)}", refusal.code) from None
        raise


def _advice(talk: Conversation, agent: str) -> str:
    """An agent that needs a sign-in tells of its own terminal UI. The inbox knows what works."""
    with contextlib.suppress(Failure):
        for item in Api()("GET", "/inbox", view="unread", kind="notice", limit=10):
            sender = item["source"], item["name"].lower(), item.get("sessionId") or ""
            if (
                sender == ("agent", agent.lower(), talk.session)
                and item.get("status") == "attention"
            ):
                first_paragraph = item["summary"].partition("\n\n")[0]
                return f"\n{item['title']}. {first_paragraph}"
    return ""


def _take_turn(talk: Conversation, text: str, arguments: Arguments) -> int:
    asked = arguments.worktree
    meta = {} if asked is None else {"_meta": {"portside": {"worktree": asked}}}
    talk.session = talk.call("session/new", cwd=os.getcwd(), mcpServers=[], **meta)["sessionId"]
    session = Api()("GET", path("sessions", talk.session))
    if session["state"] == "needs-you":  # it has not started, in a sandbox or otherwise
        talk.aside(f"Session {talk.session} waits in the inbox: portside inbox")
    else:
        talk.aside(f"Session {talk.session}, {'' if session['sandboxed'] else 'not '}sandboxed.")
    if sys.stdin.isatty():
        talk.read_input()
    turn, code = talk.prompt(text), UNEXPECTED
    try:
        reason = talk.result(turn).get("stopReason")
    except KeyboardInterrupt:
        talk.aside("Cancelling. To leave without waiting for that, press Ctrl-C again.")
        talk.cancel()
        reason, code = talk.result(turn).get("stopReason"), INTERRUPTED
    if arguments.json:
        text = "".join(talk.said)
        terminal.print_json({"sessionId": talk.session, "stopReason": reason, "text": text})
    elif reason != "end_turn":
        talk.aside(f"The turn ended early: {reason}.", "yellow")
    if session.get("worktree") and not arguments.json:
        talk.aside(f"It worked in a worktree. See its changes: portside review {talk.session}")
    return 0 if reason == "end_turn" else code
