"""The command's HTTP client, against replies that the daemon's own tests do not bring about."""

import contextlib
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside_bridge.api import Api
from portside_bridge.failure import Failure, Unreachable
from tests.server.test_parsers import mutants

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SIZED = b'HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n"abc"'


def answered(reply, body=None):
    def answer():
        with listener.accept()[0] as peer, contextlib.suppress(OSError):
            peer.recv(4096)
            peer.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PORTSIDE_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        patch.setenv("PORTSIDE_TOKEN", "made-up")
        threading.Thread(target=answer).start()
        return b"".join(Api().stream("POST" if body else "GET", "/inbox", body))


@given(st.lists(st.binary(min_size=1), max_size=5), st.sampled_from([1, 70_000]))
def test_a_body_arrives_whole_however_it_is_framed(pieces, times):
    pieces = [*pieces, b"x" * times]
    whole = b"".join(pieces)
    chunks = b"".join(b"%X;a=b\r\n%b\r\n" % (len(each), each) for each in pieces)
    assert answered(CHUNKED + chunks + b"0\r\n\r\n") == whole
    assert (
        answered(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(whole), whole)) == whole
    )
    assert answered(b"HTTP/1.0 200 OK\r\n\r\n" + whole) == whole


@pytest.mark.parametrize("reply", [SIZED, CHUNKED + b"3\r\nabc\r\n0\r\n"])
def test_a_reply_that_is_cut_short_is_never_taken_for_whole(reply):
    for size in range(len(reply)):
        with pytest.raises(Unreachable):
            answered(reply[:size])


def test_a_refusal_that_comes_before_a_long_body_is_read_still_counts():
    refusal = b'HTTP/1.1 413 No\r\nContent-Length: 22\r\n\r\n{"detail":"Too large"}'
    with pytest.raises(Failure, match="Too large"):
        answered(refusal, {"text": "x" * 20_000_000})


@given(mutants(SIZED, CHUNKED + b"3\r\nabc\r\n0\r\n\r\n"))
def test_any_bytes_end_in_a_body_or_a_failure(reply):
    with contextlib.suppress(Failure):
        assert len(answered(reply)) < len(reply)
