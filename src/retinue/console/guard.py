"""Asks for the console's token, and keeps other web pages in the same browser out."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_HEADER = "x-console-token"
NEEDS_TOKEN = "This needs the token. Open the address that `retinue console` printed when it last started."
LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
"""Any port, so that the console works through an SSH tunnel."""

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """Every action needs the token. If `is_private`, so does all but the page itself, which holds no data."""

    def __init__(self, app: ASGIApp, token: str, is_private: bool) -> None:
        self._app, self._token, self._is_private = app, token, is_private

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        objection = self._objection(Request(scope)) if scope["type"] == "http" else None
        app = JSONResponse({"error": objection}, 403) if objection else self._app
        await app(scope, receive, send_with_headers)

    def _objection(self, request: Request) -> str | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        # A page whose own name has been pointed at 127.0.0.1 is same-origin, but still sends that name.
        if not LOOPBACK.fullmatch(headers.get("host", "")):
            return "The console answers only at localhost or 127.0.0.1."
        origin = f"http://{headers['host']}"
        is_foreign = headers.get("origin", origin) != origin or headers.get("sec-fetch-site", "none") not in (
            "none",
            "same-origin",
        )
        follows_link = reads and request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if is_foreign and not follows_link:
            return "The console does not answer other web pages."
        path = request.scope["path"]
        is_open = reads and (not self._is_private or path == "/" or path.startswith("/static/"))
        # A frame cannot send a header. There is no cookie, which every other port of this host would be sent.
        given = headers.get(TOKEN_HEADER) or request.query_params.get("token", "")
        return (
            None if is_open or secrets.compare_digest(given.encode(), self._token.encode()) else NEEDS_TOKEN
        )
