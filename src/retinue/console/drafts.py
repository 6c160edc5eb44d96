"""The replies that models are writing right now. The journal gets a reply only when it is whole."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from retinue.config.load import restore_team
from retinue.errors import RetinueError
from retinue.journal.events import Event, ModelAsked, ModelReplied, Noted, TextStreamed
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.run.stored import definition_of

IDLE_SECONDS = 30
"""How long a run is followed after a page last asked about it."""


@dataclass
class _Watch:
    pieces: dict[str, list[str]] = field(default_factory=dict)
    """By turn."""
    idle: asyncio.Timeout | None = None

    def hear(self, event: Event) -> None:
        if isinstance(event, TextStreamed):
            self.pieces.setdefault(event.turn, []).append(event.text)
        elif isinstance(event, ModelAsked | ModelReplied | Noted):  # A note may tell of a new attempt.
            self.pieces.pop(event.turn, None)


class Drafts:
    """Follows the runs that pages are watching, so that a page needs no connection of its own.

    Text reaches the console from its own runs and from workers, but from no other process.
    """

    def __init__(self, service: RunService) -> None:
        self._service = service
        self._watches: dict[tuple[str, bool], _Watch] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def of(self, run_id: str) -> dict[str, str]:
        """By turn, the text so far, for a run that is under way."""
        key = run_id, run_id in self._service.local.jobs
        if (watch := self._watches.get(key)) is None:
            watch = self._watches[key] = _Watch()
            self._tasks.add(task := asyncio.create_task(self._follow(*key, watch)))
            task.add_done_callback(self._tasks.discard)
        elif watch.idle and not watch.idle.expired():
            watch.idle.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)
        return {turn: "".join(pieces) for turn, pieces in watch.pieces.items()}

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _follow(self, run_id: str, is_local: bool, watch: _Watch) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS) as watch.idle:
                    if not await self._listen(run_id, is_local, watch):
                        await asyncio.sleep(IDLE_SECONDS)  # so that not every request tries again
        finally:
            del self._watches[run_id, is_local]

    async def _listen(self, run_id: str, is_local: bool, watch: _Watch) -> bool:
        """Until the run stops. False if its text cannot be heard: then a reply is shown once it is stored."""
        service, store = self._service, self._service.store
        try:
            if not is_local:
                if not (definition := await definition_of(store, run_id))["team"].get("broker"):
                    return False
                service = RunService(store, Runner(await asyncio.to_thread(restore_team, definition), store))
            async with aclosing(service.follow(run_id)) as events:
                async for event in events:
                    watch.hear(event)
        except RetinueError:
            return False
        return True
