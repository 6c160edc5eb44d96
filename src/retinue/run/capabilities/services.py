"""Gives agents the tools under `tool_services`, and keeps the team's loopback services running."""

import time
from contextlib import AsyncExitStack

from retinue.auth.client import Tokens
from retinue.config.schema import TeamConfig
from retinue.errors import ToolError
from retinue.journal.events import Noted
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.services.access import Services
from retinue.services.remote_tools import service_tool, with_published_parameters
from retinue.tools.base import Tool

DESCRIPTION_SECONDS = 60
"""A service, or its data, may change while a team is being served."""


def tokens_for(config: TeamConfig) -> Tokens:
    """For other tool sources that speak HTTP. Keep it, since it keeps the tokens."""
    return Services(config).tokens


class ServiceTools(Capability):
    def __init__(self, config: TeamConfig) -> None:
        self._config = config
        self._services = Services(config)
        self._described: dict[str, tuple[Tool, float]] = {}
        self._running = AsyncExitStack()

    async def open(self) -> None:
        self._described = {}
        self._running.push_async_exit(await self._services.start())

    async def aclose(self) -> None:
        await self._running.pop_all().aclose()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        listed = [name for name in run.agent(turn).config.tool_names if name in self._config.tool_services]
        return [await self._tool(run, turn, name) for name in listed]

    async def fallback(self, run: Run, turn: Turn, name: str) -> Tool | None:
        return await self._tool(run, turn, name) if name in self._config.tool_services else None

    async def _tool(self, run: Run, turn: Turn, name: str) -> Tool:
        described = self._described
        if name not in described or time.monotonic() > described[name][1]:
            described[name] = await self._describe(run, turn, name), time.monotonic() + DESCRIPTION_SECONDS
        return described[name][0]

    async def _describe(self, run: Run, turn: Turn, name: str) -> Tool:
        entry = self._config.tool_services[name]
        tool = service_tool(name, entry, self._services)
        if entry.parameters is not None or entry.is_stock(name):
            return tool
        try:
            return await with_published_parameters(tool, entry)
        except ToolError as cause:
            note = f"{name}'s parameters are unknown: {cause}. Give them in tool_services.{name}.parameters."
            run.record(Noted(turn=turn.id, text=note))
            return self._described[name][0] if name in self._described else tool
