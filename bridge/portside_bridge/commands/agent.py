import os
import shlex
import shutil
import sys

from .. import terminal
from ..api import Api, Json, path, present
from ..failure import USAGE, Failure
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(list_agents).set_defaults(project=None, separator="--")
    parser.verb("list", "this project's agents", list_agents).in_project()
    adding = parser.verb("add", "a harness with settings, or any ACP command", add)
    changing = parser.verb("set", "change an agent's settings", change)
    for verb in (adding, changing, parser.verb("rm", "remove an agent", remove)):
        verb.in_project().add_argument("name", metavar="NAME")
    for verb in (adding, changing):
        verb.add_argument("--harness", help="one of those that `portside doctor` lists")
        verb.add_argument("--permissions", choices=("ask", "accept-edits", "bypass"))
        verb.add_argument("--sandbox", choices=("auto", "bwrap", "podman", "none"))
        verb.epilog = "After --, give the command of any program that speaks ACP on stdio."


def print_agents(project: Json) -> None:
    terminal.table(
        ("NAME", "PERMISSIONS", "SANDBOX", "RUNS"),
        (
            (
                agent["name"] + " (default)" * (agent["name"] == project["defaultAgent"]),
                agent["permissions"],
                agent["sandbox"] if agent["sandboxed"] else "none",
                shlex.join(agent["command"]) or agent["models"][0]["harness"],
            )
            for agent in project["agents"]
        ),
    )


def list_agents(arguments: Arguments) -> None:
    project = Api().project(arguments.project)
    if arguments.json:
        terminal.print_json(project["agents"])
    else:
        print_agents(project)


def _settings(arguments: Arguments) -> Json:
    command = arguments.rest
    if command:
        if os.sep in command[0]:  # a session may start in any folder of the project
            command[0] = os.path.abspath(os.path.expanduser(command[0]))
        if not shutil.which(command[0]):
            print(f"warning: '{terminal.plain(command[0])}' was not found here.", file=sys.stderr)
    return present(
        harness=arguments.harness,
        permissions=arguments.permissions,
        sandbox=arguments.sandbox,
        command=command or ([] if arguments.harness else None),
    )


def add(arguments: Arguments) -> None:
    api = Api()
    project = api.project(arguments.project) if arguments.project else api.project_here()
    project = project or api("POST", "/projects", {"folder": os.getcwd()})
    body = {"name": arguments.name, **_settings(arguments)}
    agent = api("POST", path("projects", project["name"], "agents"), body)
    done = f"Added {agent['name']} to {project['name']}. Try: portside run {agent['name']} hello"
    terminal.report(arguments.json, agent, done)


def _route(api: Api, arguments: Arguments) -> str:
    return path("projects", api.project(arguments.project)["name"], "agents", arguments.name)


def change(arguments: Arguments) -> None:
    if not (settings := _settings(arguments)):
        raise Failure("Say what to change. See: portside agent set --help", USAGE)
    api = Api()
    agent = api("PATCH", _route(api, arguments), settings)
    terminal.report(arguments.json, agent, f"Saved {agent['name']}.")


def remove(arguments: Arguments) -> None:
    api = Api()
    api("DELETE", _route(api, arguments))
    terminal.report(arguments.json, {"name": arguments.name}, f"Removed {arguments.name}.")
