import codecs
import os
import shutil
import sys
import time
from pathlib import Path

from .. import home, jsonc, terminal
from ..api import Json
from ..failure import USAGE, Failure
from ..main import Arguments, Parser

_PASSED_ON = ("PORTSIDE_HOME", "PORTSIDE_PORT", "PORTSIDE_URL")


def configure(parser: Parser) -> None:
    parser.does(connect)
    parser.add_argument("editor", choices=("zed",))
    parser.add_argument("--agent", help="an entry for this agent, not each project's default")
    parser.add_argument("--write", action="store_true", help="merge it in, and keep a backup")


def connect(arguments: Arguments) -> None:
    # An editor's PATH is seldom the shell's, so the command is named in full.
    script = os.path.abspath(sys.argv[0])
    command = [sys.executable, "-m", "portside_bridge"] if script.endswith(".py") else [script]
    environment = {name: os.environ[name] for name in _PASSED_ON if os.environ.get(name)}
    if "PORTSIDE_HOME" in environment:
        environment["PORTSIDE_HOME"] = home.state_folder()
    name = f"Portside {arguments.agent}" if arguments.agent else "Portside"
    entry = {
        "type": "custom",
        "command": command[0],
        "args": [*command[1:], "acp", *filter(None, [arguments.agent])],
        "env": environment,
    }
    settings = Path(home.xdg_folder("XDG_CONFIG_HOME", "~/.config"), "zed", "settings.json")
    if arguments.write:
        backup = _write(settings.resolve(), ["agent_servers", name], entry)
        kept = f" The file as it was is {backup}." if backup else ""
        done = f"{settings} has the agent '{name}'. Pick it in Zed's agent panel.{kept}"
        terminal.report(arguments.json, {"file": str(settings), "backup": backup}, done)
    else:
        if not arguments.json:
            print(f"Add this to {settings}, or run this again with --write:", file=sys.stderr)
        terminal.print_json({"agent_servers": {name: entry}})


def _write(path: Path, keys: list[str], entry: Json) -> str | None:
    """Returns the backup's path, if there was a file and it changed."""
    before = path.read_bytes() if path.exists() else b""
    encoding = "utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8"
    if before.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        text = before.decode(encoding, "surrogateescape")
        # The person's own variables stay. One of ours that is no longer set is blanked.
        stale = {name: "" for name in _PASSED_ON if f'"{name}"' in text}
        text = jsonc.merge(text, keys, entry | {"env": stale | entry["env"]})
    except (ValueError, RecursionError) as error:
        raise Failure(
            f"{path} cannot be read ({error}), so it was left as it is. Correct it, or paste "
            "in what this command prints without --write.",
            USAGE,
        ) from None
    after, backup = text.encode(encoding, "surrogateescape"), None
    if after == before:
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(path.name + ".new")
    if path.exists():
        backup = f"{path}.{time.strftime('%Y%m%d-%H%M%S')}.bak"
        if not os.path.exists(backup):
            shutil.copy2(path, backup)
        shutil.copy(path, fresh)  # for its permissions
    fresh.write_bytes(after)
    fresh.replace(path)
    return backup
