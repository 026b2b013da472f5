"""Hides secret values in a stream, also where a value lies across two reads."""

MASK = b"[secret]"


class Masker:
    def __init__(self, values: list[bytes]) -> None:
        self._values = sorted(set(values), key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Holds back an ending that could be the start of a value. Empty `data` ends the stream."""
        if not self._values:
            return data
        text, self._held = self._held + data, b""
        for value in self._values:
            text = text.replace(value, MASK)
        if data:
            start = min(start_of_part(text, value) for value in self._values)
            text, self._held = text[:start], text[start:]
        return text


def start_of_part(text: bytes, value: bytes) -> int:
    """Where the text ends in the beginning of the value, or else its length."""
    at = text.find(value[:1], max(len(text) - len(value) + 1, 0))
    while at >= 0 and not value.startswith(text[at:]):
        at = text.find(value[:1], at + 1)
    return len(text) if at < 0 else at
