"""Hands runs to workers, and follows them there."""

import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Self

from retinue.config.schema import TeamConfig
from retinue.errors import InputError
from retinue.journal.events import Event, RunResumed, RunStopped
from retinue.journal.postgres import PostgresStore
from retinue.journal.postgres_backlog import Backlog
from retinue.journal.store import LeaseLost, Store
from retinue.queue import notifications
from retinue.queue.jetstream import WorkQueue
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run
from retinue.run.core.state import fold
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.runner import read_state, stop

STREAMED = "streamed"
"""The label of a run whose text someone wants to see as it is written."""


class Dispatcher:
    """A run is accepted once it is stored as `queued`. If its job goes astray, a worker's sweep finds it."""

    def __init__(self, config: TeamConfig, store: Store) -> None:
        if config.broker is None or not isinstance(store, PostgresStore):
            raise InputError("Workers need both `broker.url` and a PostgreSQL journal, `database.url`.")
        self._team = config.name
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
        await stop(run, "queued")
        await self._queue.put(run.id, run.lease.epoch)

    async def resume(self, run_id: str) -> None:
        """Queue a stopped run again, as after a decision. Raises `RunHeld` if someone is at work on it."""
        if (await self._store.summary(run_id)).status in ("queued", "completed", "cancelled"):
            return
        lease = await self._store.claim(run_id)
        try:
            state = fold(await self._store.events(run_id))
            if state.is_finished:
                return
            self._check_is_for_workers(state.started.team, state.definition)
            now, last = time.time(), state.stopped or RunStopped(status="interrupted")
            queued = replace(last, seq=state.seq + 2, at=now, status="queued", error=None)
            await self._store.append(lease, [RunResumed(seq=state.seq + 1, at=now), queued])
        finally:
            await self._store.release(lease)
        await self._queue.put(run_id, lease.epoch)

    async def cancel(self, run_id: str, team: TeamRuntime) -> bool:
        """Stop a run at once, whatever state its worker is in. False if the workers owe it no end."""
        if (lease := await self._backlog.seize(run_id)) is None:
            return False
        try:
            run = Run(team, self._store, lease, await read_state(self._store, run_id))
            await stop(run, "cancelled", error="The run was cancelled.")
        except LeaseLost:  # to another server, which is cancelling it too
            return True
        finally:
            await self._store.release(lease)
        await self._queue.announce(run_id, notifications.STOPPED)
        if next_turn := await self._backlog.next_turn(run.state.started):
            await self._queue.put(next_turn)
        return True

    async def result(self, run_id: str) -> Result:
        """Wait until the run has ended or needs a person."""
        watcher = notifications.Watcher()
        async with self._queue.listening(run_id, notifications.STOPPED, watcher.hear):
            while await self._is_under_way(run_id):
                await watcher.wait()
        return result_of(await read_state(self._store, run_id))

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
        return (await self._store.summary(run_id)).status in ("queued", "running")

    def _check_is_for_workers(self, team: str, definition: str | None) -> None:
        if definition is None:
            raise InputError("Workers cannot run a team that holds live Python objects. Load it from a file.")
        if team != self._team:
            raise InputError(f"These workers serve the team '{self._team}', not '{team}'. Keep its `name`.")
