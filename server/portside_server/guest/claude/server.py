"""Portside's own tools, as an MCP server that Claude reaches through `mcp_message`."""

import asyncio

from ..peer import Json, RpcError
from .channel import Channel
from .launch import OWN_SERVER

_REVISION = "2025-06-18"


class OwnServer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.names: set[str] = set()  # as Claude knows them
        self._running: dict[object, asyncio.Task[Json]] = {}

    async def mcp_message(self, request: Json) -> Json:
        message = request["message"]
        method, params = message.get("method"), message.get("params") or {}
        outcome: Json = {"result": {}}
        if method == "notifications/cancelled":
            if abandoned := self._running.get(params.get("requestId")):
                abandoned.cancel()
        elif "id" in message:
            work = self._running[message["id"]] = asyncio.create_task(self._serve(method, params))
            try:
                await asyncio.wait([work])
                if work.cancelled():
                    raise RpcError("The call was cancelled.", -32800)
                outcome = {"result": work.result()}
            except RpcError as error:
                outcome = {"error": {"code": error.code, "message": str(error)}}
            finally:
                work.cancel()
                self._running.pop(message["id"], None)
        return {"mcp_response": {"jsonrpc": "2.0", "id": message.get("id"), **outcome}}

    async def _serve(self, method: str, params: Json) -> Json:
        if method == "initialize":
            about = {"name": OWN_SERVER, "version": "1"}
            return {
                "protocolVersion": _REVISION,
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
        if method == "ping":
            return {}
        if method == "tools/list":
            tools = (await self._channel.ask("_portside/tools/list"))["tools"]
            self.names.update(f"mcp__{OWN_SERVER}__{tool['name']}" for tool in tools)
            # Otherwise Claude leaves them out until the model searches for them.
            eager = {"anthropic/alwaysLoad": True}
            return {"tools": [tool | {"_meta": tool.get("_meta", {}) | eager} for tool in tools]}
        if method == "tools/call":
            call = {"name": params["name"], "arguments": params.get("arguments") or {}}
            return await self._channel.ask("_portside/tools/call", **call)
        raise RpcError(f"Portside's tools have no method {method}.", -32601)
