import contextlib
import io
import os
import sys

from .. import backups, endpoint, home, terminal
from ..failure import USAGE, Failure
from ..main import Arguments, Parser
from . import daemon


def configure(parser: Parser) -> None:
    parser.does(restore)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("-y", "--yes", action="store_true")
    parser.epilog = "It stops the agents and the daemon, and starts that again afterwards."


def _confirm(what: str) -> None:
    effect = f"This stops every agent, and replaces Portside's data with the backup's: {what}."
    if not sys.stdin.isatty():
        raise Failure(f"{effect} To go ahead, add --yes.", USAGE)
    print(f"{effect}\nGo ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("Nothing was changed.", USAGE)


def restore(arguments: Arguments) -> None:
    file = os.path.abspath(os.path.expanduser(arguments.file))
    if not os.path.exists(file):
        raise Failure(f"There is no file {file}. Check its name.", USAGE)
    if os.path.isdir(file):
        raise Failure(f"{file} is a folder. Name one of the backups in it.", USAGE)
    manifest = backups.call("check", file)
    if not arguments.yes:
        _confirm(backups.contents(manifest))
    if running := home.running():
        os.environ.setdefault("PORTSIDE_PORT", str(running["port"]))
        with contextlib.redirect_stdout(io.StringIO()):
            daemon.stop(Arguments(json=False, agents=True))
    try:
        manifest = backups.call("restore", file)
    finally:
        if running:
            endpoint.find(start=True)
    lines = [
        f"Restored {backups.contents(manifest)}. What was here before is in {manifest['kept']}.",
        "Open requests were withdrawn, and automations are paused until you resume them.",
    ]
    if left := manifest["worktreesLeft"]:
        lines.append(
            "The backup has no session for these worktrees, whose work may be uncommitted. To keep "
            "it, commit there and merge that branch. Then: git worktree remove -f -f FOLDER"
        )
        lines += [f"  {folder}" for folder in left]
    if not manifest["secretsOpen"]:
        lines.append(
            "The stored secrets do not open here, without the master key that sealed them. Put "
            "that key back (see `portside doctor`), or run `portside secret reset --yes` and "
            "enter them again."
        )
    elif manifest["secrets"] and manifest["hasKey"]:
        lines.append("The backup's master key is now in use, as a file.")
    terminal.report(arguments.json, manifest, "\n".join(lines))
