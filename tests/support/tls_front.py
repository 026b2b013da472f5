"""HTTPS in front of a scripted model API."""

import http.client
from urllib.parse import urlsplit

from .origin import Issuer, Origin


class TlsFront(Origin):
    def __init__(self, behind, folder):
        issuer = Issuer(folder)
        super().__init__(issuer.context("localhost"))
        self.authority = issuer.file
        self.url = f"https://localhost:{self.port}"
        self._behind = urlsplit(behind).netloc

    def route(self, call):
        headers = {k: v for k, v in call.headers.items() if k.lower() != "transfer-encoding"}
        connection = http.client.HTTPConnection(self._behind)
        connection.request(call.command, call.path, call.seen.body, headers)
        reply = connection.getresponse()
        call.reply(reply.read(), reply.status, Content_Type=reply.headers["Content-Type"])
        connection.close()
