"""A harness file for the scripted agent, so that tests can see what is handed over."""

import json

from .daemon import SCRIPTED_AGENT
from .origin import Origin
from .waiting import until

KEY = "sk-made-up-0123456789abcdefghij"
FILE = f"""
title = "Scripted"
command = {json.dumps(SCRIPTED_AGENT)}
protocols = ["responses", "openai-chat"]
credentials = ["SCRIPTED_KEY"]
logins = [".scripted/login"]
sign_in = "Run `scripted login`."
setup_token = ["sh", "-c", "echo Your token is ready."]

[handover.env]
SCRIPTED_KEY = "{{{{ key }}}}{{{{ token }}}}"
SCRIPTED_ACCESS = "{{{{ protocol }}}} {{{{ url }}}} {{{{ model }}}}"
SCRIPTED_HOME = "{{{{ home }}}}"

[handover.files]
"settings.json" = "{{{{ models | tojson }}}}"
"""


def write_harness(daemon, text=FILE, name="scripted"):
    (daemon.home / "harnesses").mkdir(exist_ok=True)
    (daemon.home / "harnesses" / f"{name}.toml").write_text(text)


def add_provider(daemon, name="acme", **fields):
    body = {"endpoints": {"openai-chat": "http://127.0.0.1:9/v1"}, "key": KEY, **fields}
    return daemon.api("POST", "/providers", {"name": name, **body})


def report(daemon, session):
    daemon.until_state(session, "idle")
    return json.loads(until(lambda: daemon.said(session)))


def environment(daemon, agent="scripted"):
    """What a new session's agent prints of its environment. Secret values come out masked."""
    return report(daemon, daemon.session({"report": "environment"}, agent=agent))


def given(daemon, variable, agent="scripted"):
    """The value that an agent really has. It spells it backwards, which no mask catches."""
    return report(daemon, daemon.session({"reverse": variable}, agent=agent))[::-1]


def spent(daemon, secret, agent="scripted"):
    """What a server at one of the secret's hosts gets when the agent sends its model key there."""
    origin = daemon.keep(Origin())
    host = f"127.0.0.1:{origin.port}"
    daemon.api("PUT", f"/secrets/{secret}", {"hosts": [host]})
    daemon.api("PATCH", f"/projects/demo/agents/{agent}", {"allow": [host]})
    spend = {"spend": {"variable": "SCRIPTED_KEY", "url": f"http://{host}/"}}
    report(daemon, daemon.session(spend, agent=agent))
    return origin.seen[0].headers["Authorization"].removeprefix("Bearer ")
