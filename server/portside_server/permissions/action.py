"""What an agent asks to do, read from its ACP tool call."""

import os
import shlex
from dataclasses import dataclass

from .. import wire
from ..wire import Json

FILE_KINDS = ("read", "edit", "delete", "move")
KINDS = ("execute", *FILE_KINDS, "search", "fetch", "think", "switch_mode", "other")
_PATH_KEYS = (
    *("file_path", "filePath", "filepath", "notebook_path", "path"),
    *("source", "destination", "old_path", "new_path", "move_path", "movePath"),
)


@dataclass(frozen=True)
class Action:
    kind: str
    title: str
    command: str
    paths: tuple[str, ...]
    url: str

    @classmethod
    def of(cls, call: Json, folder: str) -> "Action":
        given = wire.mapping(call, "rawInput")
        title = wire.string(call, "title")
        command = given.get("command") or given.get("cmd")
        if isinstance(command, list):
            command = shlex.join(map(str, command))
        kind = call.get("kind") or ("execute" if command else "other")
        inputs = [given, *wire.objects(given, "files")]  # a patch lists each file that it touches
        named = [
            *(wire.string(place, "path") for place in wire.objects(call, "locations")),
            *(wire.string(part, "path") for part in wire.objects(call, "content")),
            *(wire.string(each, key) for each in inputs for key in _PATH_KEYS),
        ]
        paths = (os.path.join(folder, os.path.expanduser(p.replace("\0", ""))) for p in named if p)
        return cls(
            kind=kind if kind in KINDS else "other",
            title=title,
            command=str(command or title) if kind == "execute" else "",
            paths=() if kind == "execute" else tuple(dict.fromkeys(paths)),
            url=wire.string(given, "url"),
        )

    @property
    def text(self) -> str:
        """What an exact rule is compared with."""
        files = "\n".join(self.paths) if self.kind in FILE_KINDS else ""
        return self.command.strip() or files or self.url or self.title
