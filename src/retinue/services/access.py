"""A run's way to its team's services: their tokens, their addresses, and starting those it lacks."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import aiohttp

from retinue.auth.client import DiscoveredEndpoint, InProcessEndpoint, Tokens, post_token_request
from retinue.auth.grants import Client, Grants
from retinue.auth.issuer import Form
from retinue.config.schema import TeamConfig
from retinue.errors import RetinueError
from retinue.services.plan import OAUTH, Server, entries, prefix_of, servers
from retinue.tools.http import Unreachable

ATTEMPTS = 3

Answer = TypeVar("Answer")


class Services:
    def __init__(self, config: TeamConfig) -> None:
        self.grants = Grants.of(config)
        self._servers = servers(config, [entry for entry in entries(config) if entry.is_startable])
        self._server_of = {name: server for server in self._servers for name in server.names}
        if config.oauth_service is None:
            self.tokens = Tokens(self.grants, InProcessEndpoint(self.grants))
        elif self.is_here(OAUTH):
            self.tokens = Tokens(self.grants, _LoopbackEndpoint(self))
        else:
            self.tokens = Tokens(self.grants, DiscoveredEndpoint(self.grants.trust.issuer))

    def is_here(self, name: str) -> bool:
        """Whether Retinue runs this service on this machine."""
        return name in self._server_of

    async def start(self) -> AsyncExitStack:
        """Starts the loopback services that nothing runs yet. Closing the result stops those again."""
        async with AsyncExitStack() as started:
            for server in self._servers:
                await started.enter_async_context(_hosted(server))
            return started.pop_all()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with await self.start():
            yield

    async def call(self, name: str, url: str, request: Callable[[str], Awaitable[Answer]]) -> Answer:
        """Make a request of the service at `url`, or at the address where it is being hosted instead."""
        if not self.is_here(name):
            return await request(url)
        # The run that hosted it may have just ended, and then this one takes over.
        # Every request to Retinue's own services is safe to repeat.
        for _ in range(ATTEMPTS):
            async with _hosted(self._server_of[name]) as address:
                try:
                    return await request(address + prefix_of(url))
                except (Unreachable, aiohttp.ClientError, TimeoutError) as error:
                    cause = str(error) or "it did not answer in time"
        raise RetinueError(f"{name} keeps failing: {cause}. `retinue status` shows where its log is.")


def _hosted(server: Server) -> AbstractAsyncContextManager[str]:
    from retinue.services.host import Hosted  # A team whose services are all elsewhere needs no web server.

    return Hosted(server)


class _LoopbackEndpoint:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def request(self, client: Client, form: Form) -> dict[str, Any]:
        return await self._services.call(
            OAUTH,
            self._services.grants.trust.issuer,
            lambda address: post_token_request(f"{address}/token", client.id, client.secret, form),
        )

    async def can_exchange(self) -> bool:
        return True
