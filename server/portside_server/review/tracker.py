"""Each session's stored record, and reading its changes with git. Callers hold its lock."""

import asyncio
from weakref import WeakValueDictionary

import msgspec

from ..errors import Conflict, NotFound
from ..sandbox.bwrap import Bubblewrap
from ..sessions import Session
from ..store import Changes, Database, Topic
from . import snapshots, worktrees
from .comments import Comments
from .git import Git
from .records import Record, Review, Tally
from .snapshots import Snapshot


class Tracker:
    def __init__(self, database: Database, changes: Changes, comments: Comments) -> None:
        self._database = database
        self._changes = changes
        self._comments = comments
        self._bubblewrap = Bubblewrap()
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def record(self, session: Session) -> Record | None:
        found = self._database.value("SELECT record FROM reviews WHERE session = ?", session.row_id)
        return found and msgspec.json.decode(found, type=Record)

    def needed(self, session: Session) -> Record:
        record = self.record(session)
        if record is None or (record.branch and not record.is_ready):
            raise NotFound(
                f"The session {session.id} has no changes to show. That needs a project that was "
                "the top of a git repository when the agent started and, for a sandboxed agent, "
                "bubblewrap."
            )
        return record

    def check_open(self, session: Session) -> Record:
        if (record := self.needed(session)).ending:
            raise Conflict(f"This session's worktree was {record.ending} already.")
        return record

    def save(self, session: Session, record: Record) -> None:
        """Comments that were not sent go with the worktree."""
        if not session.deleted:
            with self._database:
                encoded = msgspec.json.encode(record)
                self._database.execute(
                    "REPLACE INTO reviews VALUES (?, ?)", session.row_id, encoded
                )
                self._changes.publish(Topic.SESSIONS)
                if record.ending:
                    self._comments.clear(session)

    def lock(self, what: Session | str) -> asyncio.Lock:
        """A session's is taken before its repository's."""
        return self._locks.setdefault(
            what if isinstance(what, str) else what.row_id, asyncio.Lock()
        )

    async def git(self, session: Session, root: str, is_boxed: bool | None = None) -> Git:
        """Only for an agent that has the owner's rights anyway may git go without a sandbox."""
        problem = await self._bubblewrap.problem()
        if problem and (session.sandbox != "none" if is_boxed is None else is_boxed):
            raise Conflict(f"git reads a sandboxed agent's work only in bubblewrap. {problem}")
        return Git(root, session.review_files.resolve(), None if problem else self._bubblewrap)

    async def look(self, session: Session, record: Record) -> Snapshot:
        if record.ending == "discarded":
            return Snapshot("", "", [])
        if record.branch and not record.ending:
            try:
                own = await self.git(session, str(session.worktree))
                found = await worktrees.look(own, record)
            except Conflict as problem:
                raise Conflict(
                    f"{problem.detail} To give the worktree up unread: "
                    f"portside review {session.id} discard --revision any"
                ) from None
        else:
            git = await self.git(session, record.root)
            tree, unread = (record.tree, "") if record.ending else await snapshots.capture(git)
            files = await snapshots.compare(git, record.base, tree)
            found = Snapshot(record.base, tree, files, unread=unread)
        if found.revision != record.revision:
            record.revision, record.tally = found.revision, Tally.of(found.files)
            self.save(session, record)
        return found

    async def view(self, session: Session, record: Record, found: Snapshot) -> Review:
        tally = Tally.of(found.files)
        warnings = [f"Some files are left out: {found.unread}"] * bool(found.unread)
        if record.since_commit:
            warnings.append(
                "The project was too large to read at the start, so this also shows what was "
                "uncommitted then."
            )
        return Review(
            session=session.id,
            revision=found.revision,
            files=found.files,
            added=tally.added,
            removed=tally.removed,
            protected=await worktrees.protected_among(record.root, found.files),
            warnings=warnings,
            comments=self._comments.of(session),
            worktree=session.worktree if record.branch and not record.ending else None,
            branch=record.branch,
            target=record.target,
            ending=record.ending,
            commit=record.commit,
        )
