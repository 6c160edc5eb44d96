"""The open connections to one MCP server: one for each set of credentials."""

import asyncio
from collections.abc import Callable

from retinue.tools.sources.mcp.connection import Connection

MAX_IDLE_CONNECTIONS = 100


class Pool:
    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, dict[str, Connection]] = {}

    @property
    def _connections(self) -> dict[str, Connection]:
        """The longest unused first. A connection works only in the event loop that made it."""
        for ended in [loop for loop in list(self._by_loop) if loop.is_closed()]:
            self._by_loop.pop(ended, None)
        return self._by_loop.setdefault(asyncio.get_running_loop(), {})

    def get(self, session: str, connect: Callable[[], Connection]) -> Connection:
        connections = self._connections
        connections[session] = connections.pop(session) if session in connections else connect()
        return connections[session]

    async def prune(self) -> None:
        """Close the connections that have died, and the idle ones past the limit."""
        connections = self._connections
        idle = [key for key, each in connections.items() if each.usable and not each.requests]
        dead = [key for key, each in connections.items() if not each.usable]
        for connection in (dropped := [connections.pop(key) for key in dead + idle[:-MAX_IDLE_CONNECTIONS]]):
            connection.on_end()
        for connection in dropped:
            await connection.aclose()

    async def aclose(self) -> None:
        connections = self._by_loop.pop(asyncio.get_running_loop(), {})
        await asyncio.gather(*(connection.aclose() for connection in connections.values()))
