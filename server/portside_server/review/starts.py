"""Before a session's agent starts: the files that it begins with, or its worktree."""

import asyncio
import logging
import os
from dataclasses import replace

from ..errors import AgentFailed, Problem
from ..sandbox import Sandboxes
from ..sessions import Session
from ..sessions.aside import Aside
from ..sessions.launcher import Run
from ..text import one_line
from . import snapshots, worktrees
from .git import run
from .records import Record
from .tracker import Tracker

_BASELINE_SECONDS = 5.0

logger = logging.getLogger(__name__)


class Starts:
    def __init__(
        self, tracker: Tracker, sandboxes: Sandboxes, aside: Aside, start_timeout: float
    ) -> None:
        self._tracker = tracker
        self._sandboxes = sandboxes
        self._aside = aside
        self._setup_seconds = 0.9 * start_timeout  # so that this is the one to say what went wrong

    async def prepare(self, session: Session, launch: Run) -> None:
        if session.owns_worktree:
            async with self._tracker.lock(session):
                await self._make_worktree(session, launch)
        elif not (self._tracker.record(session) or session.state.has_history):
            try:
                async with self._tracker.lock(session):
                    await self._take_baseline(session, launch)
            except Problem as problem:  # the agent can work without
                logger.info("Session %s has no changes to show: %s", session.id, problem.detail)

    async def _take_baseline(self, session: Session, launch: Run) -> None:
        record = Record(launch.worktree or launch.root)
        git = await self._tracker.git(
            session, record.root, self._sandboxes.expected(launch.agent.settings)
        )
        await snapshots.furnish(git.store)
        try:
            async with asyncio.timeout(_BASELINE_SECONDS):
                record.base, _ = await snapshots.capture(git)
        except TimeoutError:
            record.base, record.since_commit = await git.commit_of("HEAD"), True
        if record.base:
            self._tracker.save(session, record)

    async def _make_worktree(self, session: Session, launch: Run) -> None:
        record, folder = self._tracker.record(session), str(session.worktree)
        if record and record.ending:
            raise AgentFailed(f"This session's worktree was {record.ending}. Start a new session.")
        if record and record.is_ready:
            return
        is_boxed = await self._sandboxes.choose(launch.agent.settings) is not None
        main = await self._tracker.git(session, launch.root, is_boxed)
        await snapshots.furnish(main.store)
        async with self._tracker.lock(launch.root):
            if record:  # a start that was cut short, before any agent worked there
                await worktrees.remove(main, folder)
            target, commit = await worktrees.starting_point(main)
            record = Record(launch.root, commit, branch=f"portside/{session.id}", target=target)
            self._tracker.save(session, record)
            await worktrees.add(main, folder, record)
        if os.path.realpath(session.folder) != session.folder:
            raise AgentFailed(
                f"{session.asked_folder} is a link in the last commit. Start above it."
            )
        os.makedirs(session.folder, exist_ok=True)
        if command := launch.agent.settings.worktree_setup.strip():
            await self._set_up(launch, folder, command)
        record.is_ready = True
        self._tracker.save(session, record)

    async def _set_up(self, launch: Run, folder: str, command: str) -> None:
        """With the agent's own sandbox, hosts and secrets."""
        aside = self._aside.run(launch.project, launch.agent, folder, ["sh", "-c", command])
        about = f"The set-up command of {launch.agent.name}, {one_line(command, 200)},"
        async with self._aside.prepared(
            replace(aside, worktree=folder, asked_folder=launch.asked_folder)
        ) as program:
            try:
                async with asyncio.timeout(min(self._setup_seconds, 86400)):
                    done = await run(program.argv, program.environment, folder, most=0)
            except TimeoutError:
                raise AgentFailed(
                    f"{about} took too long. Raise start_timeout in config.toml."
                ) from None
        if done.status:
            said = done.output
            for value in sorted(program.spellings(), key=len, reverse=True):
                said = said.replace(value, b"[hidden]")
            raise AgentFailed(
                f"{about} exited with status {done.status}. Mend it with: portside agent set "
                f"{launch.agent.name} --worktree-setup COMMAND\n"
                + said.decode(errors="replace").strip()[-1000:]
            )
