import argparse
import os
from urllib.parse import quote

from .. import terminal
from ..api import Api, Json, present
from ..failure import USAGE, Failure
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(list_secrets).set_defaults(separator="--")
    parser.verb("list", "each secret's source, users and hosts; never its value", list_secrets)
    setting = parser.verb("set", "store a value from a hidden prompt or stdin", set_secret)
    setting.add_argument("path", metavar="PATH", help="such as github/token")
    setting.add_argument("value", nargs="*", help=argparse.SUPPRESS)
    setting.add_argument("--host", action="append", metavar="HOST[:PORT]", help="where it is used")
    setting.add_argument("--description", metavar="TEXT")
    source = setting.add_mutually_exclusive_group()
    source.add_argument("--multiline", action="store_true", help="at the prompt, read until Ctrl-D")
    source.add_argument("--env", metavar="VARIABLE", help="read it from the daemon's environment")
    source.add_argument("--file", help="read it from this file each time")
    source.add_argument("--keep", action="store_true", help="change only its hosts or description")
    setting.epilog = "After --, give a command that prints the value, such as a password manager's."
    parser.verb("rm", "delete a secret, and all below it", remove).add_argument(
        "path", metavar="PATH"
    )
    resetting = parser.verb("reset", "after losing the master key: drop the stored values", reset)
    resetting.add_argument("--yes", action="store_true", help="they cannot be brought back")


def _route(secret: str) -> str:
    return "/secrets/" + quote(secret.strip("/"), safe="", errors="replace")


def _held(secret: Json) -> str:
    if secret.get("visible"):
        return "the value itself"
    return "a stand-in" if secret["usedBy"] and not secret.get("internal") else "nothing"


def list_secrets(arguments: Arguments) -> None:
    secrets = Api()("GET", "/secrets")
    if arguments.json:
        return terminal.print_json(secrets)
    return terminal.table(
        ("PATH", "SOURCE", "USED BY", "HOSTS", "LAST USED", "AGENTS HOLD"),
        (
            (
                each["path"],
                f"{each['source']} {each.get('reference', '')}"
                + " (not set)" * (not each["hasValue"]),
                ", ".join(each["usedBy"]) or "nothing",
                ", ".join(each["hosts"]) or "-",
                terminal.age(each["lastUsedAt"]) if each.get("lastUsedAt") else "never",
                _held(each),
            )
            for each in secrets
        ),
        "No secrets. Add one with: portside secret set PATH",
    )


def set_secret(arguments: Arguments) -> None:
    from .. import hidden

    if arguments.value:
        raise Failure(
            "A value is not taken on the command line, where other programs and your history "
            "see it. Leave it out to be asked for it, or pipe it in.",
            USAGE,
        )
    api = Api()
    body = present(
        env=arguments.env,
        file=arguments.file and os.path.abspath(os.path.expanduser(arguments.file)),
        command=arguments.rest,
    )
    if not body and not arguments.keep:
        body["value"] = hidden.read("the value", multiline=arguments.multiline)
    body |= present(hosts=arguments.host, description=arguments.description)
    secret = api("PUT", _route(arguments.path), body)
    lacking = (
        "" if secret["hasValue"] else f" The daemon finds no {secret.get('reference', 'value')}."
    )
    terminal.report(arguments.json, secret, f"Saved {secret['path']}.{lacking}")


def remove(arguments: Arguments) -> None:
    dropped = Api()("DELETE", _route(arguments.path))
    terminal.report(arguments.json, dropped, f"Deleted {', '.join(dropped['paths'])}.")


def reset(arguments: Arguments) -> None:
    if not arguments.yes:
        raise Failure("This drops every stored value for good. To go ahead, add --yes.", USAGE)
    dropped = Api()("POST", "/master-key/reset")
    terminal.report(arguments.json, dropped, f"Set these again: {', '.join(dropped['paths'])}")
