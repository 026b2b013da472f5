"""The end of a session's worktree: merged, kept as a branch, discarded, or deleted unused."""

import contextlib
import os

from ..errors import Conflict, StorageFailed
from ..inbox import Inbox
from ..sessions import Session, Sessions, Status
from ..text import one_line
from . import cards, snapshots, worktrees
from .records import Ending, Record, Review
from .snapshots import Snapshot
from .tracker import Tracker


class Endings:
    def __init__(self, tracker: Tracker, inbox: Inbox, sessions: Sessions) -> None:
        self._tracker = tracker
        self._inbox = inbox
        self._sessions = sessions

    async def merge(
        self, session: Session, revision: str, message: str, by: str, *, allow_protected: bool
    ) -> Review:
        async with self._tracker.lock(session):
            record, shown = await self._as_shown(session, revision)
            if not shown.files:
                raise Conflict("There is nothing to merge. Discard the worktree instead.")
            commit = await self._seal(session, record, shown, message)
            main = await self._tracker.git(session, record.root)
            async with self._tracker.lock(record.root):
                head, merged = await worktrees.combine(main, record, commit)
                brought = [*shown.files, *await snapshots.compare(main, head, merged)]
                risky = await worktrees.protected_among(record.root, brought)
                if risky and not allow_protected:
                    raise Conflict(
                        f"This brings {worktrees.names(risky)}, which an editor or agent may run "
                        "outside any sandbox, unasked. Read that, then merge with "
                        "--allow-protected. Nothing was changed.",
                        field="allowProtected",
                    )
                await worktrees.advance(main, str(record.target), merged)
            record.commit = merged
            return await self._end(session, record, shown, "merged", by)

    async def keep(self, session: Session, revision: str | None, message: str, by: str) -> Review:
        async with self._tracker.lock(session):
            record, shown = await self._as_shown(session, revision)
            record.commit = await self._seal(session, record, shown, message)
            main = await self._tracker.git(session, record.root)
            record.branch = await worktrees.keep(main, record, record.commit)
            return await self._end(session, record, shown, "kept", by)

    async def discard(self, session: Session, revision: str | None, by: str) -> Review:
        """Without a revision it reads nothing, so that a broken worktree can go too."""
        async with self._tracker.lock(session):
            record = self._with_worktree(session)
            if revision:
                await self._as_shown(session, revision)
            return await self._end(session, record, Snapshot("", "", []), "discarded", by)

    async def check_deletable(self, session: Session) -> None:
        async with self._tracker.lock(session):
            await self._check_deletable(session)

    async def release(self, session: Session) -> None:
        """For a stopped session that is being deleted."""
        async with self._tracker.lock(session):
            await self._check_deletable(session)
            if (record := self._tracker.record(session)) and not record.ending:
                await self._sessions.stop_in(str(session.worktree), "as its worktree was removed")
                await self._remove(session, record, "discarded", unmerged_too=False)

    async def _check_deletable(self, session: Session) -> None:
        record = self._tracker.record(session)
        is_used = record and record.is_ready and session.state.status is not Status.DRAFT
        if not (record and is_used) or record.ending or not os.path.exists(str(session.worktree)):
            return
        with contextlib.suppress(Conflict):  # what cannot be read may be work too
            found = await self._tracker.look(session, record)
            if not (found.files or found.unread or found.head != found.base):
                return
        raise Conflict(
            f"The worktree of the session {session.id} has work that is not merged. Merge, keep "
            f"or discard it first, under Changes or with: portside review {session.id}"
        )

    def _with_worktree(self, session: Session) -> Record:
        if not (record := self._tracker.check_open(session)).branch:
            raise Conflict(
                f"The session {session.id} has no worktree of its own: its changes are in "
                f"{record.root} already. Commit them there."
            )
        self._tracker.save(session, record)  # so that a full disk refuses before git is touched
        return record

    async def _as_shown(self, session: Session, revision: str | None) -> tuple[Record, Snapshot]:
        record = self._with_worktree(session)
        if any(each.state.busy for each in self._sessions.running_in(str(session.worktree))):
            raise Conflict("An agent is still working there. Wait for its turn, or stop it.")
        found = await self._tracker.look(session, record)
        if revision not in (None, found.revision):
            raise Conflict(
                "The changes are no longer those that you saw. Look at them again. "
                "Nothing was changed.",
                field="revision",
            )
        return record, found

    async def _seal(self, session: Session, record: Record, shown: Snapshot, message: str) -> str:
        own = await self._tracker.git(session, str(session.worktree))
        message = message.strip() or one_line(session.profile.title, 72) or "Work of an agent"
        return await worktrees.seal(own, record, shown, message)

    async def _end(
        self, session: Session, record: Record, shown: Snapshot, ending: Ending, by: str
    ) -> Review:
        try:
            await self._close(session, record, shown, ending, by)
        except StorageFailed:
            raise StorageFailed(
                f"The work may have been {ending}, but that could not be stored. Check the free "
                "space, and see with git what was done. To finish, discard the worktree."
            ) from None
        return await self._tracker.view(session, record, shown)

    async def _close(
        self, session: Session, record: Record, shown: Snapshot, ending: Ending, by: str
    ) -> None:
        await self._sessions.stop_in(str(session.worktree), f"as its worktree was {ending}")
        if ending != "discarded":
            own = await self._tracker.git(session, str(session.worktree))
            if (await snapshots.capture(own))[0] != shown.tree:
                raise Conflict(
                    f"What you saw was {ending}, but the worktree changed meanwhile, so it "
                    "stays. Look at it again."
                )
        record.base, record.tree = shown.base, shown.tree
        await self._remove(session, record, ending, unmerged_too=ending == "discarded")
        cards.withdraw(self._inbox, session)
        session.note(f"{cards.outcome(record)} {by}.", "info")

    async def _remove(
        self, session: Session, record: Record, ending: Ending, *, unmerged_too: bool
    ) -> None:
        main = None
        with contextlib.suppress(Conflict):  # the repository may be gone
            main = await self._tracker.git(session, record.root)
        async with self._tracker.lock(record.root):
            await worktrees.remove(main, str(session.worktree))
            record.ending = ending
            self._tracker.save(session, record)
            if main and ending != "kept":
                await worktrees.drop_branch(main, record, unmerged_too=unmerged_too)
