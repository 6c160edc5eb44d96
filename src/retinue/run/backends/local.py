"""Works on runs in one event loop: so many at once, each session's in turn, and none once cancelled."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from retinue.errors import RetinueError
from retinue.journal.events import Event, RunResumed, Status, TextStreamed
from retinue.journal.store import LeaseLost, SessionKey, Store
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run
from retinue.run.core.sessions import read_state, session_of
from retinue.run.runner import Runner

POLL_SECONDS = 0.1
"""How soon a run learns of what another process has done: cancelled it, or ended its session's turn."""
POLLS_FOR_A_CANCELLATION = 10

logger = logging.getLogger("retinue.run")


@dataclass(eq=False)
class Job:
    """A run that this backend has, from when it is accepted until it stops."""

    run: Run
    first_seq: int
    heard: list[Event] = field(default_factory=list)
    """All who follow the run read this one list, so a slow reader costs nothing and holds nobody up."""
    changed: asyncio.Event | None = None
    """Is there only while a follower has read all of it."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    is_queued: bool = False
    cancel_scope: asyncio.Timeout | None = None
    """Expiring it cancels the work, but not the task that awaits the work."""
    result: Result | None = None

    def hear(self, event: Event) -> None:
        self.heard.append(event)
        self.wake()

    async def wait_for_change(self) -> None:
        self.changed = self.changed or asyncio.Event()
        await self.changed.wait()

    def wake(self) -> None:
        if changed := self.changed:
            self.changed = None
            changed.set()

    def drop(self) -> None:
        if self.cancel_scope and not self.cancel_scope.expired():
            self.cancel_scope.reschedule(0)


class LocalBackend:
    def __init__(self, store: Store, concurrency: Callable[[], float]) -> None:
        self.jobs: dict[str, Job] = {}
        self._store = store
        self._concurrency = concurrency
        self._background: set[asyncio.Task[None]] = set()
        self._sessions: WeakValueDictionary[SessionKey, asyncio.Lock] = WeakValueDictionary()
        self._at_work = 0
        self._line: deque[asyncio.Future[None]] = deque()
        self._next_look: asyncio.TimerHandle | None = None
        self._looking: asyncio.Task[None] | None = None

    async def drive(self, runner: Runner, run: Run, *, if_cancelled: Status = "interrupted") -> Result:
        """Work on a run in the caller's task."""
        return await self._drive(runner, self._take_on(run), if_cancelled)

    async def submit(self, runner: Runner, run: Run) -> None:
        """Store a run, and work on it in the background."""
        await run.commit()
        self._background.add(task := asyncio.create_task(self._drive_and_log(runner, self._take_on(run))))
        task.add_done_callback(self._background.discard)
        await asyncio.sleep(0)  # A task that is cancelled before its first step would leave the run held.

    async def drain(self) -> None:
        while self._background:
            await asyncio.wait(self._background)

    async def interrupt(self) -> None:
        """Stop the runs in the background. They can be resumed."""
        for task in self._background:
            task.cancel()
        await self.drain()

    async def follow(self, job: Job, after: int) -> AsyncGenerator[Event, None]:
        reached = 0
        async for event in self._events_of(job):
            reached = event.seq or reached
            if event.seq > after or (isinstance(event, TextStreamed) and reached >= after):
                yield event

    async def _events_of(self, job: Job) -> AsyncIterator[Event]:
        for event in (await self._store.events(job.run.id))[: job.first_seq] if job.first_seq else ():
            yield event
        seq, place = job.first_seq, 0
        while place < len(job.heard) or not job.ended.is_set():
            if place == len(job.heard):
                await job.wait_for_change()
                continue
            event, place = job.heard[place], place + 1
            if event.seq > seq + 1:  # a commit that was cut short was stored, but not announced
                for missed in (await self._store.events(job.run.id, seq))[: event.seq - seq - 1]:
                    yield missed
            seq = event.seq or seq
            yield event

    def _take_on(self, run: Run) -> Job:
        job = self.jobs[run.id] = Job(run, run.announced)
        listener = run.listener

        def hear(event: Event) -> None:
            job.hear(event)
            if listener:
                listener(event)

        run.listener = hear if listener else job.hear
        self._look_later()
        return job

    async def _drive(self, runner: Runner, job: Job, if_cancelled: Status = "interrupted") -> Result:
        run = job.run
        try:
            try:
                async with asyncio.timeout(None) as job.cancel_scope:
                    job.result = await runner.drive(run, if_cancelled=if_cancelled, turn=self._turn(job))
            finally:
                job.cancel_scope = None
        except (LeaseLost, TimeoutError):
            if not await self._was_cancelled(run.id):
                raise
            await run.announce_missed()
            job.result = result_of(await read_state(self._store, run.id))
        finally:
            self._let_go(job)
        return job.result

    async def _drive_and_log(self, runner: Runner, job: Job) -> None:
        try:
            if (result := await self._drive(runner, job)).status == "failed":
                logger.warning("Run %s failed. %s", job.run.id, result.error)
        except RetinueError as error:
            logger.warning("Run %s failed. %s", job.run.id, error)
        except Exception:
            logger.exception("Run %s failed.", job.run.id)

    def _let_go(self, job: Job) -> None:
        if self.jobs.get(job.run.id) is job:  # else it has been resumed already
            del self.jobs[job.run.id]
        job.run.listener = None
        job.ended.set()
        job.wake()

    def _look_later(self) -> None:
        def look() -> None:
            self._next_look = None
            if self.jobs and (self._looking is None or self._looking.done()):
                self._looking = asyncio.create_task(self._drop_cancelled())
            self._look_later()

        if self.jobs and self._next_look is None:
            seconds = POLL_SECONDS * (2 + len(self.jobs) / 200)
            self._next_look = asyncio.get_running_loop().call_later(seconds, look)

    async def _drop_cancelled(self) -> None:
        """A cancelled run's writes are refused already, but a model or a tool may still be at work for it."""
        with suppress(RetinueError):
            for run_id in await self._store.cancelled(list(self.jobs)):
                if job := self.jobs.get(run_id):
                    job.drop()

    async def _was_cancelled(self, run_id: str) -> bool:
        """Whoever cancels takes the lease a moment before they store why."""
        for _ in range(POLLS_FOR_A_CANCELLATION):
            if await self._store.cancelled([run_id]):
                return True
            await asyncio.sleep(POLL_SECONDS)
        return False

    @asynccontextmanager
    async def _turn(self, job: Job) -> AsyncIterator[None]:
        """Wait for the run's turn in its session, and then for a place at work.

        This loop's turns keep their order by a lock, and the journal keeps other processes' out.
        """
        run, key = job.run, session_of(job.run.state.started)
        in_order = self._sessions.setdefault(key, asyncio.Lock()) if key else None
        if in_order and in_order.locked():
            job.is_queued = True
            await run.commit()
        async with in_order or nullcontext():
            while key and not await run.lock_session(key):
                job.is_queued = True
                await asyncio.sleep(POLL_SECONDS)
            self._line.append(place := asyncio.get_running_loop().create_future())
            self._let_in()
            job.is_queued |= not place.done()
            try:
                await place
                if job.is_queued:
                    run.record(RunResumed())  # so that the wait does not count against its time limit
                job.is_queued = False
                yield
            finally:
                self._at_work -= not place.cancelled()
                self._let_in()

    def _let_in(self) -> None:
        """The line is a semaphore whose size may change."""
        while self._line and self._at_work < self._concurrency():
            if not (place := self._line.popleft()).cancelled():
                self._at_work += 1
                place.set_result(None)
