"""The tools by name, their schemas, and their results."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from .. import wire
from ..errors import Invalid, Problem, suggest
from ..inbox import Sender
from ..wire import Json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """Who calls. A call that a restart cut short is made again, with the request that it opened."""

    sender: Sender
    request: str | None = None
    opened: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: type[msgspec.Struct]
    run: Callable[[Context, Any], Awaitable[Json]]
    annotations: Json

    def definition(self) -> Json:
        schema = msgspec.json.schema(self.arguments)["$defs"][self.arguments.__name__]
        return {
            "name": self.name,
            "title": self.title,
            "description": self.description,
            "inputSchema": {key: value for key, value in schema.items() if key != "title"},
            "annotations": self.annotations,
        }


class Tools:
    def __init__(self, tools: list[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def definitions(self) -> list[Json]:
        return [tool.definition() for tool in self._tools.values()]

    async def call(self, context: Context, name: str, arguments: Json) -> Json:
        """A failure is a result too, for the model to read."""
        try:
            if (tool := self._tools.get(name)) is None:
                raise Invalid(f"There is no tool named '{name[:80]}'.{suggest(name, self._tools)}")
            return _result(await tool.run(context, msgspec.convert(arguments, tool.arguments)))
        except (Invalid, msgspec.ValidationError) as error:
            return _failure(str(error), 2, "usage", "Correct the arguments and call again.")
        except Problem as problem:
            return _failure(problem.detail, 1, "refused", "Do as the error says, or go on without.")
        except Exception:
            logger.exception("The tool %s failed", name)
            return _failure(
                "Portside hit a bug.", 1, "unexpected", "Tell the person; do not retry."
            )


def _result(value: Json) -> Json:
    text = wire.dumps(value).decode()
    return {"content": [{"type": "text", "text": text}], "structuredContent": value}


def _failure(error: str, code: int, meaning: str, advice: str) -> Json:
    value = {"error": error, "exit_code": code, "meaning": meaning, "next": advice}
    return _result(value) | {"isError": True}
