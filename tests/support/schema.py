"""Checks ACP messages against the official schema, method by method: its root accepts junk."""

import json
from functools import cache

from jsonschema import Draft202012Validator

from .peers import MODULES


@cache
def _definitions():
    path = MODULES / "@agentclientprotocol" / "sdk" / "schema" / "v1" / "schema.json"
    return json.loads(path.read_text())["$defs"]


def _name(method, kind):
    names = [
        name
        for name, definition in _definitions().items()
        if definition.get("x-method") == method and name.endswith(kind)
    ]
    assert len(names) == 1, f"ACP has no {kind.lower()} for {method}"
    return names[0]


def check(messages, their_messages):
    """Validates one side of a connection, and returns the names of the definitions used."""
    asked = {m["id"]: m["method"] for m in their_messages if "method" in m and "id" in m}
    used = set()
    for message in messages:
        assert message["jsonrpc"] == "2.0", message
        if "method" in message:
            kind = "Request" if "id" in message else "Notification"
            name, field = _name(message["method"], kind), "params"
        elif "error" in message:
            name, field = "Error", "error"
        else:
            name, field = _name(asked[message["id"]], "Response"), "result"
        assert message.keys() <= {"jsonrpc", "id", "method", field}, message
        validator = Draft202012Validator({"$defs": _definitions(), "$ref": f"#/$defs/{name}"})
        assert validator.is_valid(message[field]), f"This is no {name}: {message}"
        used.add(name)
        if name == "SessionNotification":
            used.add(message["params"]["update"]["sessionUpdate"])
    return used
