"""The real Claude Code, from the official SDK's wheel, set up to call a scripted model."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from .waiting import until

BINARY = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude"
KEY = "made-up-key-for-claude-0123456789"
OFFLINE = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
MCP_SERVER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_server.py"))]


class Claude:
    """A running daemon with the project `demo` and its agent `claude`, and one session of it."""

    def __init__(self, home, model, **environment):
        self.home, self.model, self.folder = home, model, home.folder
        self.session = None
        (home.bin / "claude").symlink_to(BINARY)
        (home.root / "tmp").mkdir()
        # With tool search, a script would have to look up most tools before it uses them.
        ours = {"ENABLE_TOOL_SEARCH": "false", "CLAUDE_CODE_TMPDIR": str(home.root / "tmp")}
        home.environment |= OFFLINE | ours | environment
        home.start()
        home.add_project("demo")
        provider = {"name": "scripted", "endpoints": {"anthropic": model.url}, "key": KEY}
        home.api("POST", "/providers", provider)

    def add(self, **settings):
        agent = {"name": "claude", "harness": "claude-code", "sandbox": "none"}
        self.home.api("POST", "/projects/demo/agents", agent | {"provider": "scripted"} | settings)
        return self

    def start(self, **settings):
        self.session = self.add(**settings).home.session(agent="claude")
        return self

    def editor(self, servers=(), **settings):
        editor = self.add(**settings).home.editor("claude")
        self.session = editor.new(mcpServers=list(servers))
        return editor

    def route(self, rest=""):
        return f"/sessions/{self.session}{rest}"

    def api(self, method, rest="", body=None):
        return self.home.api(method, self.route(rest), body)

    def cli(self, verb, *words):
        return self.home.cli("session", verb, self.session, *words)

    def begin(self, prompt, *reply):
        """Sends a prompt, to which the model answers with the blocks of `reply`."""
        if reply:
            self.model.on(prompt, *reply)
        self.home.prompt(self.session, prompt)

    def finish(self):
        """Waits for the turn's end, and returns the last thing that was said or noted."""
        until(lambda: self.home.state(self.session) not in ("working", "needs-you"), "the turn")
        return self.blocks("agent", "note")[-1]["text"]

    def turn(self, prompt, *reply):
        self.begin(prompt, *reply)
        return self.finish()

    def asked(self, prompt, *reply):
        """Begins a turn, and returns the whole request that it leads to."""
        self.begin(prompt, *reply)
        return self.home.api("GET", f"/inbox/{self.home.until_asked()['id']}")

    def blocks(self, *kinds):
        blocks = self.home.api("GET", self.route("/transcript"), limit=1000)
        return [block for block in blocks if block["kind"] in kinds]

    def calls(self):
        return [block["data"] for block in self.blocks("tool")]

    def deny(self, kind, match, pattern):
        rule = {"effect": "deny", "kind": kind, "match": match, "pattern": pattern}
        self.home.api("POST", "/rules", rule | {"project": "demo"})

    def pids(self):
        """Of the adapter and of Claude itself."""
        listing = ["ps", "-A", "-ww", "-o", "ppid=", "-o", "pid=", "-o", "args="]
        lines = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
        (line,) = (each for each in lines if f"{self.home.bin}/claude --" in each)
        return tuple(map(int, line.split()[:2]))


def mcp_server(name, **variables):
    """As an editor names one."""
    env = [{"name": key, "value": value} for key, value in variables.items()]
    return {"name": name, "command": MCP_SERVER[0], "args": MCP_SERVER[1:], "env": env}
