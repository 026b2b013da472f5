"""Kinds of agent program, each described by a TOML file."""

import shutil
from functools import cached_property
from pathlib import Path

import msgspec

from .. import guest, tomlfile
from ..errors import Invalid, suggest

BUILT_IN = Path(__file__).with_name("harnesses")


class Harness(msgspec.Struct):
    title: str
    description: str = ""
    command: list[str] = []
    guest: str = ""
    install: str = ""

    @property
    def argv(self) -> list[str]:
        return guest.command(self.guest) if self.guest else self.command

    @property
    def found(self) -> bool:
        return not self.command or shutil.which(self.command[0]) is not None


class Harnesses:
    @cached_property
    def all(self) -> dict[str, Harness]:
        return {path.stem: tomlfile.read(path, Harness) for path in sorted(BUILT_IN.glob("*.toml"))}

    def get(self, name: str) -> Harness:
        if name not in self.all:
            hint = suggest(name, self.all) or f" The harnesses are: {', '.join(self.all)}."
            raise Invalid(f"There is no harness named '{name}'.{hint}", field="harness")
        return self.all[name]

    def found(self) -> list[str]:
        """Those that can run here, the shell last: it is the default only where it is alone."""
        names = [name for name, harness in self.all.items() if harness.found]
        return sorted(names, key=lambda name: name == "shell")
