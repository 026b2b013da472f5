"""A hundred sessions at once, and one of a million updates beside a quiet one.

The clients speak the bridge's protocol on raw sockets and parse no JSON, so that the machine's
time goes to the daemon.
"""

import json
import os
import re
import selectors
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from websockets.frames import Frame, Opcode

from tests.support import streamer

from . import Figure, busy_seconds, milliseconds, resident_megabytes, scratch_daemon

AGENT = [sys.executable, "-I", "-S", streamer.__file__]
SESSIONS, CLIENTS, RATE, SECONDS = 100, 3, 50, 10
SHORT, LONG = 100_000, 1_000_000
STALL_GOAL = 100
STAMP = re.compile(rb"@(\d+);")


def _request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


def _prompt(*step):
    return [{"type": "text", "text": json.dumps(step)}]


class Client:
    def __init__(self, daemon, session):
        self.session, self.folder, self.number = session, str(daemon.folder), 0
        self.socket = socket.create_connection(("127.0.0.1", daemon.port), timeout=300)
        self.socket.sendall(
            f"GET /v1/sessions/{session}/acp HTTP/1.1\r\nHost: 127.0.0.1:{daemon.port}\r\n"
            f"Authorization: Bearer {daemon.token}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Protocol: portside.v1\r\n\r\n".encode()
        )
        assert b" 101 " in self.socket.recv(4096)
        self._send(b'{"ready":true}')
        self.call("initialize", protocolVersion=1, clientCapabilities={})

    def close(self):
        self.socket.close()

    def _send(self, data, opcode=Opcode.BINARY):
        self.socket.sendall(Frame(opcode, data).serialize(mask=True))

    def call(self, method, **params):
        """Returns how many bytes came before the result."""
        self.number += 1
        self._send(b"%d %s" % (self.number, _request(self.number, method, **params)))
        tail, size = b"", 0
        while b'"id":%d,"result"' % self.number not in tail:
            data = self.socket.recv(2**16)
            assert data and b'"error"' not in data, data
            tail, size = tail[-40:] + data, size + len(data)
        return size

    def load(self):
        return self.call("session/load", sessionId=self.session, cwd=self.folder, mcpServers=[])

    def turn(self, *step):
        return self.call("session/prompt", sessionId=self.session, prompt=_prompt(*step))


def _schedule():
    """The agents' steps, with their chunks spread evenly in time."""
    start = time.monotonic() + 3
    return [
        ("paced", RATE * SECONDS, 1 / RATE, start + n / SESSIONS / RATE) for n in range(SESSIONS)
    ]


def _delays(descriptors):
    """Milliseconds from each chunk's writing to its arrival, in rising order."""
    delays, rests = [], dict.fromkeys(descriptors, b"")
    with selectors.DefaultSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        while len(delays) < len(descriptors) * RATE * SECONDS:
            ready = selector.select(30)
            assert ready, "chunks were lost"
            for key, _ in ready:
                data = rests[key.fd] + os.read(key.fd, 2**16)
                now = time.monotonic_ns()
                delays += [(now - int(stamp)) / 1e6 for stamp in STAMP.findall(data)]
                rests[key.fd] = data[data.rfind(b"\n") + 1 :]
            time.sleep(0.001)  # one wake-up for many sockets
    return sorted(delays)


def _delivery(name, delays, goal=None):
    yield Figure(f"{name}, delivery p50", delays[len(delays) // 2])
    yield Figure(f"{name}, delivery p99", delays[len(delays) * 99 // 100], goal=goal)


def _on_bare_pipes():
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "env": {}}
        agents = [stack.enter_context(subprocess.Popen(AGENT, **pipes)) for _ in range(SESSIONS)]
        for agent in agents:
            agent.stdin.write(_request(0, "initialize") + b"\n")
            agent.stdout.readline()
        for agent, step in zip(agents, _schedule(), strict=True):
            agent.stdin.write(_request(1, "session/prompt", prompt=_prompt(*step)) + b"\n")
        delays = _delays([agent.stdout.fileno() for agent in agents])
        for agent in agents:
            agent.communicate()
    yield from _delivery(f"{SESSIONS} agents on bare pipes", delays)


def _keepers(daemon):
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if b"guest.keeper" in (words := entry.read_bytes()) and bytes(daemon.home) in words:
                yield int(entry.parent.name)
        except OSError:
            continue


def many(daemon):
    name, pid = f"{SESSIONS} sessions, {CLIENTS} clients each", daemon.process.pid
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(lambda _: daemon.session(agent="streamer"), range(SESSIONS)))
    clients = [daemon.keep(Client(daemon, session)) for session in sessions * CLIENTS]
    for client in clients:
        client.load()
    for session, step in zip(sessions, _schedule(), strict=True):
        daemon.prompt(session, json.dumps(step))
    keepers = list(_keepers(daemon))
    spenders = {"daemon's": [pid], "keepers'": keepers, "clients'": [os.getpid()]}
    before = {who: sum(map(busy_seconds, pids)) for who, pids in spenders.items()}
    delays = _delays([client.socket.fileno() for client in clients])
    yield from _delivery(name, delays, goal=50)
    for who, pids in spenders.items():
        spent = (sum(map(busy_seconds, pids)) - before[who]) / (SESSIONS * RATE * SECONDS)
        yield Figure(f"{name}, {who} CPU per chunk", spent * 1e6, "µs")
    yield Figure(f"{name}, daemon's memory", resident_megabytes(pid), "MB", 200)
    yield Figure("The largest keeper", max(map(resident_megabytes, keepers)), "MB", 12)


class Bystander:
    """Runs turns in a session of its own. The slowest shows the event loop's longest stall."""

    def __init__(self, daemon):
        self._daemon, self._pid = daemon, daemon.process.pid

    def watch(self, work):
        """Sets the time that `work` took, the slowest turn, and the daemon's growth meanwhile."""
        # A new client each time: it answers no pings, so the daemon drops it after two minutes.
        client = self._daemon.keep(Client(self._daemon, self._daemon.session(agent="streamer")))
        client.load()
        done, turns, sizes = threading.Event(), [], [resident_megabytes(self._pid)]

        def take_turns():
            while not turns or not done.wait(0.005):
                turns.append(milliseconds(lambda: client.turn("flood", 1)))
                sizes.append(resident_megabytes(self._pid))

        with ThreadPoolExecutor(1) as pool:
            taking = pool.submit(take_turns)
            try:
                self.took = milliseconds(work)
            finally:
                done.set()
            taking.result()
        self.slowest, self.growth = max(turns), max(sizes) - sizes[0]

    def stall(self, name, work):
        self.watch(work)
        return Figure(f"Another session's slowest turn, {name}", self.slowest, goal=STALL_GOAL)


def _fill(daemon, session, count):
    daemon.prompt(session, json.dumps(["flood", count]))
    while daemon.state(session) != "idle":
        time.sleep(0.2)
    daemon.api("GET", f"/sessions/{session}/transcript", limit=1)


def _replay(daemon, session, count):
    with closing(Client(daemon, session)) as client:
        assert client.load() > count * len(streamer.UPDATE)


def _pipe_flood(count):
    request = _request(1, "session/prompt", prompt=_prompt("flood", count))
    with subprocess.Popen(AGENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}) as agent:
        agent.stdin.write(request)
        agent.stdin.close()
        while agent.stdout.read1(2**16):
            pass


def _megabytes_on_disk(daemon):
    return sum(path.stat().st_size for path in daemon.home.glob("portside.db*")) / 1e6


def huge(daemon):
    other = Bystander(daemon)
    short, long = (daemon.session(agent="streamer") for _ in range(2))
    _fill(daemon, short, SHORT)
    without = _megabytes_on_disk(daemon)
    yield other.stall("storing and folding", lambda: _fill(daemon, long, LONG))
    yield Figure(f"{LONG:,} updates, stored and folded", other.took)
    yield Figure(f"{LONG:,} updates, on a bare pipe", milliseconds(lambda: _pipe_flood(LONG)))

    other.watch(lambda: _replay(daemon, short, SHORT))
    yield Figure(f"{SHORT:,} updates, replayed", base := other.took)
    yield other.stall("replaying", lambda: _replay(daemon, long, LONG))
    yield Figure(f"{LONG:,} updates, replayed", other.took)
    yield Figure("The long replay's time over the short one's", other.took / base, "x", 12)
    yield Figure("Daemon's growth during the long replay", other.growth, "MB", 5)

    export = f"/sessions/{long}/export"
    yield other.stall("exporting", lambda: daemon.request("GET", export).raise_for_status())
    yield other.stall("searching", lambda: daemon.api("GET", "/sessions", q="w"))

    browser = {"Authorization": f"Bearer {daemon.token}"}
    page = f"/sessions/{long}"
    yield other.stall("its page", lambda: daemon.http.get(page, headers=browser).raise_for_status())

    junk = daemon.folder / "jambu.yaml"
    junk.write_text("".join(f"key{n}: {'junk ' * 19}\n" for n in range(2400)))
    check = ("GET", "/gpu/config")
    yield other.stall("a junk jambu.yaml", lambda: daemon.refused(400, *check, project="demo"))

    yield other.stall("deleting", lambda: daemon.api("DELETE", f"/sessions/{long}"))
    yield Figure(f"{LONG:,} updates, deleted", other.took)
    yield Figure("Disk space that they left taken", _megabytes_on_disk(daemon) - without, "MB", 5)


def run(parts=(many, huge)):
    if many in parts:
        yield from _on_bare_pipes()
    for part in parts:
        with scratch_daemon() as daemon:
            daemon.add_agent("streamer", command=AGENT)
            yield from part(daemon)
