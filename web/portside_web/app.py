from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware

from portside_server import api
from portside_server.api import problems
from portside_server.api.guard import Guard


def build(services):
    @asynccontextmanager
    async def lifespan(_):
        services.start()
        yield
        services.close()

    return Starlette(
        routes=api.routes(services),
        lifespan=lifespan,
        middleware=[Middleware(Guard, services.access, lambda c, p: problems.respond(p))],
    )
