"""Rendered text, kept up to a total size."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")
_ENTRY = 200  # what an entry weighs by itself


class Cache(Generic[Value]):
    """Forgets what was used longest ago. It holds digests of the inputs, which may be large."""

    def __init__(self, most: int, weigh: Callable[[Value], int]) -> None:
        self.weight = 0
        self._most = most
        self._weigh = weigh
        self._kept: OrderedDict[bytes, Value] = OrderedDict()

    def get(self, inputs: tuple[str, ...], make: Callable[[], Value]) -> Value:
        key = b"".join(
            hashlib.sha256(each.encode(errors="surrogatepass")).digest() for each in inputs
        )
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        value = self._kept[key] = make()
        self.weight += _ENTRY + self._weigh(value)
        while self.weight > self._most:
            self.weight -= _ENTRY + self._weigh(self._kept.popitem(last=False)[1])
        return value
