"""Another agent as a tool."""

import asyncio
import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta

from ..errors import Forbidden, Invalid
from ..inbox import Filter, Inbox, View
from ..projects import Agent, Agents
from ..sandbox import Sandboxes
from ..sessions import Origin, Session, Sessions
from ..sessions.delegation import Delegation, excess
from ..sessions.state import EventKind
from ..tools import Context, Tool, hints
from ..wire import Json
from . import waiting
from .callers import Callers, ProjectDir
from .handovers import Handovers

SessionId = Annotated[str, Meta(description="From an earlier agent_run.")]

_WAITS_FOR_YES = {
    "status": "running",
    "next": "Nothing has started: that agent's permission mode is laxer than yours, so it waits "
    "for a yes in the person's inbox. Call agent_run again with the same arguments.",
}


class Listing(msgspec.Struct, forbid_unknown_fields=True):
    project_dir: ProjectDir | None = None


class Work(Listing):
    agent: Annotated[str, Meta(description="A name from agent_list.")] = ""
    prompt: Annotated[str, Meta(description="The whole task: it sees nothing else of yours.")] = ""
    session_id: SessionId = ""
    wait_seconds: waiting.Wait = waiting.USUAL_WAIT


class Look(msgspec.Struct, forbid_unknown_fields=True):
    session_id: SessionId
    wait_seconds: waiting.Wait = 0


class AgentTools:
    def __init__(
        self,
        delegation: Delegation,
        callers: Callers,
        agents: Agents,
        sandboxes: Sandboxes,
        inbox: Inbox,
        sessions: Sessions,
    ) -> None:
        self._delegation = delegation
        self._callers = callers
        self._agents = agents
        self._sandboxes = sandboxes
        self._inbox = inbox
        self._sessions = sessions
        self._handovers = Handovers(callers, inbox)

    async def list_agents(self, context: Context, given: Listing) -> Json:
        place = self._callers.place(context, given.project_dir)
        listed = [
            {
                "name": agent.name,
                "harness": agent.settings.harness,
                "model": agent.settings.model,
                "permissions": agent.settings.permissions,
                "sandboxed": self._sandboxes.expected(agent.settings),
                "needs_yes": self._handovers.needs_yes(context, agent),
                "unavailable": self._refusal(context, agent),
            }
            for agent in self._agents.all(place.project)
        ]
        working = self._delegation.of(context.sender)
        sessions = [{"session_id": each.id, "agent": each.agent} for each in working]
        return {"agents": listed, "working_for_you": sessions}

    async def run(self, context: Context, given: Work) -> Json:
        client = hashlib.sha256(f"{context.sender.key} {context.key}".encode()).hexdigest()[:16]
        opening, asking = (Origin(client, n, f"by {context.sender.name}") for n in (0, 1))
        loop = asyncio.get_running_loop()
        end = loop.time() + given.wait_seconds
        if given.session_id:
            session = await self._go_on(context, given, asking)
        elif given.prompt.strip():
            session = await self._begin(context, given, opening, asking)
        else:
            raise Invalid("Give a prompt, or the session_id of a turn to rejoin.")
        if session is None:
            return _WAITS_FOR_YES
        try:
            return await self._report(context, session, max(end - loop.time(), 0))
        except asyncio.CancelledError:
            if context.given_up() and not session.deleted:
                session.cancel(Origin.once(asking.label))
            raise

    async def status(self, context: Context, given: Look) -> Json:
        session = self._delegation.get(context.sender, given.session_id)
        return await self._report(context, session, given.wait_seconds)

    async def cancel(self, context: Context, given: Look) -> Json:
        session = self._delegation.get(context.sender, given.session_id)
        for prompt in list(session.state.queue):
            session.unqueue(prompt.key)
        session.cancel(Origin.once(f"by {context.sender.name}"))
        return await self._report(context, session, given.wait_seconds or 20)

    async def _begin(
        self, context: Context, given: Work, opening: Origin, asking: Origin
    ) -> Session | None:
        """The same work, asked for again while it runs, is that work. None waits for a yes."""
        place = self._callers.place(context, given.project_dir)
        agent = self._agents.get(place.project, given.agent or None)
        self._check(context, agent, None)
        for session in self._delegation.of(context.sender):
            is_same = (session.agent, session.asked_folder) == (agent.name, place.folder)
            if is_same and await self._delegation.last_prompt(session) == given.prompt:
                return session
        if (earlier := self._sessions.opened_by(opening)) and _was_sent(earlier, asking):
            return earlier
        if not await self._allowed(context, agent, place.folder, given):
            return None
        session = await self._delegation.start(context.sender, place.folder, agent.name, opening)
        self._prompt(context, session, given.prompt, asking)
        return session

    async def _go_on(self, context: Context, given: Work, asking: Origin) -> Session | None:
        """As `_begin`, in a session that the caller has."""
        session = self._delegation.get(context.sender, given.session_id)
        if not given.prompt.strip() or _was_sent(session, asking):
            return session
        if session.state.busy and await self._delegation.last_prompt(session) == given.prompt:
            return session
        agent = self._checked(context, session)
        if not await self._allowed(context, agent, session.asked_folder, given):
            return None
        session = self._delegation.get(context.sender, given.session_id)  # if it is still there
        if not session.state.busy:
            self._delegation.make_room(context.sender)
        self._prompt(context, session, given.prompt, asking)
        return session

    def _prompt(self, context: Context, session: Session, prompt: str, asking: Origin) -> None:
        if not _was_sent(session, asking):
            self._checked(context, session)
            session.prompt(asking, [{"type": "text", "text": prompt}])

    async def _allowed(self, context: Context, agent: Agent, folder: str, given: Work) -> bool:
        return await self._handovers.allowed(
            context, agent, folder, given.prompt, given.wait_seconds
        )

    def _checked(self, context: Context, session: Session) -> Agent:
        agent = Agent(session.agent, self._callers.settings(session))
        self._check(context, agent, session)
        return agent

    def _refusal(
        self, context: Context, agent: Agent, session: Session | None = None
    ) -> str | None:
        if (own := self._callers.boxed(context)) is None:
            return None
        sandboxed = self._sandboxes.expected(agent.settings)
        more = excess(agent.settings, sandboxed and (not session or session.sandbox != "none"), own)
        return more and f"It has {more}, and may not be given work by an agent that has less."

    def _check(self, context: Context, agent: Agent, session: Session | None) -> None:
        if refusal := self._refusal(context, agent, session):
            raise Forbidden(f"The agent {agent.name} cannot be used. {refusal}")

    async def _report(self, context: Context, session: Session, seconds: float) -> Json:
        def asked() -> list[str]:
            return [item.title for item in self._inbox.find(Filter(View.OPEN, session=session.id))]

        def say() -> str:
            return f"{session.agent} " + (
                f"waits for the person: {a[0]}" if (a := asked()) else "works."
            )

        def heard() -> None:
            """While its caller waits, a finished turn needs no notice."""

        ending = asyncio.create_task(session.until(lambda: not session.state.busy))
        session.watch(heard)
        try:
            await waiting.patiently(context, ending, seconds, say)
        finally:
            ending.cancel()
            session.unwatch(heard)
        if session.deleted:
            raise Forbidden("The person deleted that session.")
        outcome, is_busy = await self._delegation.outcome(session), session.state.busy
        about = {"session_id": session.id, "agent": session.agent, "reply": outcome.reply}
        if is_busy:
            advice = "Call agent_status with this session_id and wait_seconds to rejoin it."
            return {"status": "running", **about, "waits_for_person": asked(), "next": advice}
        ended = "cancelled" if outcome.stop_reason == "cancelled" else "done"
        more = {"error": outcome.error} if outcome.error else {"stop_reason": outcome.stop_reason}
        status = "failed" if outcome.error else ended
        return {"status": status, **about, "changed_files": outcome.changed_files, **more}

    def tools(self) -> list[Tool]:
        return [
            Tool(
                "agent_list",
                "List agents",
                "The project's agents that you can hand work to, and those now working for you.",
                Listing,
                self.list_agents,
                hints(reads=True),
            ),
            Tool(
                "agent_run",
                "Hand work to an agent",
                "Starts an agent in the project's folder with a prompt or, with session_id, goes "
                "on with one. Returns its reply and the files that changed meanwhile. It spends "
                "the person's model credit, and asks them for what its own settings require. One "
                "with a laxer permission mode than yours waits for their yes first. On status "
                '"running", rejoin it as next says; do not start other work in its place.',
                Work,
                self.run,
                hints(destroys=True, outside=True),
            ),
            Tool(
                "agent_status",
                "Rejoin an agent's turn",
                "The reply so far, or the result, of a session that you started.",
                Look,
                self.status,
                hints(reads=True),
            ),
            Tool(
                "agent_cancel",
                "Cancel an agent's turn",
                "Ends the turn of a session that you started. What it changed stays.",
                Look,
                self.cancel,
                hints(repeats=True),
            ),
        ]


def _was_sent(session: Session, asking: Origin) -> bool:
    """By the same call, before a restart cut it short."""
    return bool(session.state.holds(asking.key) or session.log.last(asking.key, EventKind.PROMPT))
