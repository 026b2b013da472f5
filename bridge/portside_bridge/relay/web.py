"""HTTP requests with a server's own headers, which go to that server's origin and no other."""

import contextlib
import http.client
import ipaddress
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from ..failure import Failure
from ..stdio import MAX_MESSAGE

_MAX_REDIRECTS = 3


class Refused(Failure):
    def __init__(self, status: int, body: bytes = b"") -> None:
        advice = ". Check its token in the editor's settings" * (status in (401, 403))
        super().__init__(f"answered with HTTP {status}{advice}")
        self.status, self.body = status, body


class Event(NamedTuple):
    kind: bytes
    data: bytes
    id: str


class _Plain(http.client.HTTPConnection):
    def request(self, *arguments: Any, **more: Any) -> None:
        """A server may redirect or refuse, and hang up, before it has read a long body."""
        self.connect()
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            super().request(*arguments, **more)


class _Secure(_Plain, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def http_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Plain, req)

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Secure, req)


class Web:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            parts = urlsplit(url)
            host = parts.hostname if parts.scheme in ("http", "https") else None
        except ValueError:
            host = None
        if not host:
            raise Failure("has no http or https URL. Check it in the editor's settings")
        self.url, self._headers = url, {"User-Agent": "portside"} | headers
        # With no handler for redirects or errors, each reply comes back as it is.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(_Handler())
        if not _is_loopback(host):
            self._opener.add_handler(urllib.request.ProxyHandler())

    def beside(self, reference: str) -> str:
        url = urljoin(self.url, reference)
        if urlsplit(url)[:2] != urlsplit(self.url)[:2]:
            raise Failure("points to another host, which is not sent its headers")
        return url

    def open(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None = None
    ) -> http.client.HTTPResponse:
        headers = self._headers | headers | ({"Content-Type": "application/json"} if body else {})
        for _ in range(_MAX_REDIRECTS):
            try:
                reply: http.client.HTTPResponse = self._opener.open(
                    urllib.request.Request(url, body, headers, method=method)
                )
            except (OSError, http.client.HTTPException, ValueError) as error:
                raise unreachable(error) from None
            if reply.status < 300:
                return reply
            with reply:
                if reply.status not in (307, 308):
                    raise Refused(reply.status, reply.read(64 * 1024))
                url = self.beside(reply.headers.get("Location", ""))
        raise Failure("redirects in a circle")


def unreachable(error: Exception) -> Failure:
    """The error's own words may quote a header."""
    reason = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(reason, OSError):
        return Failure(f"cannot be reached: {reason.strerror or type(reason).__name__}")
    return Failure("cannot be called: its URL, a header or its reply is malformed")


def events(reply: http.client.HTTPResponse) -> Iterator[Event]:
    """Until the stream ends or breaks."""
    kind, data, last = b"message", bytearray(), ""
    try:
        while line := reply.readline(MAX_MESSAGE + 16):
            name, _, value = line.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf").partition(b":")
            if name == b"data" and len(data) <= MAX_MESSAGE:
                data += b" " + value
            elif name == b"event":
                kind = value.strip()
            elif name == b"id":
                last = value.strip().decode("latin-1")
            elif line.isspace():
                yield Event(kind, bytes(data).strip(), last)
                kind, data = b"message", bytearray()
    except (OSError, http.client.HTTPException):
        return


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
