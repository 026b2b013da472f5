"""The network filter in a real daemon, beside the same work done directly or through socat."""

import socket
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from tests.support.daemon import Daemon, free_port
from tests.support.filter import KEY, start_agent
from tests.support.origin import Issuer, Origin
from tests.support.waiting import PATIENCE, until

from . import Figure, milliseconds, resident_megabytes

_MEGABYTE = bytes(1_000_000)


def _gigabyte(call):
    call.start(Content_Length=1000 * len(_MEGABYTE))
    for _ in range(1000):
        call.wfile.write(_MEGABYTE)


def _first_byte(client, server, url):
    """The server says no more until the first event has been heard."""
    heard, times = threading.Semaphore(0), []

    def events():
        yield b"data: first\n\n"
        heard.acquire(timeout=PATIENCE)

    server.routes["/events"] = lambda call: call.chunks(events())
    for _ in range(200):
        began = time.perf_counter()
        with client.stream("GET", f"{url}/events") as reply:
            for _ in reply.iter_raw():
                times.append((time.perf_counter() - began) * 1000)
                heard.release()
    return median(times)


def _download(url, *options):
    command = ["curl", "-fsS", "-o", "/dev/null", *options, f"{url}/gigabyte"]
    return milliseconds(lambda: subprocess.run(command, env={}, check=True), 3)


def _peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run():
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        issuer = Issuer(root / "issuer")
        tls = issuer.context("127.0.0.1")
        servers = [stack.enter_context(closing(Origin(each))) for each in (None, tls, tls)]
        authorities = [f"127.0.0.1:{server.port}" for server in servers]
        daemon = stack.enter_context(closing(Daemon(root)))
        daemon.environment["SSL_CERT_FILE"] = str(issuer.file)
        daemon.start().add_project("demo")
        daemon.api("PUT", "/secrets/key", {"value": KEY, "hosts": authorities[2:]})
        _, given = start_agent(daemon, allow=authorities, secrets={"KEY": {"secret": "key"}})
        proxy, bundle, stand_in = given["HTTPS_PROXY"], given["SSL_CERT_FILE"], given["KEY"]
        trust = ssl.create_default_context(cafile=bundle)
        urls = [f"http{'s' * bool(s.tls)}://127.0.0.1:{s.port}" for s in servers]
        kinds = ("plain HTTP", "tunnelled TLS", "TLS with a secret")
        for kind, server, url in zip(kinds, servers, urls, strict=True):
            server.routes["/gigabyte"] = _gigabyte
            headers = {"X-Api-Key": stand_in} if server is servers[2] else {}
            times = []
            for through in (None, proxy):
                with httpx.Client(
                    proxy=through, verify=trust, headers=headers, trust_env=False
                ) as client:
                    request = milliseconds(partial(client.get, url), 500)
                    times.append((request, _first_byte(client, server, url)))
            yield Figure(f"Added to a warm request, {kind}", times[1][0] - times[0][0], goal=2)
            yield Figure(
                f"Added to a stream's first byte, {kind}", times[1][1] - times[0][1], goal=2
            )

        pid, port = daemon.process.pid, free_port()
        relay = ["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"TCP:{authorities[1]}"]
        socat = stack.enter_context(subprocess.Popen(relay, stderr=subprocess.DEVNULL))
        stack.callback(socat.terminate)
        until(lambda: _is_listening(port), "socat")
        before = resident_megabytes(pid)
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from here
        theirs = _download(f"https://127.0.0.1:{port}", "--cacert", bundle)
        ours = [_download(url, "--cacert", bundle, "--proxy", proxy) for url in urls]
        yield Figure("1 GB, TLS through socat", theirs)
        yield from (Figure(f"1 GB, {kind}", took) for kind, took in zip(kinds, ours, strict=True))
        yield Figure("A tunnel's time over socat's", ours[1] / theirs, "x", goal=2)
        _download(urls[0], "--proxy", proxy, "--limit-rate", "400M")
        yield Figure(
            "Daemon's growth in those, at its peak", _peak_megabytes(pid) - before, "MB", 20
        )
