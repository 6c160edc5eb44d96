"""The server's endpoints as an ASGI app inside another."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from retinue.config.load import LoadedTeam
from retinue.serve.app import open_app
from retinue.serve.gateway import Gateway
from retinue.serve.identity import HostApp
from retinue.serve.versions import Versions
from retinue.serve.web import refusal


class MountedApp:
    """Opens at its first request and closes with the event loop, since a mounted app is told of neither."""

    def __init__(self, team: LoadedTeam, host: HostApp) -> None:
        self._team, self._host = team, host
        self._open: dict[asyncio.AbstractEventLoop, tuple[asyncio.Future[ASGIApp], asyncio.Task[None]]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if (loop := asyncio.get_running_loop()) not in self._open:
            self._open[loop] = (opened := loop.create_future()), loop.create_task(self._hold(opened))
        app = await asyncio.shield(self._open[loop][0])
        await app(dict(scope), receive, send)  # a copy, since the app around it has its own `auth`

    async def _hold(self, opened: asyncio.Future[ASGIApp]) -> None:
        try:
            async with (
                Versions(None, self._team, "http://127.0.0.1") as team,
                open_app(Gateway(team), self._host) as app,
            ):
                opened.set_result(app)
                await asyncio.Future()
        except Exception as error:  # The next request tries again.
            opened.set_result(refusal(error))
        finally:
            del self._open[opened.get_loop()]
