"""One client's requests. Nothing here waits: outcomes come back through the session's log."""

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import wire
from ...errors import Invalid, NotFound, Problem
from ...services import Services
from ...sessions import EventKind, Origin, Session
from ...sessions.exchange import CANCELLED
from ...text import one_line
from ...wire import Json
from .attachment import Attachment
from .client import Batch, Client, Request, Waiter
from .greeting import greeting

_LIST_PAGE = 100

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    """What the URL says: an agent and the client's folder, or the one session to serve."""

    agent: str | None
    folder: str | None
    session: str | None


class Connection:
    def __init__(self, services: Services, client: Client, target: Target) -> None:
        self._services = services
        self._sessions = services.sessions
        self._client = client
        self._target = target
        self._initialized = False
        self._attached: dict[str, Attachment] = {}
        # Started for `initialize` or `authenticate`; the next `session/new` takes it over.
        self._spare: Session | None = None
        self._deletions: set[asyncio.Task[None]] = set()
        self._handlers: dict[str, Callable[[Request, str, Json], None]] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "logout": self._authenticate,
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._load,
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/prompt": self._prompt,
        }

    def restore(self, memos: Json) -> None:
        """Puts back what a bridge's last connection held."""
        if "client" in memos:
            self._client.restore(memos["client"])
            self._initialized = True
        for name, memo in memos.items():
            kind, _, session_id = name.partition(" ")
            try:
                if kind == "cursor":
                    session = self._sessions.get(session_id)
                    self._attached[session.id] = Attachment.restore(self._client, session, memo)
                elif kind == "servers":
                    self._sessions.get(session_id).bring_servers(memo)
            except NotFound:
                self._client.memo(name, None)

    def close(self) -> None:
        for attachment in self._attached.values():
            attachment.close()
            self._sessions.discard(attachment.session)

    def next_batch(self) -> Batch:
        for attachment in list(self._attached.values()):
            if attachment.session.deleted:
                gone = wire.failure(wire.RESOURCE_NOT_FOUND, "The session was deleted.")
                self._detach(attachment, gone)
            elif attachment.advance():
                self._client.wake.set()
        batch, self._client.batch = self._client.batch, Batch()
        return batch

    def receive(self, number: int, data: bytes) -> None:
        client = self._client
        client.wake.set()
        request = Request(client.origin(number), None)
        try:
            if len(data) > wire.MAX_MESSAGE:
                request.id = wire.sniff_id(data)
                return client.respond(request, wire.failure(wire.INVALID_REQUEST, wire.TOO_LARGE))
            message = wire.loads(data)
        except ValueError as error:
            request.id = wire.sniff_id(data) if isinstance(error, wire.TooDeep) else None
            failure = wire.failure(wire.PARSE_ERROR, f"The message cannot be read: {error}.")
            return client.respond(request, failure)
        if complaint := _malformed(message):
            request.id = wire.string(message, "id") or wire.sniff_id(
                data if data[:1] == b"{" else b""
            )
            return client.respond(request, wire.failure(wire.INVALID_REQUEST, complaint))
        request.id = message.get("id")
        is_request = "method" in message and "id" in message
        try:
            self._dispatch(request, message, is_request)
        except Problem as problem:
            outcome = wire.refusal(problem)
        except Exception:
            logger.exception("%r failed", message.get("method"))
            outcome = wire.failure(wire.INTERNAL_ERROR, "Portside hit a bug; see its daemon.log.")
        else:
            if is_request:
                return None
        if not is_request:
            return client.batch.done.append(number)
        client.waiting.pop(request.origin.key, None)
        return client.respond(request, outcome)

    def _dispatch(self, request: Request, message: Json, is_request: bool) -> None:
        method, params = message.get("method"), wire.mapping(message, "params")
        if method is None:
            self._answered(message)
        elif not is_request:
            self._notified(request.origin, method, params)
        elif not self._initialized and method != "initialize":
            failure = wire.failure(wire.INVALID_REQUEST, "Send 'initialize' first.")
            self._client.respond(request, failure)
        elif handler := self._handlers.get(method):
            handler(request, method, params)
        elif "sessionId" in params and _passes_through(method):
            attachment = self._attachment(params)
            del params["sessionId"]
            self._await(
                attachment, request, attachment.session.request(request.origin, method, params)
            )
        else:
            failure = wire.failure(wire.METHOD_NOT_FOUND, f"There is no method '{method[:80]}'.")
            self._client.respond(request, failure)

    # Before a session

    def _initialize(self, request: Request, method: str, params: Json) -> None:
        client = self._client
        client.capabilities = wire.mapping(params, "clientCapabilities")
        name = wire.string(params, "clientInfo", "title") or wire.string(
            params, "clientInfo", "name"
        )
        client.label = f"in {one_line(name, 40)}" if name.strip() else client.label
        self._initialized = True

        def greet(request: Request, outcome: Json) -> None:
            # An editor does not start its agent twice. So this never fails: an agent that is
            # missing is reported for each new session, and works as soon as it is mended.
            client.remember_self()
            client.respond(request, {"result": greeting(outcome.get("result"))})

        if self._target.session:
            return greet(
                request, {"result": self._sessions.get(self._target.session).profile.handshake}
            )
        try:
            return self._ask_spare(request, method, {}, greet)
        except Problem:
            return greet(request, {})

    def _authenticate(self, request: Request, method: str, params: Json) -> None:
        def finish(request: Request, outcome: Json) -> None:
            if "result" in outcome:
                self._client.auth_method = wire.string(params, "methodId")
                self._client.remember_self()
            self._client.respond(request, outcome)

        self._ask_spare(request, method, params, finish)

    def _ask_spare(
        self, request: Request, method: str, params: Json, then: Callable[[Request, Json], None]
    ) -> None:
        if self._spare is None or self._spare.deleted:
            self._spare = self._sessions.draft(*self._likely_agent(), self._client.capabilities)
        attachment = self._attach(self._spare, 0, known=False)
        self._await(attachment, request, self._spare.request(request.origin, method, params), then)

    def _likely_agent(self) -> tuple[str, str | None]:
        """The folder and agent that the client will probably ask for."""
        target, services = self._target, self._services
        if target.session:
            session = self._sessions.get(target.session)
            return session.folder, session.agent
        if target.folder:
            return target.folder, target.agent
        for project in services.projects.all():
            if not target.agent or services.agents.find(project, target.agent):
                return project.folder, target.agent
        return str(services.home.sessions), target.agent

    # Sessions

    def _new(self, request: Request, method: str, params: Json) -> None:
        if self._target.session:
            session = self._sessions.get(self._target.session)
            return self._announce(request, session, session.profile.settings())
        folder, agent = _text(params, "cwd"), self._target.agent
        session = self._sessions.opened_by(request.origin) or self._take_spare(folder, agent)
        attachment = self._attach(session, 0, known=False)

        def opened(request: Request, outcome: Json) -> None:
            if "error" in outcome:
                self._keep_as_spare(session)  # a sign-in may follow
                self._client.respond(request, outcome)
            else:
                self._keep_servers(session, params)
                self._announce(request, session, outcome["result"])

        try:
            admitted = self._sessions.open(
                session, request.origin, params, self._client.auth_method
            )
        except Problem:
            self._keep_as_spare(session)
            raise
        return self._await(attachment, request, admitted, opened)

    def _take_spare(self, folder: str, agent: str | None) -> Session:
        if (spare := self._spare) and self._sessions.suits(spare, folder, agent):
            self._spare = None
            return spare
        draft = self._sessions.draft(folder, agent, self._client.capabilities)
        self._keep_as_spare(None)
        return draft

    def _keep_as_spare(self, session: Session | None) -> None:
        old, self._spare = self._spare, session
        if old and old is not session and not old.state.busy:
            self._sessions.discard(old)

    def _announce(self, request: Request, session: Session, result: Json) -> None:
        result = self._client.with_known_options(result | {"sessionId": session.id})
        self._client.respond(request, {"result": result})
        self._attach(session, 0).replay(0)

    def _load(self, request: Request, method: str, params: Json) -> None:
        attachment = self._attachment(params)
        session = attachment.session
        if params.get("mcpServers") and not self._target.session:
            session.bring_servers(wire.objects(params, "mcpServers"))
            self._keep_servers(session, params)
        if attachment.load_number == request.origin.number:
            attachment.load = request  # sent again, part of the way through its replay
        elif attachment.load:
            raise Invalid("This session is being loaded already. Wait for that answer.")
        elif method == "session/load":
            attachment.replay(0, request)
        else:
            attachment.replay(attachment.cursor, request)
            attachment.owes_commands = True

    def _keep_servers(self, session: Session, params: Json) -> None:
        if servers := wire.objects(params, "mcpServers"):
            self._client.memo(f"servers {session.id}", servers)

    def _list(self, request: Request, method: str, params: Json) -> None:
        catalogue, folder = self._sessions.catalogue, wire.string(params, "cwd")
        if self._target.session:
            found = [catalogue.get(self._target.session)]
        else:
            found = catalogue.find(
                folder=os.path.realpath(folder) if folder else None,
                agent=self._target.agent,
                before=wire.string(params, "cursor") or None,
                limit=_LIST_PAGE,
            )
        listed = [
            {
                "sessionId": each.id,
                "cwd": folder or each.folder,
                "title": each.title or None,
                "updatedAt": each.changed_at.isoformat().replace("+00:00", "Z"),
            }
            for each in found
        ]
        more = {"nextCursor": found[-1].id} if len(found) == _LIST_PAGE else {}
        self._client.respond(request, {"result": {"sessions": listed, **more}})

    def _close(self, request: Request, method: str, params: Json) -> None:
        """Only a detach: editors send this whenever a thread leaves the screen."""
        if attachment := self._attached.get(_text(params, "sessionId")):
            self._detach(attachment, None)
        self._client.respond(request, {"result": {}})

    def _delete(self, request: Request, method: str, params: Json) -> None:
        async def delete(session_id: str) -> None:
            outcome: Json = {"result": {}}
            try:
                await self._sessions.delete(self._session(session_id), self._client.label)
            except NotFound:
                pass
            except Problem as problem:
                outcome = wire.refusal(problem)
            self._client.respond(request, outcome)

        task = asyncio.create_task(delete(_text(params, "sessionId")))
        self._deletions.add(task)
        task.add_done_callback(self._deletions.discard)

    def _prompt(self, request: Request, method: str, params: Json) -> None:
        content = params.get("prompt")
        if not isinstance(content, list) or not all(wire.string(part, "type") for part in content):
            raise Invalid("'prompt' must be a list of content blocks, each with a 'type'.")
        attachment = self._attachment(params)
        admitted = attachment.session.prompt(request.origin, content, wire.mapping(params, "_meta"))
        self._await(attachment, request, admitted)

    def _notified(self, origin: Origin, method: str, params: Json) -> None:
        if method == "$/cancel_request":
            for key, waiter in list(self._client.waiting.items()):
                if waiter.request.id == params.get("requestId"):
                    self._attached[waiter.session].session.cancel_request(origin, key)
            return
        for parent in self._attached.values():
            if wire.string(params, "sessionId") in parent.children:
                parent.session.notify(origin, method, params)
                return
        if method == "session/cancel":
            self._attachment(params).session.cancel(origin)
        elif _passes_through(method):
            session = self._attachment(params).session
            del params["sessionId"]
            session.notify(origin, method, params)

    def _answered(self, response: Json) -> None:
        session_id, _, number = str(response["id"]).partition(":")
        if (attachment := self._attached.get(session_id)) and number.isdecimal():
            attachment.asked.discard(int(number))
            attachment.remember()
            result = response.get("result")
            attachment.session.answer_from_client(int(number), result, self._client.label)

    # Attachments

    def _session(self, session_id: str) -> Session:
        session = self._sessions.get(session_id)
        if self._target.session not in (None, session.id):
            raise NotFound(f"This URL serves only the session {self._target.session}. Use /acp.")
        return session

    def _attachment(self, params: Json) -> Attachment:
        """Naming a session attaches to it, from now on."""
        session_id = _text(params, "sessionId")
        attachment = self._attached.get(session_id)
        if attachment is None or not attachment.known:
            session = self._session(session_id)
            attachment = self._attach(session, session.log.head)
        attachment.release()
        return attachment

    def _attach(self, session: Session, cursor: int, *, known: bool = True) -> Attachment:
        if session.id not in self._attached:
            self._attached[session.id] = Attachment(self._client, session, cursor, known=known)
        return self._attached[session.id]

    def _detach(self, attachment: Attachment, outcome: Json | None) -> None:
        """The client's open requests are answered; the work that they started goes on."""
        client, session = self._client, attachment.session
        closed = outcome or wire.failure(wire.REQUEST_CANCELLED, "The session was closed.")
        prompts = {each.key for each in (*session.state.queue, session.state.turn) if each}
        for key, waiter in list(client.waiting.items()):
            if waiter.session == session.id:
                del client.waiting[key]
                waiter.then(waiter.request, CANCELLED if key in prompts else closed)
        if attachment.load:
            client.respond(attachment.load, closed)
        attachment.close()
        del self._attached[session.id]

    def _await(
        self,
        attachment: Attachment,
        request: Request,
        admitted: bool,
        then: Callable[[Request, Json], None] | None = None,
    ) -> None:
        session, key = attachment.session, request.origin.key
        if not admitted:  # it was taken before the connection broke
            first = session.log.last(key, EventKind.PROMPT) or session.log.last(
                key, EventKind.END, EventKind.REPLY
            )
            if first is None and not session.state.holds(key):
                raise Problem("This request was refused while the daemon restarted. Send it again.")
            if first and not attachment.restored:
                attachment.cursor = min(attachment.cursor, first.seq - 1)
        self._client.waiting[key] = Waiter(request, session.id, then or self._client.respond)


def _malformed(message: Any) -> str | None:
    if not isinstance(message, dict):
        return "A message must be one JSON object; ACP has no batches."
    if isinstance(message.get("id"), bool | float | list | dict):
        return "An id must be a string or a whole number."
    if "method" in message:
        return None if isinstance(message["method"], str) else "'method' must be a string."
    is_response = "id" in message and ("result" in message or "error" in message)
    return None if is_response else "A message needs a 'method', or an id with a result or error."


def _passes_through(method: str) -> bool:
    """Modes, options and extensions. A fork would open a session that no keeper holds."""
    return method.startswith(("session/set_", "_")) and not method.startswith("_portside/")


def _text(params: Json, name: str) -> str:
    if not (value := wire.string(params, name)):
        raise Invalid(f"The parameter '{name}' is required, as a string.")
    return value
