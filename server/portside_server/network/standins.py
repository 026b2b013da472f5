"""Making stand-ins, swapping them in a request, and masking values in a reply. No I/O."""

import base64
import binascii
import json
import re
import secrets
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import quote, quote_plus

from ..guest.masking import start_of_part

# A shorter value is a placeholder such as "ollama", and masking it would garble ordinary words.
SHORTEST = 8

_LEAST_RANDOM = 16
# Clients tell the kind of a key by its prefix. Only known words count after the first, so that
# a passphrase does not give itself away.
_PREFIX = re.compile(
    r"AIza|AKIA|ASIA|eyJ|ya29\.|(?:github|[a-z]{2,5})[-_]"
    r"(?:(?:ant|or|proj|svcacct|admin|pat|live|test|v\d|[a-z]{3,5}\d\d)[-_]){0,2}"
)
_BASIC = re.compile(rb"(basic +)([A-Za-z0-9+/]+=*)", re.IGNORECASE)

Headers = list[tuple[bytes, bytes]]


def prefix(value: str) -> str:
    found = _PREFIX.match(value)
    return found[0] if found and len(value) - found.end() >= _LEAST_RANDOM else ""


def make(value: str, earlier: str | None = None) -> str:
    """Random, but for the value's prefix and length. An earlier one that still fits is kept."""
    start, length = prefix(value), max(len(value.encode()), SHORTEST)
    if earlier and len(earlier) == length and earlier.startswith(start):
        return earlier
    while len(start) < length:
        start += base64.b64encode(secrets.token_bytes(3 * length)).translate(None, b"+/").decode()
    return start[:length]


def appears(stand_in: str, target: bytes, headers: Headers) -> bool:
    sought = stand_in.encode()
    return sought in target or any(sought in text or sought in _basic(text) for _, text in headers)


class Swap:
    """One secret and its stand-in."""

    def __init__(self, stand_in: str, value: str) -> None:
        self._stand_in = stand_in.encode()
        self._value = value.encode()

    def in_target(self, target: bytes) -> bytes:
        path, mark, query = target.partition(b"?")
        return path + mark + query.replace(self._stand_in, quote(self._value, safe="").encode())

    def in_header(self, text: bytes) -> bytes:
        if self._stand_in in (login := _basic(text)):
            return b"Basic " + base64.b64encode(login.replace(self._stand_in, self._value))
        return text.replace(self._stand_in, self._value)

    @cached_property
    def masks(self) -> dict[bytes, bytes]:
        """Each spelling of the value, and what hides it. Both have one length, so sizes hold."""
        if len(self._value) < SHORTEST:
            return {}
        escaped = json.dumps(self._value.decode())[1:-1]
        quoted = [quote(self._value, safe=safe) for safe in ("", "/")]
        quoted.append(quote_plus(self._value))
        quoted += [re.sub(r"%\w\w", lambda found: found[0].lower(), each) for each in quoted]
        html_safe = re.sub(r"[&<>]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
        in_json = (escaped, escaped.replace("/", "\\/"), html_safe)
        spellings = [text.encode() for text in (*in_json, *quoted)]
        masks = dict.fromkeys([self._value, *spellings], self._stand_in)
        for shift in range(3):
            masks[_in_base64(self._value, shift)] = _in_base64(self._stand_in, shift)
        return {text: mask.ljust(len(text), b"x")[: len(text)] for text, mask in masks.items()}


class Masker:
    """Hides values in a stream, also where one lies across two pieces."""

    def __init__(self, swaps: Iterable[Swap]) -> None:
        masks = [each for swap in swaps for each in swap.masks.items()]
        self._masks = sorted(masks, key=lambda each: -len(each[0]))
        self._held = b""

    def __bool__(self) -> bool:
        return bool(self._masks)

    def whole(self, data: bytes) -> bytes:
        for spelling, mask in self._masks:
            data = data.replace(spelling, mask)
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only an ending that could be the start of a value."""
        text = self._held + data
        masked = self.whole(text)
        cut = min((start_of_part(text, each) for each, _ in self._masks), default=len(text))
        # What is held stays unmasked, as it may turn out to be part of a longer value. So the
        # cut must not fall inside a value that is whole already.
        while (earlier := self._start_of_value_across(text, cut)) < cut:
            cut = earlier
        if len(text) - cut > 1 << 20:  # values that overlap without end
            self._held = masked[-(len(self._masks[0][0])) :]
            return masked[: -len(self._held)]
        self._held = text[cut:]
        return masked[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.whole(held)

    def _start_of_value_across(self, text: bytes, cut: int) -> int:
        found = (
            text.find(each, max(cut - len(each) + 1, 0), cut + len(each) - 1)
            for each, _ in self._masks
        )
        return min((at for at in found if at >= 0), default=cut)


def _basic(header: bytes) -> bytes:
    """The user and password of Basic authentication, if that is what the header holds."""
    try:
        return base64.b64decode(found[2] + b"==") if (found := _BASIC.fullmatch(header)) else b""
    except binascii.Error:
        return b""


def _in_base64(data: bytes, shift: int) -> bytes:
    """The characters that `data` alone decides, when `shift` bytes come before it."""
    return base64.b64encode(bytes(shift) + data)[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]
