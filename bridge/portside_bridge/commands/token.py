from .. import terminal
from ..api import Api, path, present
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(list_tokens)
    parser.verb("list", "browser logins and limited tokens", list_tokens)
    adding = parser.verb("add", "print a new token that can only tell and ask", add)
    adding.add_argument("name", metavar="NAME", help="shown as the sender of its items")
    adding.add_argument("--role", choices=("app", "agent", "mcp"))
    adding.add_argument("--project", help="the project that its items belong to")
    parser.verb("rm", "revoke a login or a token", remove).add_argument("id", metavar="ID")


def list_tokens(arguments: Arguments) -> None:
    tokens = Api()("GET", "/tokens")
    if arguments.json:
        return terminal.print_json(tokens)
    return terminal.table(
        ("ID", "ROLE", "PROJECT", "USED", "NAME"),
        ((t["id"], t["role"], t["project"], terminal.age(t["usedAt"]), t["name"]) for t in tokens),
        "No browser is logged in, and there are no limited tokens.",
    )


def add(arguments: Arguments) -> None:
    body = present(name=arguments.name, role=arguments.role, project=arguments.project)
    made = Api()("POST", "/tokens", body)
    terminal.report(arguments.json, made, made["token"])


def remove(arguments: Arguments) -> None:
    Api()("DELETE", path("tokens", arguments.id))
    terminal.report(arguments.json, {"id": arguments.id}, f"Revoked {arguments.id}.")
