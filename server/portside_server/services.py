"""The one place where the daemon's parts are made and given what they need."""

from .access import Access
from .inbox import Inbox
from .permissions import Rules
from .projects import Agents, Harnesses, Project, Projects
from .sessions import Sessions
from .sessions.launcher import Launcher
from .settings import Home, Settings
from .store import Changes, Database


class Services:
    def __init__(self, home: Home, port: int) -> None:
        self.home = home
        self.port = port
        self.settings = Settings.read(home.settings)
        self.database = Database(home.database)
        self.changes = Changes(self.database)
        self.access = Access(self.database, self.changes, home.token)
        self.inbox = Inbox(self.database, self.changes)
        self.harnesses = Harnesses()
        self.projects = Projects(self.database, self.changes)
        self.agents = Agents(self.database, self.changes, self.harnesses)
        self.rules = Rules(self.database, self.changes)
        self.sessions = Sessions(
            self.database,
            self.changes,
            home.sessions,
            self.settings,
            self.inbox,
            self.rules,
            self.projects,
            self.agents,
            Launcher(self.harnesses),
        )

    def start(self) -> None:
        """Called on the event loop, before the first request."""
        self.sessions.recover()
        self.inbox.wake_snoozed()

    def close(self) -> None:
        self.sessions.close()
        self.inbox.close()
        self.database.close()

    async def remove_project(self, project: Project, by: str, *, with_sessions: bool) -> None:
        await self.sessions.clear_project(project, by, drafts_only=not with_sessions)
        self.projects.remove(project)
