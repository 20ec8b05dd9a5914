"""Serves a `Viewer` on loopback, to the user who started it and to no other site's pages."""

import base64
import contextlib
import functools
import hashlib
import os
import re
import secrets
import socketserver
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from olcl_gym.errors import SettingsError
from olcl_gym.eval.report.player.drive_set import as_json
from olcl_gym.eval.report.viewer import Viewer

HOST = "127.0.0.1"
# Any port will do, since ssh may forward from another. A site that points its own name here is refused.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server(socketserver.ThreadingTCPServer):
    """Every user of a machine can reach its loopback, so each address starts with a secret.

    The secret is not a cookie, which a browser would also send to other users' servers on other ports.
    """

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows, it would let another program take the port

    def __init__(self, viewer: Viewer, port: int = 0) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise SettingsError(
                f"Cannot serve on port {port}: {error.strerror}. Choose another, or leave out --port."
            ) from error
        self.viewer, self.secret, self.port = viewer, secrets.token_hex(16), self.server_address[1]
        self.url = f"http://{HOST}:{self.port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60  # s for which a connection may be silent

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the user has moved on
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        """Requests hold the secret, so none is logged."""

    def do_GET(self) -> None:
        host, (secret, slash, name) = self.headers.get("Host", ""), self.path[1:].partition("/")
        is_own = (
            _OWN_HOST.fullmatch(host)
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        )
        if not (is_own and slash and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            advice = b"Paste the whole address that olcl view printed into the browser's address bar."
            return self._send(advice, "text/plain", HTTPStatus.FORBIDDEN)
        viewer, name = self.server.viewer, name.partition("?")[0]
        if not name:
            page = viewer.page
            self._send(page.encode(), "text/html; charset=utf-8", scripts=_script_hashes(page))
        elif name == "episodes":
            self._send(viewer.episodes, "application/octet-stream")
        elif name == "statistics":
            self._send(as_json(viewer.statistics).encode(), "application/json")
        elif (key := re.fullmatch(r"drives/([0-9]{1,12})", name)) and (drive := viewer.drive(int(key[1]))):
            self._send(as_json(drive).encode(), "application/json")
        else:
            self._send(b"olcl view serves no such thing.", "text/plain", HTTPStatus.NOT_FOUND)

    def _send(self, body: bytes, kind: str, status: int = HTTPStatus.OK, scripts: str = "'none'") -> None:
        self.send_response(status)
        policy = f"{_POLICY}; script-src {scripts}"
        own = {"Content-Type": kind, "Content-Length": str(len(body)), "Content-Security-Policy": policy}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@functools.lru_cache(1)
def _script_hashes(page: str) -> str:
    """What lets the page's own scripts run, and no others."""
    scripts = re.findall(r'<script(?: type="module")?>(.*?)</script>', page, re.DOTALL)
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return " ".join(f"'sha256-{digest}'" for digest in digests)
