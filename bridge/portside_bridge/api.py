"""Calls to /v1."""

import http.client
import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from . import endpoint
from .failure import USAGE, Failure, refusal

Json = dict[str, Any]


def path(*parts: str) -> str:
    for part in parts:
        if not part or "/" in part:  # either would lead to another route
            raise Failure(f"'{part}' is not a name or an id.", USAGE)
    return "".join("/" + quote(part, safe="", errors="replace") for part in parts)


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


class Api:
    def __init__(self, *, start: bool = False) -> None:
        self.endpoint = endpoint.find(start=start)

    def __call__(self, method: str, route: str, body: Json | None = None, **query: Any) -> Any:
        data = b"".join(self.stream(method, route, body, **query))
        try:
            return json.loads(data) if data else None
        except ValueError:
            raise refusal(200, data) from None

    def stream(
        self, method: str, route: str, body: Json | None = None, **query: Any
    ) -> Iterator[bytes]:
        place = self.endpoint
        kind = http.client.HTTPSConnection if place.secure else http.client.HTTPConnection
        connection = kind(place.proxy or place.authority, timeout=180)
        headers = {
            "Authorization": f"Bearer {endpoint.token()}",
            "Content-Type": "application/json",
            "User-Agent": "portside",
        }
        search = urlencode(present(**query), errors="replace")
        try:
            url = f"/v1{route}?{search}" if search else f"/v1{route}"
            url = f"http://{place.authority}{url}" if place.proxy else url
            connection.request(method, url, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise refusal(reply.status, reply.read())
            while chunk := reply.read(65536):
                yield chunk
        except (OSError, http.client.HTTPException) as error:
            raise place.unreachable(error) from None
        finally:
            connection.close()

    def project_here(self) -> Json | None:
        return next(iter(self("GET", "/projects", folder=os.getcwd())), None)

    def scope(self, name: str | None, *, everywhere: bool) -> str | None:
        """The project that a list is narrowed to: the one that is named, or else this folder's."""
        return name or (None if everywhere else (self.project_here() or {}).get("name"))

    def project(self, name: str | None) -> Json:
        project: Json | None = self("GET", path("projects", name)) if name else self.project_here()
        if project is None:
            raise Failure(
                "This folder is in no project. Name one with --project, or make it one with: "
                "portside project add .",
                USAGE,
            )
        return project
