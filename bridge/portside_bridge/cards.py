"""What a request asks, in the terminal."""

from typing import Any

from .terminal import style, visible

Json = dict[str, Any]
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def entries(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tool_call(call: Json) -> str:
    """Its command, or its diffs, or else its input."""
    import difflib
    import json

    given = call.get("rawInput")
    command = mapping(given).get("command")
    if isinstance(command, str) and call.get("kind") in (None, "execute"):
        rest = (
            item for item in mapping(given).items() if item[0] not in ("command", "description")
        )
        more = "".join(f"\n  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in rest)
        return "$ " + visible(command + more)
    lines = []
    for diff in entries(call.get("content")):
        if diff.get("type") == "diff":
            old, new = (_lines(diff.get(side)) for side in ("oldText", "newText"))
            name = str(diff.get("path"))
            for line in map(visible, difflib.unified_diff(old, new, name, name, lineterm="")):
                lines.append(style(line, _COLOURS[line[0]]) if line[0] in _COLOURS else line)
    if not lines and given:
        lines.append(visible(json.dumps(given, indent=2, ensure_ascii=False)))
    return "\n".join(lines)


def _lines(text: object) -> list[str]:
    return str(text).removesuffix("\n").split("\n") if text else []


def form(schema: Json) -> str:
    lines = []
    for name, field in mapping(schema.get("properties")).items():
        if isinstance(field, dict):
            options = field["items"] if isinstance(field.get("items"), dict) else field
            titled = entries(options.get("oneOf") or options.get("anyOf"))
            choices = options.get("enum")
            if not isinstance(choices, list):
                choices = [option.get("title") or option.get("const") for option in titled]
            kind = " | ".join(map(str, choices)) or field.get("type", "string")
            about = field.get("description") or field.get("title")
            lines.append(f"{name} ({kind})" + (f": {about}" if about else ""))
    return visible("\n".join(lines))
