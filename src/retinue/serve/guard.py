"""What every request passes first: host, origin, token, rate, size."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from time import monotonic
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.auth.grants import is_loopback
from retinue.config.schema.serving import Serve
from retinue.serve.identity import HostApp, token_holder, user_in_header
from retinue.serve.problems import Problem, come_back
from retinue.serve.versions import Versions
from retinue.serve.web import refusal

MAX_OPEN_REQUESTS = 10_000
BODY_SECONDS = 60
LINGER_SECONDS = 5


class Guard:
    def __init__(self, app: ASGIApp, versions: Versions, public: set[str], host: HostApp) -> None:
        self._host = host
        self._app = app
        self._versions = versions
        self._public = public
        """Paths that need no token and count against no rate."""
        self._rates = Rates()
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, settings = Headers(scope=scope), self._versions.config.serve
        origin = headers.get("origin")
        host = headers.get("host", "")
        problem = None if self._versions.is_mounted else _foreign_host(host, settings)
        if self._versions.is_mounted and origin and origin.partition("://")[2] == host:
            origin = None  # The app around this one decides under which names it answers, and has pages.
        if problem := problem or _foreign_page(origin, settings):
            await refusal(problem)(scope, receive, send)
        elif origin:
            every = ["*"]
            browser = CORSMiddleware(self._serve, [origin], every, every, expose_headers=every)
            await browser(scope, receive, send)
        else:
            await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open_requests += 1
        try:
            if scope["path"].removeprefix(scope.get("root_path", "")) not in self._public:
                receive = await self._admit(Request(scope, receive))
        except Exception as error:
            await _refuse(error, scope, receive, send)
        else:
            await self._app(scope, receive, send)
        finally:
            self._open_requests -= 1

    async def _admit(self, request: Request) -> Receive:
        settings = self._versions.config.serve
        if self._open_requests > MAX_OPEN_REQUESTS:
            raise come_back(429, "server_busy", f"{MAX_OPEN_REQUESTS:,} requests are open.")
        caller = await token_holder(request, self._versions.current)
        caller = await self._host.identify(caller, Request(request.scope))
        request.scope["auth"] = caller.acting_for(user_in_header(request))
        if wait := self._rates.spend((caller.name, caller.user), settings.requests_per_minute):
            cause = f"You may make {settings.requests_per_minute:,} requests a minute."
            raise come_back(429, "rate_limit_exceeded", cause, wait)
        return _replaying(await _body(request, settings.body_bytes), request.receive)


class Rates:
    """A caller may spend a minute's allowance at once, and it then comes back evenly."""

    def __init__(self) -> None:
        self._paid_until: dict[Hashable, float] = {}
        self._swept_at = monotonic()

    def spend(self, caller: Hashable, per_minute: int) -> float:
        """0 if the request may go ahead, or else the seconds until one may."""
        now = monotonic()
        if now > self._swept_at + 60:
            self._paid_until = {name: until for name, until in self._paid_until.items() if until > now}
            self._swept_at = now
        owed = max(0, self._paid_until.get(caller, now) - now) + 60 / per_minute
        if round(owed, 6) > 60:
            return owed - 60
        self._paid_until[caller] = now + owed
        return 0


async def _refuse(error: Exception, scope: Scope, receive: Receive, send: Send) -> None:
    """Closing a connection while its body still comes in resets it, and the caller never reads why."""
    response = refusal(error)
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    if Headers(scope=scope).get("connection", "").lower() == "close":
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
    await send({"type": "http.response.body"})


def _foreign_host(host: str, settings: Serve) -> Problem | None:
    """With no token to ask for, only the name tells a local program from a page that rebinds its own."""
    try:
        is_ours = is_loopback(f"http://{host}") or host.lower() == urlsplit(settings.url or "").netloc.lower()
    except ValueError:
        is_ours = False
    if is_ours or settings.authentication:
        return None
    return Problem(
        403, "unknown_host", "The server does not go by this name. Use localhost, or set `serve.url`."
    )


def _foreign_page(origin: str | None, settings: Serve) -> Problem | None:
    if origin is None or origin.lower() in (page.rstrip("/").lower() for page in settings.origins):
        return None
    return Problem(403, "unknown_origin", "This web page may not call the team. Add it to `serve.origins`.")


async def _body(request: Request, limit: int) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body), limit)
    except TimeoutError:
        raise Problem(408, "body_too_slow", f"The body did not arrive in {BODY_SECONDS} s.") from None
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Problem(
            413, "body_too_large", f"The body is over {limit:,} bytes (`serve.body_bytes`). Send less."
        )


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
