"""Takes jobs from the queue and drives their runs. The journal decides who may work on what."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Self

from retinue.config.load import LoadedTeam
from retinue.errors import InputError, RetinueError
from retinue.journal.events import RunResumed
from retinue.journal.postgres import PostgresStore
from retinue.journal.postgres_backlog import Backlog
from retinue.journal.store import JournalUnavailable, Lease, LeaseLost, RunHeld
from retinue.queue.jetstream import Job, WorkQueue
from retinue.queue.notifications import Reporter
from retinue.run.backends.local import LocalBackend
from retinue.run.backends.queue import STREAMED
from retinue.run.core.recorder import Recorder
from retinue.run.core.run import Run
from retinue.run.core.sessions import read_state, state_of
from retinue.run.expiry import restart_expired_runs
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.run.workers import poison_runs
from retinue.run.workers.teams import Teams

HAND_BACK_SECONDS = 3
RUNS_PER_SWEEP = 200

logger = logging.getLogger("retinue.worker")


class Worker:
    """Works inside `async with`. On the way out, the runs that it has not finished go back to the queue."""

    def __init__(self, loaded: LoadedTeam) -> None:
        config = loaded.config
        if config.broker is None or config.database.url is None:
            raise InputError(
                "A worker needs a queue and a shared journal. Add to the team file:\n"
                "  broker: {url: nats://HOST:4222}\n  database: {url: postgresql://USER@HOST/NAME}"
            )
        self._url, self._pause = config.database.url, config.broker.takeover_seconds / 3
        self.store = PostgresStore(
            self._url, reconnect_timeout=math.inf, idle_timeout=config.broker.takeover_seconds
        )
        self.queue = WorkQueue(config.broker, config.name)
        self.concurrency = config.broker.concurrency
        self._backlog = Backlog(self.store, config.name)
        self._local = LocalBackend(self.store, lambda: math.inf)
        self._teams = Teams(loaded, self.store)
        self._slots = asyncio.Semaphore(self.concurrency)
        self._alone = asyncio.Semaphore(poison_runs.MAX_ALONE_AT_ONCE)
        self._at_work: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._has_taken_a_job = False

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opening:
            opening.push_async_callback(self.store.aclose)
            await self._backlog.size()  # a wrong address shows now
            await self.queue.open()
            opening.push_async_callback(self.queue.aclose)
            await opening.enter_async_context(self._teams.own.team.at_work())
            opening.push_async_callback(self._teams.aclose)
            self._opened = opening.pop_all()
        self._intake = [
            asyncio.create_task(self._take_jobs()),
            asyncio.create_task(self._repeat(self._sweep, self._pause)),
            asyncio.create_task(restart_expired_runs(RunService(self.store, self._teams.own))),
        ]
        self._upkeep = [asyncio.create_task(self._repeat(self._keep_jobs, self._pause))]
        return self

    async def drain(self) -> None:
        """Take no more jobs, and wait for the runs in hand."""
        for task in self._intake:
            task.cancel()
        await asyncio.wait(self._intake + [task for _, task in self._at_work.values()])

    async def __aexit__(self, *exception: object) -> None:
        tasks = [*self._intake, *self._upkeep, *(task for _, task in self._at_work.values())]
        for task in tasks:
            task.cancel()
        if (await asyncio.wait(tasks, timeout=HAND_BACK_SECONDS))[1]:
            self.store.link.close()  # stop waiting for a journal that is away
        await self._opened.aclose()

    async def _take_jobs(self) -> None:
        while True:
            await self._slots.acquire()
            job = await self.queue.next_job()
            if job.run_id in self._at_work:
                await job.give_back(after=self._pause)
                self._slots.release()
            else:
                self._at_work[job.run_id] = job, asyncio.create_task(self._handle(job))

    async def _repeat(self, chore: Callable[[], Awaitable[None]], pause: float) -> None:
        while True:
            try:
                await chore()
            except RetinueError as error:
                logger.warning("%s", error)
            await asyncio.sleep(pause)

    async def _keep_jobs(self) -> None:
        for job, _ in list(self._at_work.values()):
            await job.keep()

    async def _sweep(self) -> None:
        """Queue the oldest runs that nobody has. Their jobs may never have been sent, or have been lost."""
        await self.queue.repair()
        if self._has_taken_a_job or len(self._at_work) < self.concurrency:  # else doubles would pile up
            self._has_taken_a_job = False
            await asyncio.gather(*(self.queue.put(*run) for run in await self._backlog.ready(RUNS_PER_SWEEP)))

    async def _handle(self, job: Job) -> None:
        self._has_taken_a_job = True
        try:
            if lease := await self._backlog.take(job.run_id):
                await self._work_under(lease)
            await job.done()
        except (RunHeld, LeaseLost) as error:
            if isinstance(error, LeaseLost):
                logger.warning(
                    "Leaving run %s: it was cancelled, or another process has taken over.", job.run_id
                )
            await job.give_back(after=self._pause)
        except Exception as error:
            logger.error("Run %s: %s", job.run_id, error, exc_info=not isinstance(error, RetinueError))
            await job.give_back(after=self._pause)
        except asyncio.CancelledError:
            await job.give_back()
            raise
        finally:
            del self._at_work[job.run_id]
            self._slots.release()

    async def _work_under(self, lease: Lease) -> None:
        reporter = Reporter(self.queue, lease.run_id)
        try:
            events = await self.store.events(lease.run_id)
            run = Recorder(
                self.store, lease, await state_of(self.store, events), self._teams.own.team.redactor
            )
            run.listener = reporter
            run.record(RunResumed())
            await run.commit()  # from here on, the death of this process counts against the run
            await self._attempt(run, poison_runs.count_deaths(events))
        except BaseException:
            await self.store.release(lease)
            raise
        finally:
            await reporter.sign_off()
        if stopped := run.state.stopped:
            level = logging.WARNING if stopped.status == "failed" else logging.INFO
            logger.log(level, "Run %s %s. %s", run.id, stopped.status, stopped.error or "")
        if next_turn := await self._backlog.next_turn(run.state.started):
            await self.queue.put(next_turn)

    async def _attempt(self, run: Recorder, deaths: int) -> None:
        key = run.state.definition or ""
        try:
            if deaths >= poison_runs.MAX_DEATHS:
                await run.stop("failed", error=poison_runs.cause_of_death(run.state, deaths))
            elif deaths >= poison_runs.DEATHS_OF_A_SUSPECT:
                await self._attempt_alone(run, key, deaths)
            else:
                await self._drive(run, await self._teams.runner(key))
        except (LeaseLost, JournalUnavailable):
            raise
        except RetinueError as error:
            if run.state.stopped is None:
                await run.stop("failed", error=f"The worker cannot set up the run's team. {error}")

    async def _drive(self, taken: Recorder, runner: Runner) -> None:
        runner.check_can_resume(taken.state)
        run = Run(runner.team, self.store, taken.lease, taken.state)
        run.listener, run.streams_text = taken.listener, STREAMED in run.state.started.labels
        await runner.note_differences(run)
        if (await self._local.drive(runner, run, if_cancelled="queued")).status == "cancelled":
            taken.state = await read_state(self.store, run.id)

    async def _attempt_alone(self, run: Recorder, key: str, deaths: int) -> None:
        async with self._alone:
            logger.warning("Run %s was with %d workers that died, so it runs alone.", run.id, deaths)
            exit_status = await poison_runs.drive_alone(
                self._url, await self._teams.definition(key), run.lease
            )
        run.state = await read_state(self.store, run.id)
        if run.state.stopped is None and exit_status:
            await run.stop("failed", error=poison_runs.cause_of_death(run.state, deaths, exit_status))
        await self.store.release(run.lease)
