"""The providers: one TOML file each, looked at whenever it is needed, so edits apply at once."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .. import tomlfile
from ..errors import Conflict, Invalid, NotFound, Problem, suggest
from ..projects import Project
from ..projects.names import check_name
from ..secrets import Origin, SecretRef, Secrets, Use, values
from ..store import Changes, Topic
from . import files
from .files import ProviderFile
from .results import Result


@dataclass(frozen=True)
class Provider:
    name: str
    path: Path
    file: ProviderFile
    broken: str | None = None
    managed: str | None = None  # the project whose GPU it is. It has no file
    # By an address that only the filter serves: the same one for the daemon, and its key.
    direct: dict[str, tuple[str, str]] = field(default_factory=dict, repr=False)

    def serves(self, project: Project | None) -> bool:
        contexts = {name.casefold() for name in self.file.context_names}
        context = project.context.casefold() if project and project.context else None
        return "any" in contexts or (context in contexts if context else not contexts)


def _parse(path: Path) -> Provider:
    try:
        return Provider(path.stem, path, files.read(path))
    except Invalid as problem:
        return Provider(path.stem, path, ProviderFile(), problem.detail)


def _own_secret(name: str) -> str:
    return f"providers/{name}/key"


class Providers:
    def __init__(self, folder: Path, changes: Changes, secrets: Secrets) -> None:
        self.folder = folder
        self._changes = changes
        self._secrets = secrets
        self._tested: dict[str, tuple[ProviderFile, list[Result]]] = {}
        self.managed: list[Callable[[], Iterable[Provider]]] = []
        self._parsed: dict[Path, tuple[str, Provider]] = {}
        self._writing = asyncio.Lock()
        secrets.users.append(self._uses)

    def templates(self) -> list[Provider]:
        return [self._load(path) for path in sorted(files.TEMPLATES.glob("*.toml"))]

    def all(self) -> list[Provider]:
        """A broken file is listed with its problem."""
        written = [self._load(path) for path in tomlfile.in_folder(self.folder)]
        return [*written, *(each for find in self.managed for each in find())]

    def find(self, name: str) -> Provider | None:
        return next(
            (each for each in self.all() if each.name.lower() == name.strip().lower()), None
        )

    def get(self, name: str) -> Provider:
        if (provider := self.find(name)) is None:
            hint = suggest(name, (each.name for each in self.all()))
            raise NotFound(
                f"There is no provider named '{name}'.{hint} "
                "Add one with: portside provider add NAME --from TEMPLATE",
                field="provider",
            )
        return provider

    def problems(self, provider: Provider) -> list[str]:
        if provider.broken:
            return [provider.broken]
        if (path := provider.file.secret) and not self._secrets.has_value(path):
            return [f"It has no key yet. Enter it with: portside secret set {path}"]
        return []

    async def add(self, name: str, file: ProviderFile, key: str | None, by: str) -> Provider:
        name = check_name(name, "a provider")
        async with self._writing:
            if self.find(name):
                raise Conflict(
                    f"There is a provider named '{name}' already. Choose another name, or change "
                    f"that one with: portside provider set {name}",
                    field="name",
                )
            # A template's reference only says that a key is needed.
            file = replace(file, key=SecretRef(_own_secret(name)) if file.key else None)
            return await self._save(
                Provider(name, self.folder / f"{name}.toml", ProviderFile()), file, key, by
            )

    async def edit(self, name: str, changes: dict[str, Any], key: str | None, by: str) -> Provider:
        async with self._writing:
            provider = self._written(name)
            if provider.broken:
                raise Conflict(f"The file must be mended by hand first. {provider.broken}")
            return await self._save(provider, replace(provider.file, **changes), key, by)

    async def test(self, name: str, model: str | None) -> list[Result]:
        from . import probe

        provider = self.get(name)
        if problems := self.problems(provider):
            raise Conflict(" ".join(problems))
        path = provider.file.secret
        key = await self._secrets.value(path, f"The provider {provider.name}") if path else ""
        file = provider.file
        for inside, (outside, own_key) in provider.direct.items():
            endpoints = {name: url.replace(inside, outside) for name, url in file.endpoints.items()}
            file, key = replace(file, endpoints=endpoints), own_key
        results = await probe.test(file, key, model)
        self._tested[provider.name] = (provider.file, results)
        self._changes.publish(Topic.PROVIDERS)
        return results

    def last_test(self, provider: Provider) -> list[Result]:
        """Unless its file has changed since."""
        file, results = self._tested.get(provider.name, (None, []))
        return results if file == provider.file else []

    async def remove(self, name: str) -> str | None:
        """Returns the path of the key that went with it. A secret of the owner's own stays."""
        async with self._writing:
            provider = self._written(name)
            own = _own_secret(provider.name)
            hidden = provider.path.rename(provider.path.with_name(f".{provider.path.name}"))
            try:
                is_released = self._secrets.release(own)
            except Problem:
                hidden.rename(provider.path)
                raise
            hidden.unlink()
        self._changes.publish(Topic.PROVIDERS)
        return own if is_released else None

    def _load(self, path: Path) -> Provider:
        """A listing asks for each file many times over, so only new text is parsed."""
        try:
            text = tomlfile.read_text(path)
        except Invalid:
            return _parse(path)
        if (known := self._parsed.get(path)) and known[0] == text:
            return known[1]
        provider = _parse(path)
        with suppress(Invalid):
            if tomlfile.read_text(path) == text:  # it was not saved meanwhile
                self._parsed[path] = text, provider
        return provider

    def _written(self, name: str) -> Provider:
        provider = self.get(name)
        if provider.managed:
            raise Conflict(
                f"{provider.name} is the GPU of the project {provider.managed}, and follows its "
                "config. Change it with: portside gpu"
            )
        return provider

    async def _save(
        self, before: Provider, file: ProviderFile, key: str | None, by: str
    ) -> Provider:
        file = files.check(file)
        if key is not None:
            # A reference to a secret that others may share is replaced, never overwritten.
            file = replace(file, key=SecretRef(_own_secret(before.name)))
            origin = Origin("stored", [values.clean_key(key, "key")])
            await self._secrets.set(_own_secret(before.name), origin, by)
            self._tested.pop(before.name, None)
        try:
            await asyncio.to_thread(files.write, before.path, file, before.file)
        except OSError as error:
            raise Conflict(f"{before.path} cannot be written: {error.strerror}.") from None
        await asyncio.to_thread(self._load, before.path)
        self._changes.publish(Topic.PROVIDERS)
        return self.get(before.name)

    def _uses(self) -> Iterator[Use]:
        for each in self.all():
            # A slip in the file must not make its key look free to delete.
            kept = each.broken and self._secrets.has_value(_own_secret(each.name))
            if path := _own_secret(each.name) if kept else each.file.secret:
                raw = isinstance(each.file.key, SecretRef) and each.file.key.raw
                yield Use(path, f"provider {each.name}", each.file.hosts, raw=raw)
