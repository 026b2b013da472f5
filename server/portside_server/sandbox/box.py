"""The interface between the launcher and a sandbox driver."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

# Inside every box.
HOME = "/portside/home"
STAGE = "/portside/stage"
FILTER = "/portside/filter"
CERTIFICATES = "/portside/ca"
MIRROR = "/portside/mirror"
OWN = "/portside/own"


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    writable: bool = False


@dataclass
class Box:
    """Later mounts lie over earlier ones. The system's folders are the driver's to provide."""

    folder: str
    stage: Path  # holds the passwd, group and gitconfig to use
    uid: int
    gid: int
    mounts: list[Mount] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)  # folders to cover with empty ones
    host_network: bool = False
    own_terminal: bool = False  # its terminal is one that was made for it, so it may keep it


class Driver(Protocol):
    name: str

    async def problem(self) -> str | None:
        """Why it does not work here and how to mend that, found by trying it."""

    def wrap(self, box: Box, argv: list[str]) -> list[str]:
        """The command that runs `argv` in the box, with the environment that it is given."""
