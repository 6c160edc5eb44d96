"""Many runs under one budget. Each is known by a key, so that asking again finds it in the journal."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from retinue.config.schema import TeamConfig
from retinue.errors import RetinueError
from retinue.experiments.schema import Budget
from retinue.journal.store import RunHeld, RunSummary, Store, UnknownRun
from retinue.models.base import Message
from retinue.run.capabilities.memory import PARTITION_LABEL
from retinue.run.core.executor import Executor
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run
from retinue.run.core.sessions import read_state
from retinue.run.runner import RECORDED_LABEL, Runner
from retinue.run.service import RunService

T = TypeVar("T")


class BudgetSpent(RetinueError):
    """The run was not started."""


class Allowance:
    """The budget and the rate limit. Runs that are read back from the journal touch neither."""

    def __init__(self, budget: Budget, runs_per_minute: float | None) -> None:
        self._budget = budget
        self._interval = 60 / runs_per_minute if runs_per_minute else 0
        self._next_start = 0.0
        self._turn = asyncio.Lock()
        self.tokens, self.cost = 0, 0.0
        self.has_unpriced_runs = False

    async def admit(self) -> None:
        now = asyncio.get_running_loop().time
        async with self._turn:
            self._check_budget()
            await asyncio.sleep(self._next_start - now())
            self._check_budget()
            self._next_start = now() + self._interval

    def charge(self, result: Result, already: RunSummary | None = None) -> None:
        """Count what a run has used, beyond what it had used when it stopped before."""
        usage = result.usage
        if already:
            self.tokens -= already.input_tokens + already.output_tokens
            self.cost -= already.cost or 0
        self.tokens += usage.input_tokens + usage.output_tokens
        self.cost += usage.cost or 0
        self.has_unpriced_runs |= usage.unpriced > 0 or (usage.cost is None and usage.steps > 0)

    def _check_budget(self) -> None:
        budget = self._budget
        if budget.tokens and self.tokens >= budget.tokens:
            raise BudgetSpent(f"The budget of {budget.tokens:,} tokens is spent.")
        if budget.cost and self.cost >= budget.cost:
            raise BudgetSpent(f"The budget of ${budget.cost:g} is spent.")
        if budget.cost and self.has_unpriced_runs:
            raise BudgetSpent("The model's price is not known, so budget.cost cannot be kept. Set llm.price.")


@dataclass(frozen=True, slots=True)
class Job:
    key: str
    runner: Runner
    input: Any
    context: dict[str, Any]
    labels: dict[str, str]
    retries_failure: bool = False
    history: Sequence[Message] = ()
    session: str | None = None
    user: str | None = None
    deps: Any = None
    executor: Executor | None = None
    """Answers its tool calls from a recording."""
    is_local: bool = False
    """Whether it must run in this process, even if the team has workers."""
    is_real_work: bool = False
    """Unlike a trial, it has effects that count. It starts again only if it has done nothing yet."""
    is_admitted: bool = False
    """Whether it is part of something that the budget has already let start."""


class JournaledRuns:
    """Teams are opened when a run first needs them, and stay open until `opened` closes."""

    def __init__(self, store: Store, allowance: Allowance, opened: AsyncExitStack) -> None:
        self._store = store
        self._allowance = allowance
        self._opened = opened
        self._opening = asyncio.Lock()
        self._open_runners: set[Runner] = set()
        self.service = RunService(store)
        self.has_workers = False

    async def result(self, job: Job) -> tuple[Result, bool]:
        """The job's result, and whether it took any work now."""
        attempts, last = await last_attempt(self._store, job.key)
        if last and job.is_real_work and (continued := await self._continue(job, last)):
            return continued
        if last and is_settled(last, job.retries_failure):
            result = await self.stored(last.run_id)
            if not _can_go_on(result):
                return result, False
        if not job.is_admitted:
            await self.admit()
        if last and last.status != "failed":
            result = await self._resume(job, last.run_id)
            self._allowance.charge(result, already=last)
            if not _was_cut_off(result):
                return result, True
            await self.service.cancel(last.run_id)  # which also takes it out of its session
        result = await self._start(job, _run_id(job.key, attempts + 1))
        self._allowance.charge(result)
        return result, True

    async def _continue(self, job: Job, last: RunSummary) -> tuple[Result, bool] | None:
        """Real work stands or is resumed. None for a failure that is better begun again."""
        result = await self.stored(last.run_id)
        if last.status == "failed" and job.retries_failure:
            if not (result.steps or any(message["role"] == "tool" for message in result.messages)):
                return None
        elif last.status in ("completed", "cancelled", "failed") or _needs_a_person(result):
            return result, False
        await self.admit()
        result = await self._resume(job, last.run_id)
        self._allowance.charge(result, already=last)
        return result, True

    async def admit(self) -> None:
        """Wait for the rate limit. Raises `BudgetSpent`."""
        await self._allowance.admit()

    async def stored(self, run_id: str) -> Result:
        return result_of(await read_state(self._store, run_id))

    async def _start(self, job: Job, run_id: str) -> Result:
        await self._open(job)
        labels = job.labels | {PARTITION_LABEL: job.session or run_id}
        if job.executor:
            labels[RECORDED_LABEL] = "yes"
        run = await job.runner.begin(
            job.input,
            context=job.context,
            run_id=run_id,
            labels=labels,
            session=job.session,
            history=job.history,
            user=job.user,
            deps=job.deps,
        )
        if self._is_for_workers(job):
            return await self.service.result(await self.service.submit(job.runner, run))
        run.executor = job.executor or run.executor
        return await self._drive(job, run)

    async def _resume(self, job: Job, run_id: str) -> Result:
        if self._is_for_workers(job):
            with suppress(RunHeld):  # a worker went on with it while nobody was watching
                await self.service.restart(run_id, job.runner)
            return await self.service.result(run_id)
        await self._open(job)
        return await self._drive(job, await job.runner.reopen(run_id, deps=job.deps, executor=job.executor))

    async def _drive(self, job: Job, run: Run) -> Result:
        try:
            if (result := await self.service.drive(job.runner, run)).status == "cancelled":
                return result
        except Exception:
            # One case that a prompt or a hook cannot take is a failed trial, not the end of the others.
            if run.state.stopped is None or run.state.stopped.status != "failed":
                raise
        return result_of(run.state)

    def _is_for_workers(self, job: Job) -> bool:
        """A team that was built in code, as a judge is, cannot be sent to a worker."""
        return self.has_workers and bool(job.runner.loaded.definition) and not job.is_local

    async def _open(self, job: Job) -> None:
        async with self._opening:
            if job.runner not in self._open_runners and not self._is_for_workers(job):
                await self._opened.enter_async_context(job.runner.team.at_work())
                self._open_runners.add(job.runner)


@asynccontextmanager
async def open_runs(team: TeamConfig, store: Store, allowance: Allowance) -> AsyncIterator[JournaledRuns]:
    """Runs in this process, or on the team's workers if it has a broker."""
    async with AsyncExitStack() as opened:
        runs = JournaledRuns(store, allowance, opened)
        if team.broker:
            await opened.enter_async_context(runs.service.connected(team))
            runs.has_workers = True
        yield runs


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Work on that many items at a time, reading them lazily. An exception cancels the others."""
    remaining = iter(items)

    async def work_through() -> None:
        for item in remaining:
            await work(item)

    tasks = [asyncio.create_task(work_through()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():  # a second cancellation would cut short a run's last commit
                task.cancel()
        await asyncio.wait(tasks)


async def last_attempt(store: Store, key: str) -> tuple[int, RunSummary | None]:
    attempts, last = 0, None
    with suppress(UnknownRun):
        while True:
            last = await store.summary(_run_id(key, attempts + 1))
            attempts += 1
    return attempts, last


def is_settled(run: RunSummary, retries_failure: bool) -> bool:
    """A failure stands, unless no model ever replied: a server that was down says nothing of a team."""
    if run.status == "failed":
        return run.steps > 0 and not retries_failure
    return run.status in ("completed", "cancelled", "waiting")


def _run_id(key: str, attempt: int) -> str:
    return key if attempt == 1 else f"{key}-{attempt}"


def _needs_a_person(result: Result) -> bool:
    is_due = not result.pending or any(asked.has_expired(time.time()) for asked in result.pending)
    return result.status == "waiting" and not is_due


def _can_go_on(result: Result) -> bool:
    return result.status == "waiting" and (not _needs_a_person(result) or _was_cut_off(result))


def _was_cut_off(result: Result) -> bool:
    """An interruption in the middle of a tool is no fault of the variant, so the trial starts again."""
    return any(waiting.reason == "unknown_outcome" for waiting in result.pending)
