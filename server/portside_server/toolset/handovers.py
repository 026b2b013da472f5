"""An agent gains no permissions by handing work to one with a laxer mode: that needs a yes."""

import hashlib
from typing import get_args

from .. import wire
from ..errors import Forbidden
from ..inbox import Inbox, Kind, State
from ..projects import Agent, Permissions
from ..tools import Context
from . import waiting
from .callers import TOPIC, Callers

_MODES: tuple[Permissions, ...] = get_args(Permissions)  # the strictest first


class Handovers:
    def __init__(self, callers: Callers, inbox: Inbox) -> None:
        self._callers = callers
        self._inbox = inbox
        # Cards whose answer no call has acted on. After a restart, only an open one counts.
        self._unheard: dict[tuple[str, str], str] = {}

    def needs_yes(self, context: Context, agent: Agent) -> bool:
        """A caller that is no session has no mode."""
        session = self._callers.session(context)
        own = self._callers.settings(session).permissions if session else _MODES[-1]
        return _MODES.index(agent.settings.permissions) > _MODES.index(own)

    async def allowed(
        self, context: Context, agent: Agent, folder: str, prompt: str, seconds: float
    ) -> bool:
        """False while it waits for the person. A yes is for this prompt, once."""
        if not self.needs_yes(context, agent):
            return True
        sender, mode = context.sender, agent.settings.permissions
        shown = wire.dumps([agent.name, mode, folder, prompt])
        ref = f"handover {hashlib.sha256(shown).hexdigest()}"
        key = sender.key, ref
        if key not in self._unheard:
            earlier = self._inbox.waiting(sender.key).get(ref)
            self._unheard[key] = earlier or self._ask(context, agent, folder, prompt, ref)
        request = self._unheard[key]
        try:
            item = await waiting.answer(context, self._inbox, request, seconds)
        except BaseException:
            self._unheard.pop(key, None)
            raise
        if item.state is State.OPEN or self._unheard.get(key) != request:
            return False  # or another call was first, and a repeat will join its turn
        del self._unheard[key]
        if not (item.answer and item.answer.action == "allow"):
            said = item.answer.message if item.answer and item.answer.message else ""
            raise Forbidden(f"Handing this to {agent.name} was not allowed. {said}".strip())
        return True

    def _ask(self, context: Context, agent: Agent, folder: str, prompt: str, ref: str) -> str:
        sender, mode = context.sender, agent.settings.permissions
        detail = {
            "toolCall": {"kind": "think", "rawInput": {"prompt": prompt, "folder": folder}},
            "explanation": [
                f"{agent.name} does more without asking you than {sender.name} may. "
                f"It would work in {folder}, on this prompt:"
            ],
            "unshown": True,
        }
        title = f"Hand work to {agent.name}, whose mode is {mode}?"
        return self._inbox.ask(sender, Kind.PERMISSION, title, prompt, detail, topic=TOPIC, ref=ref)
