"""Trades a one-time code, which the page reads from its own URL, for a login of this browser."""

from starlette.requests import Request
from starlette.responses import Response

from portside_server.api.guard import COOKIE
from portside_server.api.routing import Input, convert, read_json
from portside_server.errors import Forbidden

from .page import Page
from .site import Site

_A_YEAR = 365 * 86400
_BROWSERS = {"Edg/": "Edge", "Firefox": "Firefox", "Chrom": "Chrome", "Safari": "Safari"}
_SYSTEMS = {
    "iPhone": "iPhone",
    "Android": "Android",
    "Mac": "macOS",
    "Windows": "Windows",
    "Linux": "Linux",
}


class Code(Input):
    code: str


async def handle(site: Site, request: Request) -> Response:
    if request.method != "POST":
        return site.respond(
            request, Page("Log in to Portside", "login.html", context={"problem": None})
        )
    access = site.services.access
    if request.url.hostname != access.ui_host:
        raise Forbidden("A login works only at the address in its link. Get one with: portside ui")
    code = convert(await read_json(request), Code).code
    login = access.finish_login(code, _device(request.headers.get("user-agent", "")))
    if (earlier := access.identify(request.cookies.get(COOKIE, ""))) and earlier.credential:
        access.revoke(earlier.credential)  # one browser is one entry in the list of logins
    response = Response(status_code=204)
    response.set_cookie(COOKIE, login.token or "", _A_YEAR, httponly=True, samesite="lax")
    return response


def _device(agent: str) -> str:
    browser = next((name for mark, name in _BROWSERS.items() if mark in agent), "A browser")
    system = next((name for mark, name in _SYSTEMS.items() if mark in agent), None)
    return f"{browser} on {system}" if system else browser
