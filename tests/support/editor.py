"""An ACP client that speaks to a child process, as an editor does."""

import contextlib
import json
import queue
import subprocess
import threading
import uuid

from .waiting import PATIENCE


class Editor:
    """Everything that it has been sent stays in `seen`, in order."""

    def __init__(self, argv, environment, folder):
        self.folder = folder
        self.seen = []
        self._lines = queue.SimpleQueue()
        self._taken = set()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(argv, env=environment, cwd=folder, **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n")

    def receive(self):
        try:
            line = self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError(f"nothing more came after {self.seen[-3:]}"[:2000]) from None
        assert line is not None, "the bridge exited"
        self.seen.append(json.loads(line))

    def drain(self):
        """All that has come so far, without waiting."""
        while not self._lines.empty():
            self.receive()
        return self.seen

    def until(self, reached):
        while not (found := reached()):
            self.receive()
        return found

    def take(self, wanted):
        """The first message that fits and was not taken before, past or to come."""
        at = 0
        while True:
            if at == len(self.seen):
                self.receive()
            if at not in self._taken and wanted(self.seen[at]):
                self._taken.add(at)
                return self.seen[at]
            at += 1

    def forget(self):
        self.seen.clear()
        self._taken.clear()

    def begin(self, method, request_id=None, **params):
        request_id = str(uuid.uuid4()) if request_id is None else request_id
        self.send(id=request_id, method=method, params=params)
        return request_id

    def reply(self, request_id):
        return self.take(lambda message: "method" not in message and message["id"] == request_id)

    def call(self, method, **params):
        reply = self.reply(self.begin(method, **params))
        assert "result" in reply, reply
        return reply["result"]

    def refused(self, method, **params):
        return self.reply(self.begin(method, **params))["error"]

    def new(self, **params):
        setup = {"cwd": str(self.folder), "mcpServers": [], **params}
        return self.call("session/new", **setup)["sessionId"]

    def load(self, session, **params):
        setup = {"cwd": str(self.folder), "mcpServers": [], **params}
        return self.call("session/load", sessionId=session, **setup)

    def prompt(self, session, *script, request_id=None):
        """`script` is one text, or steps for the scripted agent."""
        text = script[0] if isinstance(script[0], str) else json.dumps(script, ensure_ascii=False)
        content = [{"type": "text", "text": text}]
        return self.begin("session/prompt", request_id, sessionId=session, prompt=content)

    def ended(self, turn):
        reply = self.reply(turn)
        assert "result" in reply, reply
        return reply["result"]["stopReason"]

    def say(self, session, *script):
        """Runs a turn, and returns what the agent said in it."""
        before = len(self.text(session))
        self.ended(self.prompt(session, *script))
        return self.text(session)[before:]

    def fact(self, session, name):
        """What the scripted agent knows about itself."""
        return json.loads(self.say(session, {"report": name}).rpartition("\n\n")[2])

    def hears(self, session, text):
        self.until(lambda: text in self.text(session))

    def sync(self):
        """Returns once the daemon has dealt with all that was sent before."""
        self.call("session/list")

    def cancel(self, session):
        self.send(method="session/cancel", params={"sessionId": session})

    def withdrawn(self, request):
        notice = {"method": "$/cancel_request", "params": {"requestId": request["id"]}}
        return self.take(lambda message: notice.items() <= message.items())

    def methods(self):
        return [message["method"] for message in self.seen if "method" in message]

    def asked(self, method="session/request_permission"):
        return self.take(lambda message: message.get("method") == method)

    def choose(self, request, option):
        self.send(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def updates(self, session, kind):
        params = [m["params"] for m in self.seen if m.get("method") == "session/update"]
        updates = [each["update"] for each in params if each["sessionId"] == session]
        return [update for update in updates if update["sessionUpdate"] == kind]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(session, kind))
