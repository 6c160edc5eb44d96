"""Reading requests and writing responses."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.serve.gateway import Caller, Gateway
from retinue.serve.problems import Problem, problem_of

KEEP_ALIVE_SECONDS = 15
FAULTS_SHOWN = 5

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)


def gateway_and_caller(request: Request) -> tuple[Gateway, Caller]:
    return request.app.state.gateway, request.scope["auth"]


def public_url(request: Request) -> str:
    gateway: Gateway = request.app.state.gateway
    return (
        gateway.config.serve.url or str(request.base_url.replace(path=request.scope.get("root_path", "")))
    ).rstrip("/")


async def body_as(shape: type[Shape], request: Request) -> Shape:
    """Whatever the Content-Type says, since `curl -d` calls everything a form."""
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    try:
        return shape.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise invalid(error) from None


def query_as(shape: type[Shape], request: Request) -> Shape:
    try:
        return shape.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise invalid(error) from None


def invalid(error: ValidationError) -> Problem:
    faults = [
        (".".join(map(str, fault["loc"]))[:100], fault["msg"]) for fault in error.errors()[:FAULTS_SHOWN]
    ]
    message = " ".join(f"{place or 'The body'}: {cause[:300]}." for place, cause in faults)
    return Problem(400, "invalid_request", message, param=faults[0][0] or None)


def as_json(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null")


def reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(as_json(value), status, headers, "application/json")


def refusal(error: Exception) -> Response:
    problem = problem_of(error)
    return reply(problem.to_dict(), problem.status_code, dict(problem.headers or {}))


async def hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def unless_hung_up(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Raises `ClientDisconnect` as soon as there is nobody left to wait for."""
    working, leaving = asyncio.create_task(work), asyncio.create_task(hung_up(request.receive))
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def frame(data: Any, event: str | None = None, id: int | None = None) -> bytes:
    """One server-sent event. JSON holds no line break, so no text can end it early."""
    head = (f"id: {id}\n" if id else "") + (f"event: {event}\n" if event else "")
    return b"%sdata: %s\n\n" % (head.encode(), as_json(data))


class EventStream(Response):
    """Sends frames as they come, and a comment in long silences so that proxies keep the line open."""

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], on_hang_up: Callable[[], None] | None = None
    ) -> None:
        self.status_code = 200
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._frames = frames
        self._on_hang_up = on_hang_up

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        sending, leaving = tasks = (
            asyncio.create_task(self._send_all(send)),
            asyncio.create_task(hung_up(receive)),
        )
        try:
            while not (await asyncio.wait(tasks, timeout=KEEP_ALIVE_SECONDS, return_when="FIRST_COMPLETED"))[
                0
            ]:
                await _send_piece(send, b": waiting\n\n")
            if not sending.done() and self._on_hang_up:
                self._on_hang_up()
        finally:
            sending.cancel()
            leaving.cancel()
        await send({"type": "http.response.body"})

    async def _send_all(self, send: Send) -> None:
        try:
            async with aclosing(self._frames) as frames:
                async for piece in frames:
                    await _send_piece(send, piece)
        except Exception as error:
            await _send_piece(send, frame(problem_of(error).to_dict(), "error"))


async def _send_piece(send: Send, piece: bytes) -> None:
    await send({"type": "http.response.body", "body": piece, "more_body": True})
