"""One session's way to the daemon."""

from typing import Any

from ..peer import Json, Peer


class Channel:
    def __init__(self, peer: Peer, session: str, folder: str) -> None:
        self._peer = peer
        self.session = session
        self.folder = folder

    def update(self, kind: str, /, **fields: Any) -> None:
        self._peer.update(self.session, kind, **fields)

    def notice(self, title: str, description: str = "", severity: str = "info") -> None:
        more = {"description": description} if description else {}
        self.update("notice", title=title, severity=severity, **more)

    async def ask(self, method: str, /, **params: Any) -> Json:
        return await self._peer.ask(method, {"sessionId": self.session, **params})


def text(words: str) -> Json:
    return {"type": "text", "text": words}
