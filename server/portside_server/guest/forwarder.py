"""Turns the sandbox's proxy port into the filter's unix socket. It decides nothing.

Only a request for a loopback port that something inside the sandbox listens on goes there directly,
so that an agent can reach the server that it has just started.
"""

import contextlib
import os
import re
import socket
import threading
import time
from typing import NoReturn

_DAEMON_PATIENCE = 60.0  # it may be restarting
_LOCAL = re.compile(
    rb"(\w+) (?:http://)?(?:localhost|127\.0\.0\.1|\[::1\]):(\d{1,5})(/\S*)? (HTTP/1\.[01])\r\n"
)
_AWAY = b"Portside's daemon is not running, so there is no network. Try again later.\n"


def serve(listening: int, filter_socket: str) -> NoReturn:
    listener = socket.socket(fileno=listening)
    while True:
        try:
            client = listener.accept()[0]
            threading.Thread(target=_carry, args=(client, filter_socket), daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            time.sleep(0.1)


def _carry(client: socket.socket, filter_socket: str) -> None:
    with client, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start = client.recv(65536)
        other = start and (_inside(client, start) or _filter(client, start, filter_socket))
        if other:
            with other:
                back = threading.Thread(target=_copy, args=(other, client), daemon=True)
                back.start()
                _copy(client, other)
                back.join()


def _inside(client: socket.socket, start: bytes) -> socket.socket | None:
    if not (request := _LOCAL.match(start)) or int(request[2]) == client.getsockname()[1]:
        return None
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError, OverflowError):
            server = socket.socket(family)
            server.connect((address, int(request[2])))
            break
    else:
        return None
    while b"\r\n\r\n" not in start and len(start) < 65536 and (more := client.recv(65536)):
        start += more
    headers, _, body = start[request.end() - 2 :].partition(b"\r\n\r\n")
    if request[1] == b"CONNECT":
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        server.sendall(body)
        return server
    if b"\r\nupgrade:" not in headers.lower():
        # The client's next request on this connection could be for any host.
        headers = re.sub(rb"(?i)\r\n(proxy-)?connection:[^\r]*", b"", headers)
        headers += b"\r\nConnection: close"
    line = b" ".join((request[1], request[3] or b"/", request[4]))
    server.sendall(line + headers + b"\r\n\r\n" + body)
    return server


def _filter(client: socket.socket, start: bytes, path: str) -> socket.socket | None:
    deadline = time.monotonic() + _DAEMON_PATIENCE
    while time.monotonic() < deadline:
        daemon = socket.socket(socket.AF_UNIX)
        if daemon.connect_ex(path) == 0:
            daemon.sendall(start)
            return daemon
        daemon.close()
        time.sleep(0.1)
    client.sendall(b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n" + _AWAY)
    return None


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := os.read(source.fileno(), 120_000):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
