"""Works on runs in the server's own process, so many at once and each session's in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from retinue.config.load import restore_team
from retinue.errors import RetinueError
from retinue.journal.events import Event, RunResumed, Status, TextStreamed
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run
from retinue.run.core.state import fold
from retinue.run.runner import DEFINITIONS, Runner, read_state, stop
from retinue.serve.problems import log
from retinue.serve.versions import Versions

POLL_SECONDS = 0.25
"""For a run that another process works on."""
MAX_WAITING_RUNS_KEPT = 10_000


@dataclass(eq=False)
class _Job:
    run: Run
    runner: Runner
    first_seq: int
    heard: list[Event] = field(default_factory=list)
    """All who follow the run read this one list, so a slow reader costs nothing and holds nobody up."""
    news: asyncio.Event = field(default_factory=asyncio.Event)
    halt: asyncio.Future[Status] = field(default_factory=asyncio.Future)
    is_queued: bool = False
    task: asyncio.Task[None] = field(init=False)

    def hear(self, event: Event) -> None:
        self.heard.append(event)
        self.wake()

    def wake(self) -> None:
        self.news.set()
        self.news.clear()


class LocalEngine:
    is_connected = True

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._store = versions.store
        self._jobs: dict[str, _Job] = {}
        self._sessions: WeakValueDictionary[tuple[str | None, str], asyncio.Lock] = WeakValueDictionary()
        self._at_work = 0
        self._line: deque[asyncio.Future[None]] = deque()
        self._left_waiting: dict[str, Runner] = {}
        """The journal keeps a run's team but not its code, so the version itself is kept while it can be."""

    async def backlog(self) -> int:
        return len(self._jobs)

    def is_queued(self, run_id: str) -> bool:
        return run_id in self._jobs and self._jobs[run_id].is_queued

    async def accept(self, run: Run, runner: Runner) -> None:
        await run.commit()
        self._take_on(run, runner)

    async def resume(self, run_id: str) -> None:
        runner = self._left_waiting.pop(run_id, None) or await self._runner_of(run_id)
        run = await runner.reopen(run_id)
        self._take_on(run, runner)

    async def halt(self, run_id: str, status: Status) -> bool:
        self._left_waiting.pop(run_id, None)
        if (job := self._jobs.get(run_id)) is None:
            return False
        if not job.halt.done():
            job.halt.set_result(status)
        await asyncio.wait([job.task])
        return job.run.state.stopped is not None and job.run.state.stopped.status == status

    async def drain(self) -> None:
        while self._jobs:
            await asyncio.wait([job.task for job in self._jobs.values()])

    async def interrupt(self) -> None:
        await asyncio.gather(*(self.halt(run_id, "interrupted") for run_id in self._jobs))

    async def result(self, run_id: str) -> Result:
        while (job := self._jobs.get(run_id)) is None:
            if (await self._store.summary(run_id)).status != "running":
                return result_of(await read_state(self._store, run_id))
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.wait([job.task])
        job.task.result()
        return result_of(job.run.state)

    async def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        while (job := self._jobs.get(run_id)) is None:
            is_under_way = (await self._store.summary(run_id)).status == "running"
            for event in await self._store.events(run_id, after):
                after = event.seq
                yield event
            if not is_under_way:
                return
            await asyncio.sleep(POLL_SECONDS)
        reached = 0
        async for event in self._events_of(job):
            reached = event.seq or reached
            if event.seq > after or (isinstance(event, TextStreamed) and reached >= after):
                yield event

    async def _events_of(self, job: _Job) -> AsyncIterator[Event]:
        for event in (await self._store.events(job.run.id))[: job.first_seq]:
            yield event
        seq, place = job.first_seq, 0
        while place < len(job.heard) or not job.task.done():
            if place == len(job.heard):
                await job.news.wait()
                continue
            event, place = job.heard[place], place + 1
            if event.seq > seq + 1:  # a commit that a halt cut short was stored, but not announced
                for missed in (await self._store.events(job.run.id, seq))[: event.seq - seq - 1]:
                    yield missed
            seq = event.seq or seq
            yield event

    def _take_on(self, run: Run, runner: Runner) -> None:
        job = self._jobs[run.id] = _Job(run, runner, run.state.seq)
        run.listener = job.hear
        job.task = asyncio.create_task(self._supervise(job))

    async def _supervise(self, job: _Job) -> None:
        run, working = job.run, asyncio.create_task(self._work(job))
        try:
            endings: list[asyncio.Future[Any]] = [working, job.halt]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if job.halt.done() and run.state.stopped is None:
                working.cancel()  # `stop` records the status before the run can notice and record its own
                await stop(run, job.halt.result(), error=f"The run was {job.halt.result()}.")
            await asyncio.wait([working])
            self._note_end(job, None if working.cancelled() else working.exception())
            if run.state.stopped is None:
                await self._store.release(run.lease)
        finally:
            if self._jobs.get(run.id) is job:  # else it has been resumed already
                del self._jobs[run.id]
            run.listener = None
            job.wake()

    async def _work(self, job: _Job) -> None:
        run, started = job.run, job.run.state.started
        session = None
        if started.session is not None:
            session = self._sessions.setdefault((started.caller, started.session), asyncio.Lock())
        job.is_queued = bool(session and session.locked())
        async with session or nullcontext(), self._place_at_work(job):
            if session and not run.state.is_finished:  # the turns before it may have ended since it began
                run.state = await read_state(self._store, run.id)
            if job.is_queued and not run.state.is_finished:
                run.record(RunResumed())  # so that the wait does not count against its time limit
            job.is_queued = False
            await job.runner.drive(run)

    @asynccontextmanager
    async def _place_at_work(self, job: _Job) -> AsyncIterator[None]:
        """A semaphore whose size follows the team file."""
        place: asyncio.Future[None] = asyncio.Future()
        self._line.append(place)
        self._let_in()
        job.is_queued |= not place.done()
        try:
            await place
            yield
        finally:
            self._at_work -= not place.cancelled()
            self._let_in()

    def _let_in(self) -> None:
        while self._line and self._at_work < self._versions.config.serve.concurrency:
            if not (place := self._line.popleft()).cancelled():
                self._at_work += 1
                place.set_result(None)

    def _note_end(self, job: _Job, error: BaseException | None) -> None:
        stopped = job.run.state.stopped
        if error and not isinstance(error, RetinueError):
            log.error("Run %s failed.", job.run.id, exc_info=error)
        elif error or (stopped and stopped.status == "failed"):
            log.warning("Run %s failed. %s", job.run.id, (stopped and stopped.error) or error)
        elif stopped and stopped.status == "waiting":
            self._left_waiting[job.run.id] = job.runner
            if len(self._left_waiting) > MAX_WAITING_RUNS_KEPT:
                del self._left_waiting[next(iter(self._left_waiting))]

    async def _runner_of(self, run_id: str) -> Runner:
        key, current = fold(await self._store.events(run_id)).definition, self._versions.current.runner
        definition = key and await self._store.get(DEFINITIONS, key)
        if not definition or definition == current.loaded.definition:
            return current
        return await asyncio.to_thread(lambda: Runner(restore_team(definition), self._store))
