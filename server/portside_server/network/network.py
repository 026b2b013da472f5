"""Opening and shutting passages."""

from collections.abc import Callable
from pathlib import Path

from ..inbox import Inbox
from ..projects import Agents, Projects
from ..secrets import Secrets
from ..store import Changes, Database
from .passage import Door, Passage


class Network:
    def __init__(
        self,
        database: Database,
        changes: Changes,
        inbox: Inbox,
        secrets: Secrets,
        projects: Projects,
        agents: Agents,
        folder: Path,
        daemon_port: int,
        host_timeout: float,
    ) -> None:
        self.on_denied: Callable[[str, str], None] = lambda *_: None

    def start(self) -> None: ...

    def close(self) -> None: ...

    async def open(self, passage: Passage) -> Door:
        return Door({}, None, None)

    def shut(self, name: str) -> None: ...

    def forget(self, name: str) -> None: ...

    def settings_changed(self) -> None: ...
