"""Checks what a caller sent against its shape, and says in plain words what is wrong."""

import re
from typing import Any

import msgspec

from .errors import Invalid, suggest


def convert(value: Any, shape: Any, *, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise _explain(str(error), shape) from None


def _explain(message: str, shape: Any) -> Invalid:
    cause, _, place = message.partition(" - at `$.")
    field = re.split(r"\W", place)[0] or None
    if not field and (unknown := re.search(r"unknown field `(.*)`", cause, re.DOTALL)):
        known = shape.__struct_encode_fields__
        hint = suggest(unknown[1], known) or f" The fields are: {', '.join(known)}."
        return Invalid(f"There is no field '{unknown[1][:80]}'.{hint}")
    if missing := re.search(r"missing required field `(.*)`", cause):
        return Invalid(f"The field '{missing[1]}' is required.", field=missing[1])
    if "matching regex" in cause:
        return Invalid(f"The field '{field}' must not be empty.", field=field)
    if field and "Invalid enum value" in cause:
        cause += f"; use one of: {', '.join(choices(shape, field))}"
    subject = f"The field '{field}'" if field else "The request"
    return Invalid(f"{subject} is not right. {cause.replace('`', '')}.", field=field)


def choices(shape: Any, field: str) -> list[str]:
    """The values that a field may have, or hold in its list, or have as its table's keys."""
    fields = msgspec.inspect.type_info(shape).fields  # type: ignore[attr-defined]
    return [value for each in fields if each.encode_name == field for value in _values(each.type)]


def _values(kind: Any) -> list[str]:
    if isinstance(kind, msgspec.inspect.LiteralType | msgspec.inspect.EnumType):
        own = kind.values if isinstance(kind, msgspec.inspect.LiteralType) else kind.cls
        return [str(value) for value in own if value != ""]
    held = [getattr(kind, name) for name in ("item_type", "key_type") if hasattr(kind, name)]
    return [value for inner in getattr(kind, "types", held) for value in _values(inner)]
