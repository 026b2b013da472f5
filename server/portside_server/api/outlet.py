"""Sending on a WebSocket with no task and no await.

Through ASGI, a frame wakes a task and passes five layers, which costs more than the send itself.
The handshake, pings, reading and closing stay uvicorn's. Frames are whole and use no extension, so
they may lie between its own.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, cast

from starlette.websockets import WebSocket
from uvicorn import Config
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

_TEXT, _BINARY = b"\x81", b"\x82"  # with the bit that ends a message


def _frame(kind: bytes, data: bytes) -> bytes:
    """RFC 6455, section 5.2."""
    if (size := len(data)) < 126:
        return b"%b%c%b" % (kind, size, data)
    if size < 2**16:
        return b"%b\x7e%b%b" % (kind, size.to_bytes(2), data)
    return b"%b\x7f%b%b" % (kind, size.to_bytes(8), data)


class Outlet:
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.full = self.closed = False
        self.on_drained: Callable[[], None] = lambda: None

    @staticmethod
    def of(socket: WebSocket) -> "Outlet":
        return cast(Outlet, socket.state.outlet)

    def send_bytes(self, data: bytes) -> None:
        self._write(_frame(_BINARY, data))

    def send_texts(self, texts: Iterable[bytes]) -> None:
        self._write(b"".join([_frame(_TEXT, text) for text in texts]))

    def _write(self, frames: bytes) -> None:
        if frames and not (self.closed or self.transport.is_closing()):
            self.transport.write(frames)


class Protocol(WebSocketsSansIOProtocol):
    """uvicorn's, with an outlet in each socket's state."""

    def __init__(
        self, config: Config, server_state: ServerState, app_state: dict[str, Any], **more: Any
    ) -> None:
        self._outlet = Outlet()
        super().__init__(config, server_state, app_state | {"outlet": self._outlet}, **more)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._outlet.transport = cast(asyncio.Transport, transport)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._drained()  # what waits for room would otherwise never see the end

    def shutdown(self) -> None:
        """uvicorn's raises for a socket that its client has just closed, and ends the daemon."""
        if not self.transport.is_closing():
            super().shutdown()

    async def send(self, message: Any) -> None:
        self._outlet.closed |= message["type"] == "websocket.close"
        await super().send(message)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._outlet.full = True

    def resume_writing(self) -> None:
        super().resume_writing()
        self._drained()

    def _drained(self) -> None:
        self._outlet.full = False
        self._outlet.on_drained()
