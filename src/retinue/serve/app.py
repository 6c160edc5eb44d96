"""Puts the endpoints together, behind the guard."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from retinue.config.schema.serving import RUN_SCOPE
from retinue.errors import InputError, RetinueError, needs_extra
from retinue.serve.gateway import Gateway
from retinue.serve.guard import Guard
from retinue.serve.identity import HostApp
from retinue.serve.problems import Problem
from retinue.serve.routes import ENDPOINTS, openapi_document
from retinue.serve.web import public_url, refusal, reply

AGENT_CARD = "/.well-known/agent-card.json"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


@asynccontextmanager
async def open_app(gateway: Gateway, host: HostApp | None = None) -> AsyncIterator[ASGIApp]:
    mcp, a2a = _Extra("mcp", gateway), _Extra("a2a", gateway)
    public = [
        *(Route(each.path, each.handler, methods=[each.method]) for each in ENDPOINTS if not each.scope),
        Route("/openapi.json", _openapi),
        Route(RESOURCE_METADATA, _resource_metadata),
        Route(f"{RESOURCE_METADATA}/mcp", _resource_metadata),
        Route(AGENT_CARD, a2a, methods=["GET"]),
    ]
    guarded = [
        *(Route(each.path, each.handler, methods=[each.method]) for each in ENDPOINTS if each.scope),
        Route("/mcp", mcp),
        Route("/a2a", a2a, methods=["POST"]),
        Route("/a2a/", a2a, methods=["POST"]),  # Clients add the slash, and follow no redirect of a POST.
    ]
    app = Starlette(
        routes=guarded + public,
        middleware=[Middleware(Guard, gateway.versions, {route.path for route in public}, host or HostApp())],
        exception_handlers=dict.fromkeys(
            [HTTPException, RetinueError, ClientDisconnect, Exception], _explain
        ),
    )
    app.state.gateway = gateway
    try:
        yield app
    finally:
        await mcp.aclose()
        await a2a.aclose()


async def _explain(request: Request, error: Exception) -> Response:
    return refusal(error)


async def _openapi(request: Request) -> Response:
    return reply(openapi_document(request.app.state.gateway.config, public_url(request)))


async def _resource_metadata(request: Request) -> Response:
    """Where an MCP client finds out whom to ask for a token (RFC 9728)."""
    config = request.app.state.gateway.config
    if not (config.serve.authentication and config.oauth_service):
        raise Problem(404, "not_found", "This server has no token service.")
    resource = public_url(request) + request.scope["path"].removeprefix(RESOURCE_METADATA)
    issuers = [config.oauth_service.url]
    return reply({"resource": resource, "authorization_servers": issuers, "scopes_supported": [RUN_SCOPE]})


class _Extra:
    """An endpoint on an SDK that takes a second to import, which is spent at its first request."""

    def __init__(self, extra: str, gateway: Gateway) -> None:
        self._extra = extra
        self._gateway = gateway
        self._app: asyncio.Future[ASGIApp] = asyncio.Future()
        self._holder: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._holder = self._holder or asyncio.create_task(self._hold())
        app = await asyncio.shield(self._app)
        await app(scope, receive, send)

    async def aclose(self) -> None:
        if self._holder:
            self._holder.cancel()
            await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        """An SDK's task group must be left by the task that entered it."""
        try:
            with needs_extra(self._extra, f"Serving {self._extra.upper()}"):
                module = await asyncio.to_thread(import_module, f"retinue.serve.{self._extra}_endpoint")
            async with module.open_endpoint(self._gateway) as app:
                self._app.set_result(app)
                await asyncio.Future()
        except InputError as missing:
            self._app.set_result(refusal(Problem(501, "not_installed", str(missing))))
        except Exception as error:
            self._app.set_result(refusal(error))
