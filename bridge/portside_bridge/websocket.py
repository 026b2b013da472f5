"""A blocking WebSocket to the daemon, for one thread to read while another writes."""

import contextlib
import socket
import threading
from collections import deque

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.http11 import Response
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from . import endpoint
from .failure import refusal

_READ_SIZE = 256 * 1024


class WebSocket:
    def __init__(self, place: endpoint.Endpoint, path: str, subprotocol: str | None = None) -> None:
        self._protocol = ClientProtocol(
            parse_uri(f"{'wss' if place.secure else 'ws'}://{place.authority}{path}"),
            subprotocols=[Subprotocol(subprotocol)] if subprotocol else None,
            max_size=None,
        )
        self._parsing, self._sending = threading.Lock(), threading.Lock()
        self._events: deque[object] = deque()
        request = self._protocol.connect()
        request.headers["Authorization"] = f"Bearer {endpoint.token()}"
        self._protocol.send_request(request)
        try:
            self._socket = socket.create_connection((place.host, place.port), timeout=30)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if place.secure:
                import ssl

                tls = ssl.create_default_context()
                self._socket = tls.wrap_socket(self._socket, server_hostname=place.host)
            self._socket.sendall(b"".join(self._protocol.data_to_send()))
            response = self._next_event()
        except OSError as error:
            raise place.unreachable(error) from None
        assert isinstance(response, Response)
        if self._protocol.handshake_exc:
            self.close()
            raise refusal(response.status_code, bytes(response.body))
        self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        """A broken connection is the reader's to notice."""
        with self._sending, contextlib.suppress(OSError):
            with self._parsing:
                if self._protocol.close_rcvd or self._protocol.close_sent:
                    return
                self._protocol.send_binary(data)
                frames = self._protocol.data_to_send()
            self._socket.sendall(b"".join(frames))

    def receive(self) -> bytes:
        """Raises OSError once the connection has ended."""
        parts = []
        while True:
            frame = self._next_event()
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.CLOSE:
                raise ConnectionError("it closed the connection")
            if frame.opcode in DATA_OPCODES:
                parts.append(frame.data)
                if frame.fin:
                    return b"".join(parts)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._sending:
            self._socket.close()

    def _next_event(self) -> object:
        while not self._events:
            data = self._socket.recv(_READ_SIZE)
            if not data:
                raise ConnectionError("it closed the connection")
            with self._parsing:
                self._protocol.receive_data(data)
                self._events += self._protocol.events_received()
                pongs = b"".join(self._protocol.data_to_send())
            # Waiting here for a blocked writer could leave both ends waiting for the other.
            if pongs and self._sending.acquire(timeout=1):
                try:
                    self._socket.sendall(pongs)
                finally:
                    self._sending.release()
        return self._events.popleft()
