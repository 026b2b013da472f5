"""The same editor, as a standard client straight on a WebSocket."""

import json
from contextlib import contextmanager

from websockets.sync.client import connect

from .editor import Editor
from .waiting import PATIENCE


class SocketEditor(Editor):
    def __init__(self, socket, folder):
        self.socket, self.folder = socket, folder
        self.seen, self._taken = [], set()

    def close(self):
        self.socket.close()

    def write(self, data):
        self.socket.send(data.decode().removesuffix("\n"))

    def receive(self):
        self.seen.append(json.loads(self.socket.recv(PATIENCE)))


@contextmanager
def socket_editor(daemon, url=None, *, initialize=True, **capabilities):
    url = url or f"ws://127.0.0.1:{daemon.port}/acp?agent=coder"
    headers = {"Authorization": f"Bearer {daemon.token}"}
    options = {"proxy": None, "max_size": None, "max_queue": None}
    with connect(url, additional_headers=headers, **options) as socket:
        editor = SocketEditor(socket, daemon.folder)
        if initialize:
            editor.greeting = editor.call(
                "initialize", protocolVersion=1, clientCapabilities=capabilities
            )
        yield editor
