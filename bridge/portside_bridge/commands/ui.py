import os
import sys

from .. import terminal
from ..api import Api
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(open_ui)
    parser.add_argument("--print", action="store_true", help="only print a one-time login link")


def open_ui(arguments: Arguments) -> None:
    login = Api(start=True)("POST", "/logins")
    if arguments.print or arguments.json:
        return terminal.report(arguments.json, login, login["url"])
    opened = "Opening Portside. If no browser appears, open" if _browse(login["url"]) else "Open"
    minutes = login["expiresInSeconds"] // 60
    print(f"{opened} this link. It works once, within {minutes} minutes:\n\n  {login['url']}\n")
    return print("The daemon keeps running until: portside daemon stop")


def _browse(url: str) -> bool:
    import webbrowser

    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    # With no screen, Python would pick a text browser, which would use the link up.
    return (has_screen or sys.platform == "darwin") and webbrowser.open(url)
