"""The teams that a worker's runs were accepted with: its own, earlier versions, experiment variants."""

import asyncio
import logging
from collections import OrderedDict
from contextlib import AsyncExitStack
from typing import Any

from retinue.config.load import LoadedTeam, restore_team
from retinue.errors import InputError
from retinue.journal.store import Store
from retinue.run.runner import Runner
from retinue.run.stored import DEFINITIONS, with_given_secrets

MAX_TEAMS_KEPT_OPEN = 8

logger = logging.getLogger("retinue.worker")


class Teams:
    """Keeps the most recently used open, so that their servers are not started for each run."""

    def __init__(self, own: LoadedTeam, store: Store) -> None:
        self.own = Runner(own, store)
        self._store = store
        self._open: OrderedDict[str, tuple[Runner, AsyncExitStack]] = OrderedDict()
        self._opening = asyncio.Lock()

    async def runner(self, key: str) -> Runner:
        if key not in self._open:
            async with self._opening:
                if key not in self._open:
                    await self._add(key)
        self._open.move_to_end(key)
        return self._open[key][0]

    async def definition(self, key: str) -> dict[str, Any]:
        definition: dict[str, Any] | None = await self._store.get(DEFINITIONS, key)
        if definition is None:
            raise InputError("The journal does not hold the team of this run.")
        return with_given_secrets(definition, self.own.config)

    async def aclose(self) -> None:
        while self._open:
            await self._close_oldest()

    async def _add(self, key: str) -> None:
        if await self._store.get(DEFINITIONS, key) == self.own.loaded.definition:
            runner = self.own
        else:
            logger.info("Using version %s of the team, with which a run was accepted.", key[:8])
            runner = Runner(restore_team(await self.definition(key)), self._store)
        if len(self._open) == MAX_TEAMS_KEPT_OPEN:
            await self._close_oldest()
        held = AsyncExitStack()
        await held.enter_async_context(runner.team.at_work())
        self._open[key] = runner, held

    async def _close_oldest(self) -> None:
        _, (_, held) = self._open.popitem(last=False)
        await held.aclose()
