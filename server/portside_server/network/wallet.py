"""The secrets of one passage, and which of them belong to a target."""

import asyncio

from ..errors import Problem
from ..secrets import Secrets
from . import hosts, standins
from .hosts import Target
from .policy import Stopped
from .standins import Headers, Swap
from .terms import Terms


class Wallet:
    def __init__(self, secrets: Secrets, terms: Terms, values: dict[str, str]) -> None:
        """A value that is missing, as all are after a restart, is fetched when first needed."""
        self._secrets = secrets
        self._terms = terms
        self._swaps = {path: Swap(terms.stand_ins[path], value) for path, value in values.items()}
        self._fetching = asyncio.Lock()

    def meant_for(self, target: Target) -> list[str]:
        return [
            path
            for path, others in self._terms.grants.items()
            if hosts.covered([*others, *self._secrets.own_hosts(path)], target)
        ]

    def seen_in(self, target: bytes, headers: Headers) -> list[str]:
        stand_ins = self._terms.stand_ins
        return [p for p in self._terms.grants if standins.appears(stand_ins[p], target, headers)]

    async def swaps(self, target: Target) -> dict[str, Swap]:
        paths = self.meant_for(target)
        for path in paths:
            if path not in self._swaps:
                await self._fetch(path, target)
        return {path: self._swaps[path] for path in paths}

    async def _fetch(self, path: str, target: Target) -> None:
        async with self._fetching:  # a password manager should ask once
            if path not in self._swaps:
                try:
                    value = await self._secrets.value(path, self._terms.agent)
                except Problem as problem:
                    raise Stopped.failed(target, problem.detail) from None
                self._swaps[path] = Swap(self._terms.stand_ins[path], value)
