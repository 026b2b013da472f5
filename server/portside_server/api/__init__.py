"""The daemon's wire: /v1 and /acp. Handlers are thin; the features do the work."""

from functools import partial

from starlette.routing import BaseRoute, WebSocketRoute

from ..services import Services
from . import (
    controls,
    harnesses,
    inbox,
    network,
    projects,
    providers,
    rules,
    secrets,
    sessions,
    sockets,
    system,
    terminal,
)
from .acp import endpoint
from .routing import Operation, mount


def operations() -> list[Operation]:
    modules = (system, inbox, sessions, controls, projects, rules, harnesses, providers, secrets)
    return [operation for module in (*modules, network) for operation in module.router.operations]


def routes(services: Services) -> list[BaseRoute]:
    return [
        WebSocketRoute("/acp", partial(endpoint.serve, services)),
        WebSocketRoute("/v1/sessions/{session}/acp", partial(endpoint.serve, services)),
        WebSocketRoute("/v1/changes", partial(sockets.changes, services)),
        WebSocketRoute("/v1/terminal", partial(terminal.serve, services)),
        *mount(operations(), services),
    ]
