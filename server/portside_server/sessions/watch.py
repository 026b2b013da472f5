"""The warning for what a sandboxed agent may have left for the host to run."""

import contextlib
from pathlib import Path

from ..errors import TooMany
from ..inbox import Inbox, Sender
from ..sandbox import plan, protected


def report(inbox: Inbox, sender: Sender, scratch: Path) -> None:
    if not (paths := protected.changes(scratch / plan.PROTECTED_RECORD)):
        return
    summary = (
        "Git, an editor or an agent may run what these hold, outside the sandbox and without "
        f"asking. They appeared or changed while {sender.name} was running. If that was not you, "
        "read them before you use git or open the project:\n\n" + "\n".join(paths)
    )
    with contextlib.suppress(TooMany):
        inbox.tell(sender, f"Check {', '.join(paths)}", summary, status="attention")
