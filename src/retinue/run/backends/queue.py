"""Hands runs to workers, and follows them there."""

from collections.abc import AsyncGenerator
from typing import Self

from retinue.config.schema import TeamConfig
from retinue.errors import InputError
from retinue.journal.events import Event, RunResumed, RunStarted
from retinue.journal.postgres import PostgresStore
from retinue.journal.postgres_backlog import Backlog
from retinue.journal.store import Store
from retinue.queue import notifications
from retinue.queue.jetstream import WorkQueue
from retinue.run.core.recorder import Recorder
from retinue.run.core.run import Run
from retinue.run.statuses import UNDER_WAY

STREAMED = "streamed"
"""The label of a run whose text someone wants to see as it is written."""


class QueueBackend:
    """A run is accepted once it is stored as `queued`. If its job goes astray, a worker's sweep finds it."""

    def __init__(self, config: TeamConfig, store: Store) -> None:
        if config.broker is None or not isinstance(store, PostgresStore):
            raise InputError("Workers need both `broker.url` and a PostgreSQL journal, `database.url`.")
        self.team = config.name
        self._store = store
        self._backlog = Backlog(store, config.name)
        self._queue = WorkQueue(config.broker, config.name)

    async def __aenter__(self) -> Self:
        await self._queue.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._queue.aclose()

    @property
    def is_connected(self) -> bool:
        return self._queue.is_connected

    async def backlog(self) -> int:
        """How many runs are queued or with a worker."""
        return await self._backlog.size()

    async def submit(self, run: Run) -> None:
        """Store a run from `Runner.begin` for a worker to drive."""
        started = run.state.started
        self._check_is_for_workers(started.team, started.definition)
        if run.streams_text:
            started.labels = started.labels | {STREAMED: "yes"}
        started.folder = None
        await run.stop("queued")
        await self._queue.put(run.id, run.lease.epoch)

    async def resume(self, run: Recorder) -> None:
        """Queue a stopped run again, as after a decision."""
        self._check_is_for_workers(run.state.started.team, run.state.definition)
        run.record(RunResumed())
        await run.stop("queued")
        await self._queue.put(run.id, run.lease.epoch)

    async def announce_cancellation(self, started: RunStarted) -> None:
        """Tell those who follow the run, and let its session's next turn begin."""
        await self._queue.announce(started.run_id, notifications.STOPPED)
        if next_turn := await self._backlog.next_turn(started):
            await self._queue.put(next_turn)

    async def wait(self, run_id: str) -> None:
        """Return once the run has ended or needs a person."""
        watcher = notifications.Watcher()
        async with self._queue.listening(run_id, notifications.STOPPED, watcher.hear):
            while await self._is_under_way(run_id):
                await watcher.wait()

    async def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The run's events with `seq` above `after`, as they happen, until it has ended or needs a person."""
        watcher, is_under_way, should_look = notifications.Watcher(), True, True
        async with self._queue.listening(run_id, notifications.ALL, watcher.hear):
            while True:
                events = []
                if should_look:
                    is_under_way = await self._is_under_way(run_id)
                    events = await self._store.events(run_id, after)
                    after = events[-1].seq if events else after
                for event in watcher.among_text(events):
                    yield event
                if not is_under_way:
                    return
                should_look = await watcher.wait()

    async def _is_under_way(self, run_id: str) -> bool:
        return (await self._store.summary(run_id)).status in UNDER_WAY

    def _check_is_for_workers(self, team: str, definition: str | None) -> None:
        if definition is None:
            raise InputError("Workers cannot run a team that holds live Python objects. Load it from a file.")
        if team != self.team:
            raise InputError(f"These workers serve the team '{self.team}', not '{team}'. Keep its `name`.")
