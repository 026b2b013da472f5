import os
import sys

from .. import terminal
from ..api import Api, path
from ..conversation import Conversation
from ..failure import INTERRUPTED, UNEXPECTED, USAGE, Failure
from ..main import Arguments, Parser
from .acp import route


def configure(parser: Parser) -> None:
    parser.does(run).set_defaults(takes_text=True)
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("prompt", metavar="PROMPT", nargs="+", help="the text, or - to read stdin")


def run(arguments: Arguments) -> int:
    text = sys.stdin.read() if arguments.prompt == ["-"] else " ".join(arguments.prompt)
    if not text.strip():
        raise Failure("The prompt is empty. Say what the agent should do.", USAGE)
    talk = Conversation(route(arguments.agent), start=True, quiet=arguments.json)
    talk.session = talk.call("session/new", cwd=os.getcwd(), mcpServers=[])["sessionId"]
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
        talk.cancel()
        reason, code = talk.result(turn).get("stopReason"), INTERRUPTED
    if arguments.json:
        text = "".join(talk.said)
        terminal.print_json({"sessionId": talk.session, "stopReason": reason, "text": text})
    elif reason != "end_turn":
        talk.aside(f"The turn ended early: {reason}.", "yellow")
    return 0 if reason == "end_turn" else code
