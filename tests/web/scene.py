"""A morning's work in three projects, played by scripted agents, for looking at the pages."""

import json

from tests.support.waiting import until

OLD = '''import time

from .errors import RateLimited


def with_retries(send, attempts=3):
    """Calls `send` until it succeeds."""
    for attempt in range(attempts):
        try:
            return send()
        except RateLimited:
            time.sleep(1)
    raise TimeoutError("gave up")
'''
NEW = '''import random
import time

from .errors import RateLimited


def with_retries(send, attempts=5):
    """Calls `send` until it succeeds."""
    for attempt in range(attempts):
        try:
            return send()
        except RateLimited as error:
            pause = error.retry_after or 2**attempt
            time.sleep(pause + random.random())
    raise TimeoutError("gave up")
'''
FINDING = """`with_retries` waits **one second** each time and ignores the \
`Retry-After` header, so every worker comes back at the same moment.

I'll back off exponentially, add jitter, and respect the header when there is one."""
REPORT = """The build is **38% smaller**. Most of it was one import:

```ts
// before: pulled in every locale
import { format } from "date-fns";
const label = format(order.createdAt, "PP");
```

| Bundle | Before | After |
|---|---|---|
| main.js | 412 kB | 254 kB |
| checkout.js | 96 kB | 61 kB |

1. `date-fns` is replaced by `Intl.DateTimeFormat`.
2. The chart library loads only on the reports page."""


def tool(name, kind, title, status="completed", output=None, **more):
    content = [{"type": "content", "content": {"type": "text", "text": output}}] if output else []
    call = {"toolCallId": name, "kind": kind, "title": title, "status": status, "content": content}
    return {"update": {"sessionUpdate": "tool_call", **call, **more}}


def command(text, name="run"):
    return {"toolCallId": name, "kind": "execute", "title": text, "rawInput": {"command": text}}


def plan(*entries):
    listed = [{"content": text, "status": status, "priority": "medium"} for text, status in entries]
    return {"update": {"sessionUpdate": "plan", "entries": listed}}


def _scripts(code):
    path = str(code / "payments" / "payments" / "retry.py")
    change = {"type": "diff", "path": path, "oldText": OLD, "newText": NEW}
    edit = {"toolCallId": "edit", "kind": "edit", "title": "Edit retry.py", "content": [change]}
    usage = {"used": 48200, "size": 200000, "cost": {"amount": 0.42, "currency": "USD"}}
    database = {
        "type": "string",
        "title": "Existing orders",
        "oneOf": [
            {
                "const": "fill",
                "title": "Backfill in batches",
                "description": "Takes 20 minutes.",
            },
            {
                "const": "null",
                "title": "Leave them empty",
                "description": "Only new ones get it.",
            },
        ],
    }
    form = {
        "properties": {"orders": database, "note": {"type": "string", "title": "Anything else"}}
    }
    return {
        "Fix the flaky webhook retries": [
            {"think": "The test fails only under load, which points at timing and not at logic."},
            plan(
                ("Reproduce the failure", "completed"),
                ("Back off with jitter in with_retries", "in_progress"),
                ("Run the suite 50 times", "pending"),
            ),
            tool("read", "read", "Read payments/retry.py", output=OLD),
            tool("find", "search", "Search for with_retries", output="payments/webhooks.py:41"),
            {"ask": {"call": command("pytest tests/test_webhooks.py -x"), "quiet": True}},
            tool("run", "execute", "pytest tests/test_webhooks.py -x", "failed",
                 "FAILED test_burst_of_events - TimeoutError: gave up\n1 failed, 23 passed in 4s"),
            {"update": {"sessionUpdate": "usage_update", **usage}},
            {"say": FINDING},
            {"ask": {"call": edit, "quiet": True}},
        ],
        "Upgrade to React 19": [
            {"say": "Two packages pin the old version as a peer. I'll upgrade them together."},
            {"ask": {"call": command("npm install react@19 react-dom@19"), "quiet": True}},
        ],
        "Add a currency column to orders": [
            {"say": "The migration is ready. The table has 4.2 million rows."},
            {"elicit": {"message": "What should happen to existing orders?",
                        "requestedSchema": form | {"required": ["orders"]}}},
        ],
        "Shrink the checkout bundle": [{"say": REPORT}],
        "Rewrite the quick start": [{"say": "I'm reading the current guide."}, {"wait": "never"}],
        "Check links in the API reference": [
            {"stderr": "Error: the model's API answered 529 (overloaded)"},
            {"exit": 1},
        ],
    }  # fmt: skip


def play(daemon, sandbox="none"):
    """Returns the sessions by their prompts' first words."""
    scripts = daemon.root / "scripts.json"
    scripts.write_text(json.dumps(_scripts(daemon.folder.parent)))
    mounts = [] if sandbox == "none" else [str(scripts)]
    cast = [
        ("Shrink", "storefront", "builder", "idle"),
        ("Check", "docs", "writer", "failed"),
        ("Rewrite", "docs", "writer", "working"),
        ("Fix", "payments", "coder", "needs-you"),
        ("Upgrade", "storefront", "builder", "needs-you"),
        ("Add", "payments", "coder", "needs-you"),
    ]
    for project, agent in dict.fromkeys((project, agent) for _, project, agent, _ in cast):
        daemon.add_project(project)
        daemon.add_agent(
            agent, "--scripts", str(scripts), project=project, sandbox=sandbox, mounts=mounts
        )
    for effect, pattern in (("allow", "pytest"), ("deny", "git push --force")):
        rule = {"effect": effect, "match": "prefix", "pattern": pattern, "kind": "execute"}
        daemon.api("POST", "/rules", rule | {"project": "payments"})
    for _ in range(3):
        notice = {
            "title": "Nightly tests passed",
            "summary": "1,204 tests in 6 minutes.",
            "status": "ok",
        }
        nightly = daemon.api("POST", "/inbox", notice | {"project": "payments"})
    daemon.api("POST", f"/inbox/{nightly['id']}/read")
    key = "a-made-up-key-for-looking-at"
    daemon.api("POST", "/providers", {"name": "anthropic", "template": "anthropic", "key": key})
    daemon.api("POST", "/providers", {"name": "local", "template": "ollama", "contexts": ["any"]})
    (daemon.home / "providers" / "gateway.toml").write_text('model = ["large"]')
    daemon.api("PUT", "/secrets/github/token", {"value": key, "hosts": ["api.github.com"]})
    prompts = {prompt.split()[0]: prompt for prompt in _scripts(daemon.folder)}
    sessions = {}
    for word, project, agent, state in cast:
        sessions[word] = daemon.session(prompts[word], agent=agent, project=project)
        daemon.until_state(sessions[word], state)
    until(lambda: len(daemon.waiting()) == 3)
    return sessions
