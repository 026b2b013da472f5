"""/v1/secrets. No route returns a value."""

import msgspec

from ..errors import Invalid
from ..secrets import Origin, Secret
from .routing import Call, Input, Paged, Router

router = Router()


class SecretBody(Input):
    value: str | None = None
    env: str | None = None
    file: str | None = None
    command: list[str] | None = None
    description: str | None = None
    hosts: list[str] | None = None


class Dropped(msgspec.Struct):
    paths: list[str]


@router("GET", "/secrets")
def list_secrets(call: Call, query: Paged) -> list[Secret]:
    """Also those that something refers to and that have no value yet."""
    return query.page(call.services.secrets.all(), "path")


@router("PUT", "/secrets/{path:path}")
async def set_secret(call: Call, path: str, body: SecretBody) -> Secret:
    """Give one of `value`, `env`, `file` and `command`. What is absent stays as it is."""
    origins = [
        *([Origin("stored", [body.value])] if body.value is not None else []),
        *([Origin("env", [body.env])] if body.env is not None else []),
        *([Origin("file", [body.file])] if body.file is not None else []),
        *([Origin("command", body.command)] if body.command is not None else []),
    ]
    if len(origins) > 1:
        raise Invalid("A secret has one source: a value, a variable, a file or a command.")
    return await call.services.secrets.set(
        path, next(iter(origins), None), call.by, description=body.description, hosts=body.hosts
    )


@router("DELETE", "/secrets/{path:path}")
def remove_secret(call: Call, path: str) -> Dropped:
    """Also all below it. 409, naming the users, while any of them is referred to."""
    return Dropped(call.services.secrets.remove(path))


@router("POST", "/master-key/reset")
async def reset_master_key(call: Call) -> Dropped:
    """Only when the master key is lost: drops the stored values, so that they can be set again."""
    return Dropped(await call.services.secrets.reset())
