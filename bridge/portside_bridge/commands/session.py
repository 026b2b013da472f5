import codecs
import sys

from .. import terminal
from ..api import Api, path
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(list_sessions).set_defaults(project=None, all=False, search=None)
    listing = parser.verb("list", "this project's sessions", list_sessions).in_project()
    listing.add_argument("--all", action="store_true", help="those of every project")
    listing.add_argument("--search", metavar="WORDS", help="search titles and transcripts")
    verbs = {
        name: parser.verb(name, purpose, action)
        for name, purpose, action in (
            ("show", "its state and the end of its transcript", show),
            ("stop", "end its agent; the next prompt resumes it", stop),
            ("rename", "give it a title", rename),
            ("rm", "stop it and delete its transcript", remove),
            ("export", "print it as Markdown", export),
            ("log", "the end of its agent's stderr", log),
        )
    }
    for verb in verbs.values():
        verb.add_argument("id", metavar="SESSION", help="its id, or the start of it")
    verbs["rename"].add_argument("title", metavar="TITLE")


def list_sessions(arguments: Arguments) -> None:
    api, project = Api(), arguments.project
    if not project and not arguments.all:
        project = (api.project_here() or {}).get("name")
    sessions = api("GET", "/sessions", project=project, q=arguments.search, limit=1000)
    if arguments.json:
        return terminal.print_json(sessions)
    return terminal.table(
        ("ID", "STATE", "PROJECT", "AGENT", "SANDBOX", "ACTIVE", "TITLE"),
        (
            (
                *(each[field] for field in ("id", "state", "project", "agent")),
                "yes" if each["sandboxed"] else "none",
                terminal.age(each["updatedAt"]),
                each["title"],
            )
            for each in sessions
        ),
        "No sessions. Start one with: portside run shell 'echo hello'",
    )


def show(arguments: Arguments) -> None:
    api = Api()
    session = api("GET", path("sessions", arguments.id))
    if arguments.json:
        return terminal.print_json(session)
    terminal.facts(
        [
            *((name, session[name]) for name in ("id", "title", "state", "failure", "project")),
            ("agent", session["agent"] + ("" if session["sandboxed"] else " (not sandboxed)")),
            ("folder", session["scope"]),
            ("queued", len(session["queue"])),
            ("acp", session["acpUrl"]),
        ]
    )
    for block in api("GET", path("sessions", session["id"], "transcript"), limit=20):
        if block["kind"] in ("user", "agent", "tool", "note"):
            mark = {"user": "> ", "tool": f"[{block['data'].get('status', 'pending')}] "}
            terminal.say("\n" + mark.get(block["kind"], "") + block["text"].strip())
    return None


def stop(arguments: Arguments) -> None:
    session = Api()("POST", path("sessions", arguments.id, "stop"))
    terminal.report(arguments.json, session, f"Stopped {session['id']}. A prompt resumes it.")


def rename(arguments: Arguments) -> None:
    session = Api()("PATCH", path("sessions", arguments.id), {"title": arguments.title})
    terminal.report(arguments.json, session, f"Renamed {session['id']}: {session['title']}")


def remove(arguments: Arguments) -> None:
    api = Api()
    session = api("GET", path("sessions", arguments.id))
    api("DELETE", path("sessions", session["id"]))
    terminal.report(arguments.json, session, f"Deleted {session['id']}.")


def export(arguments: Arguments) -> None:
    api = Api()
    if arguments.json:
        route = path("sessions", arguments.id, "transcript")
        blocks = page = api("GET", route, limit=1000)
        while page:
            page = api("GET", route, limit=1000, before=page[0]["id"])
            blocks = page + blocks
        return terminal.print_json(blocks)
    chunks = api.stream("GET", path("sessions", arguments.id, "export"))
    for text in codecs.iterdecode(chunks, "utf-8"):
        sys.stdout.write(terminal.plain(text))
    return None


def log(arguments: Arguments) -> None:
    found = Api()("GET", path("sessions", arguments.id, "log"))
    terminal.report(arguments.json, found, found["text"].rstrip() or "The agent's log is empty.")
