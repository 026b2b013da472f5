"""An MCP server on stdio. `facts` tells its pid and its token's length; `confirm` asks the user."""

import json
import os
import sys

FORM = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name):
    if name == "facts":
        return f"pid {os.getpid()}, a token of {len(os.environ.get('TOKEN', ''))} characters"
    question = {"message": "Which colour?", "requestedSchema": FORM}
    send(id="colour", method="elicitation/create", params=question)
    replies = (each for each in map(json.loads, sys.stdin) if each.get("id") == "colour")
    return json.dumps(next(replies))


def result(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
        return {"protocolVersion": "2025-06-18", **about}
    if method == "tools/list":
        names = ("facts", "confirm")
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": call(params["name"])}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], result=result(request["method"], request.get("params")))
