"""Keeping secret values out of what is shown and stored."""

from collections.abc import Iterable
from typing import Any

MASK = "[secret]"
# A shorter value is a placeholder, such as a local server's "none", and also an ordinary word.
_SHORTEST = 8


class Mask:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = sorted({v for v in values if len(v) >= _SHORTEST}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def everywhere(self, value: Any) -> Any:
        if not self._values:
            return value
        if isinstance(value, dict):
            return {self.text(name): self.everywhere(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.everywhere(each) for each in value]
        return self.text(value) if isinstance(value, str) else value

    def split(self, text: str) -> tuple[str, str]:
        """Of a stream's text: what can go out, and the end that may be the start of a value."""
        text = self.text(text)
        cut = len(text)
        for value in self._values:
            at = text.find(value[0], max(0, len(text) - len(value)))
            while at >= 0 and not value.startswith(text[at:]):
                at = text.find(value[0], at + 1)
            cut = min(cut, at) if at >= 0 else cut
        return text[:cut], text[cut:]
