"""Listens, serves, and on the way out lets what is in flight finish."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, nullcontext, suppress

import uvicorn
from starlette.types import ASGIApp

from retinue.errors import RetinueError
from retinue.serve.app import open_app
from retinue.serve.gateway import Gateway
from retinue.serve.versions import Source, Versions, check_exposure

BACKLOG = 4096
OPEN_FILES = 65_536
IDLE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that it is they who close it."""
LAST_WORDS_SECONDS = 2


class Server:
    def __init__(self, gateway: Gateway, app: ASGIApp, listener: socket.socket) -> None:
        self.gateway = gateway
        self.address = gateway.versions.address
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http="h11",  # which, unlike httptools, bounds the size of headers
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_SECONDS,
            log_config=None,
            access_log=False,
            server_header=False,
        )
        self._http = _Uvicorn(config)
        self._serving = asyncio.create_task(self._http.serve([listener]))

    async def drain(self) -> None:
        """Take no more requests, and wait for those in flight and for the runs."""
        self.gateway.is_closing = self._http.should_exit = True
        await asyncio.wait([self._serving])
        await self.gateway.service.local.drain()

    async def aclose(self) -> None:
        """Interrupt the runs that are left, and give their callers a moment to hear of it."""
        self.gateway.is_closing = self._http.should_exit = True
        await self.gateway.service.aclose()
        await asyncio.wait([self._serving], timeout=LAST_WORDS_SECONDS)
        for connection in list(self._http.server_state.connections):
            connection.transport.abort()
        self._http.force_exit = True
        await self._serving
        await self.gateway.service.aclose()


@asynccontextmanager
async def open_server(source: Source, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[Server]:
    loaded = source.load()
    check_exposure(loaded.config, _address(host, port))
    _allow_more_open_files()
    with _listen(host, port) as listener:
        async with (
            Versions(source, loaded, _address(*listener.getsockname()[:2])) as versions,
            open_app(gateway := Gateway(versions)) as app,
            aclosing(Server(gateway, app, listener)) as server,
        ):
            await versions.store.get("health", "probe")  # a journal that cannot be opened shows now
            yield server


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """On uvicorn's own handler, the SDKs' event streams would end before they have their answers."""
        return nullcontext()


def _address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise RetinueError(
            f"Cannot listen on port {port} of {host}: {cause}. Change --port or --host."
        ) from None
    # Connections inherit this. Without it a response's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_more_open_files() -> None:
    """Each run has a connection from its caller and one to its model, and the usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        now, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(OPEN_FILES, ceiling)
        if 0 < now < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
