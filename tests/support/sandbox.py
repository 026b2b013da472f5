"""A daemon whose agents are sandboxed, run by this user or by an ordinary one."""

import json
import shutil

from .waiting import until


def sandboxed(home):
    """Starts it, with the project `demo` and a shell that needs no approval."""
    home.configure(sandbox="auto")
    home.start().add_project("demo")
    home.api("POST", "/projects/demo/agents", {"name": "shell", "permissions": "bypass"})
    return home


def set_agent(daemon, name="shell", **settings):
    return daemon.api("PATCH", f"/projects/demo/agents/{name}", settings)


def sh(daemon, script, session=None):
    """Runs a script through the shell harness, and returns what it printed."""
    session = session or daemon.session(agent="shell")
    daemon.prompt(session, f"{{ {script}\n}} 2>&1; echo")
    daemon.until_state(session, "idle")
    blocks = daemon.api("GET", f"/sessions/{session}/transcript")
    said = [block["text"] for block in blocks if block["kind"] == "agent"][-1]
    return "\n".join(line for line in said.splitlines() if not line.startswith("``````")).strip()


def without_bubblewrap(home):
    (home.bin / "bwrap").unlink()


def with_bubblewrap(home):
    (home.bin / "bwrap").symlink_to(shutil.which("bwrap"))


def notice(daemon, words):
    found = until(lambda: daemon.api("GET", "/inbox", view="notices", q=json.dumps(words)), words)
    return found[0]
