"""`RunService`, the one owner of a run's life. Every front end calls it, so all behave alike."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from pydantic_core import to_json

from retinue.config.load import restore_team
from retinue.config.schema import TeamConfig
from retinue.errors import InputError, RetinueError
from retinue.journal.events import CallWaiting, Event, RunStopped
from retinue.journal.store import (
    LeaseLost,
    RunFilter,
    RunHeld,
    RunSummary,
    Signal,
    Store,
    UnknownRun,
    check_is_team_run,
)
from retinue.run.backends.local import POLL_SECONDS, LocalBackend, logger
from retinue.run.core.answers import Answers
from retinue.run.core.approval import NotWaiting, decide
from retinue.run.core.recorder import Listener, Recorder
from retinue.run.core.redaction import Redactor
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run
from retinue.run.core.sessions import read_state
from retinue.run.core.state import RunState, fold
from retinue.run.fork import fork
from retinue.run.runner import Runner, RunOptions
from retinue.run.statuses import FINISHED, UNDER_WAY, check_can_be
from retinue.run.stored import check_folder, definition_of, pending_calls, stored_team, with_given_secrets
from retinue.tools.base import Content

if TYPE_CHECKING:
    from retinue.run.backends.queue import QueueBackend

CLAIM_ATTEMPTS = 20
REMOVED_AT_ONCE = 500
MAX_VERSIONS_KEPT = 100
MAX_FEEDBACK_CHARACTERS = 100_000


class RunService:
    """Starts, steers and reads the runs of one journal.

    `runner` is the team that new runs get. Without one, the service can still act on stored runs.
    `run` and `resume` work in the caller's task. `start`, `restart` and `fork` return at once, and leave
    the work to the team's workers if it has a broker, or else to the background of this process.
    """

    def __init__(
        self, store: Store, runner: Runner | None = None, concurrency: Callable[[], float] = lambda: math.inf
    ) -> None:
        self.store, self.runner = store, runner
        self._concurrency = concurrency
        self._backends: dict[asyncio.AbstractEventLoop, LocalBackend] = {}
        self._queue: QueueBackend | None = None
        self._versions: dict[tuple[str | None, str | None], Runner] = {}
        """The teams that runs began with here. The journal keeps their definitions, but not their code."""

    @asynccontextmanager
    async def connected(self, team: TeamConfig) -> AsyncIterator[None]:
        """Keep the connection to the team's broker open, if it has one. Otherwise each use opens its own."""
        async with self._queue_of(team) if team.broker else nullcontext() as self._queue:
            try:
                yield
            finally:
                self._queue = None

    async def aclose(self) -> None:
        """Interrupt the runs in the background. They can be resumed."""
        await self.local.interrupt()

    @property
    def local(self) -> LocalBackend:
        """This event loop's runs. Another thread's are like another process's: known through the journal."""
        if (loop := asyncio.get_running_loop()) not in self._backends:
            self._backends = {old: each for old, each in self._backends.items() if not old.is_closed()}
            self._backends[loop] = LocalBackend(self.store, self._concurrency)
        return self._backends[loop]

    @property
    def is_connected(self) -> bool:
        return self._queue is None or self._queue.is_connected

    # Starting

    async def run(
        self,
        input: Content,
        *,
        listener: Listener | None = None,
        streams_text: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Work on a new run until it stops, with any status."""
        run = await self._own.begin(input, **options)
        run.listener, run.streams_text = listener, streams_text
        return await self.drive(self._own, run)

    async def start(
        self, input: Content, *, streams_text: bool = False, **options: Unpack[RunOptions]
    ) -> str:
        """Store a new run, set it going, and return its id."""
        run = await (runner := self._own).begin(input, **options)
        run.streams_text = streams_text
        self._versions[await runner.stored_keys()] = runner
        if len(self._versions) > MAX_VERSIONS_KEPT:
            del self._versions[next(iter(self._versions))]
        return await self.submit(runner, run)

    async def drive(self, runner: Runner, run: Run) -> Result:
        """As `run`, for one that the caller has begun or reopened itself, with any version of a team."""
        return await self.local.drive(runner, run)

    async def submit(self, runner: Runner, run: Run) -> str:
        """As `start`, for one that the caller has begun itself. Live `deps` keep it in this process."""
        if _has_workers(runner) and not run.state.started.has_deps:
            async with self._workers(runner) as workers:
                await workers.submit(run)
        else:
            await self.local.submit(runner, run)
        return run.id

    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        output: Any = None,
        listener: Listener | None = None,
        streams_text: bool = False,
    ) -> Result:
        """Work on a stopped run with this service's team, until it stops again."""
        run = await self._own.reopen(run_id, deps=deps, output=output, listener=listener)
        run.streams_text = streams_text
        return await self.drive(self._own, run)

    async def restart(self, run_id: str, runner: Runner | None = None) -> None:
        """Set a stopped run going again, by default with the team that it had. Raises `RunHeld`."""
        if (await self.store.summary(run_id)).status in (*FINISHED, "queued"):
            return
        runner = runner or await self._runner_of(run_id)
        if not _has_workers(runner):
            run = await runner.reopen(run_id)
            run.streams_text = True
            await self.local.submit(runner, run)
            return
        async with self._workers(runner) as workers, self._claimed(run_id) as claimed:
            if not claimed.state.is_finished:
                await workers.resume(claimed)

    async def fork(self, run_id: str, after: int, overlays: Iterable[Any] = ()) -> str:
        """Start a new run from a stored one's events up to `after`, with its team under the overlays."""
        runner = Runner(await stored_team(self.store, run_id, overlays), self.store)
        if not _has_workers(runner):
            check_folder((await self._state(run_id)).started, runner.config)
        run = await fork(runner, run_id, after)
        run.streams_text = True
        return await self.submit(runner, run)

    # Steering

    async def decide(
        self,
        run_id: str,
        *,
        approved: bool,
        call: str | None = None,
        result: str | None = None,
        reason: str = "",
        by: str | None = None,
        arguments: dict[str, Any] | None = None,
        then_restart: bool = False,
    ) -> list[CallWaiting]:
        """Decide one waiting call, or else each, and return those. If this raises, nothing was stored.

        `arguments` take the place of all of the call's own, and `by` is who decided.
        With `then_restart`, the last decision that a run waits for also sets it going.
        """
        summary = await self.store.summary(run_id)
        if summary.status == "cancelled":
            raise NotWaiting(f"Run {run_id} is already cancelled, so there is nothing to decide.")
        runner = None
        if (
            then_restart and summary.status != "paused" and summary.kind != "move"
        ):  # A move goes on by itself.
            state = await self._state(run_id)
            if state.pending and (state.definition or self.runner):
                runner = await self._runner_of(run_id)
                runner.check_can_resume(state, here=not _has_workers(runner))
        redactor = await self._redactor(run_id, runner) if result or reason or arguments else Redactor()
        async with self._claimed(run_id, redactor) as run:
            noted = {asked.call: asked for asked in await pending_calls(self.store, run.state)}
            decided = await decide(
                run, approved=approved, call=call, result=result, reason=reason, by=by, arguments=arguments
            )
        if runner and not run.state.pending:
            await self._restart_after_decision(run_id, runner)
        return [noted[asked.call] for asked in decided]

    async def pause(self, run_id: str) -> None:
        """Stop the run, delegates too, before its next model call. Pausing twice is pausing once."""
        if (summary := await self.store.summary(run_id)).status != "paused":
            check_can_be("paused", summary)
            # Pauses with the same text are one pause, so two that race cannot stop the run twice.
            if not (state := await self._state(run_id)).stopped or state.stopped.status == "queued":
                await self.store.signal(run_id, Signal("pause", str(state.signals_heeded["pause"])))

    async def add_message(self, run_id: str, text: str) -> None:
        """Give the run a message, which its model reads before its next reply."""
        check_can_be("sent a message", await self.store.summary(run_id))
        await self.store.signal(run_id, Signal("message", (await self._redactor(run_id)).text(text)))

    async def cancel(self, run_id: str) -> bool:
        """End a run for good, wherever it is at work. False if it had completed, and so stays as it is.

        This takes the run's lease. A tool starts only once its start is stored, so from here on none does.
        """
        while (summary := await self.store.summary(run_id)).status not in FINISHED:
            check_is_team_run(run_id, summary.kind, "cancelled")
            with suppress(LeaseLost):  # to someone else who cancels it
                async with self._claimed(run_id, force=True) as run:
                    if not run.state.is_finished:
                        await run.stop("cancelled", error="The run was cancelled.")
                if self._queue:
                    await self._queue.announce_cancellation(run.state.started)
        if job := self.local.jobs.get(run_id):
            job.drop()
        return summary.status == "cancelled"

    async def abandon(self, run: RunSummary) -> None:
        """Make sure that no more work is done for a run that is about to be removed."""
        if run.kind == "run" and run.status not in FINISHED:
            await self.cancel(run.run_id)
        if job := self.local.jobs.get(run.run_id):
            await job.ended.wait()

    async def remove(self, run_ids: list[str]) -> None:
        """Delete runs, whatever their status and whoever holds them."""
        for start in range(0, len(run_ids), REMOVED_AT_ONCE):
            some = run_ids[start : start + REMOVED_AT_ONCE]
            if await self.store.remove(some, stopped_before=math.inf) == len(some):
                continue
            for run_id in some:
                with suppress(UnknownRun):
                    lease = await self.store.claim(run_id, force=True)
                    seq = (await self.store.events(run_id))[-1].seq
                    await self.store.append(lease, [RunStopped(seq=seq + 1, status="cancelled")])
                    if not await self.store.remove([run_id], stopped_before=math.inf):
                        raise RunHeld(run_id)

    async def feedback(self, run_id: str, *, good: bool, note: str = "", expected: Any = None) -> None:
        """Store a person's judgement of a run, in place of any before. `expected` is text or JSON."""
        if not isinstance(good, bool) or not isinstance(note, str):
            raise InputError("In feedback, `good` is True or False, and `note` is text.")
        if not isinstance(expected, str | None):
            expected = to_json(expected, fallback=str).decode()
        if max(len(note), len(expected or "")) > MAX_FEEDBACK_CHARACTERS:
            raise InputError(f"A note or an expected answer is over {MAX_FEEDBACK_CHARACTERS:,} characters.")
        check_is_team_run(run_id, (await self.store.summary(run_id)).kind, "given feedback")
        if note or expected:
            note, expected = (await self._redactor(run_id)).value([note, expected])
        await self.store.rate(run_id, "good" if good else "bad", note, expected)

    # Reading

    async def read(self, run_id: str, *, typed: bool = False) -> Result:
        """The run as it stands now. Its output is text or JSON, or if `typed` of the user's type."""
        summary, state = await self.summary(run_id), await read_state(self.store, run_id)
        result = result_of(state)
        if state.stopped is None:  # The events cannot tell that a run waits its turn, or has lost its owner.
            result.status = summary.status if summary.status in ("queued", "interrupted") else "running"
        if typed and self.runner and self.runner.config.name == summary.team:
            result.output = Answers(self.runner.team, state).output()
        result.pending = await pending_calls(self.store, state)
        return result

    async def result(self, run_id: str, *, typed: bool = False) -> Result:
        """Wait until the run stops, with any status, and give it as `read` does."""
        while True:
            if job := self.local.jobs.get(run_id):
                await job.ended.wait()
                if job.result:
                    stopped = job.run.state.stopped
                    return job.result if typed else replace(job.result, output=stopped and stopped.output)
            elif (await self.store.summary(run_id)).status not in UNDER_WAY:
                return await self.read(run_id, typed=typed)
            elif self._hears_workers:
                async with self._workers(self.runner) as workers:
                    await workers.wait(run_id)
            else:
                await asyncio.sleep(POLL_SECONDS)

    async def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The run's events with `seq` above `after`, as they happen, until it stops."""
        while (job := self.local.jobs.get(run_id)) is None:
            is_under_way = (await self.store.summary(run_id)).status in UNDER_WAY
            if is_under_way and self._hears_workers:
                async with (
                    self._workers(self.runner) as workers,
                    aclosing(workers.follow(run_id, after)) as told,
                ):
                    async for event in told:
                        yield event
                return
            for event in await self.store.events(run_id, after):
                after = event.seq
                yield event
            if not is_under_way:
                return
            await asyncio.sleep(POLL_SECONDS)
        async for event in self.local.follow(job, after):
            yield event

    async def summary(self, run_id: str) -> RunSummary:
        return self._as_known_here(await self.store.summary(run_id))

    async def runs(self, where: RunFilter, limit: int) -> list[RunSummary]:
        """Newest first."""
        return list(map(self._as_known_here, await self.store.runs(where, limit)))

    async def backlog(self) -> int:
        """How many runs are at work or wait for their turn."""
        return await self._queue.backlog() if self._queue else len(self.local.jobs)

    @property
    def _own(self) -> Runner:
        assert self.runner, "this service has no team of its own"
        return self.runner

    def _as_known_here(self, summary: RunSummary) -> RunSummary:
        job = self.local.jobs.get(summary.run_id)
        return replace(summary, status="queued") if job and job.is_queued else summary

    async def _state(self, run_id: str) -> RunState:
        return fold(await self.store.events(run_id))

    async def _runner_of(self, run_id: str) -> Runner:
        """The run's own version of its team, with today's secrets. Its own code too, if still loaded."""
        state = await self._state(run_id)
        kept = self._versions.get((state.definition, state.started.code))
        if self.runner and state.definition in (None, (await self.runner.stored_keys())[0]):
            is_same = kept and kept.loaded.secrets == self.runner.loaded.secrets
            return kept if kept and is_same else self.runner
        definition = await definition_of(self.store, run_id)
        if self.runner and self.runner.config.name == state.started.team:
            definition = with_given_secrets(definition, self.runner.config)
        team = await asyncio.to_thread(restore_team, definition)
        if kept and kept.loaded.secrets == team.secrets:
            return kept
        return await asyncio.to_thread(Runner, team, self.store)

    async def _redactor(self, run_id: str, runner: Runner | None = None) -> Redactor:
        """Knows the secrets of the run's team, as far as this process can read them."""
        with suppress(InputError):
            return (runner or self.runner or await self._runner_of(run_id)).team.redactor
        return Redactor()

    async def _restart_after_decision(self, run_id: str, runner: Runner) -> None:
        """The decision stands by now, so nothing here may look like its refusal."""
        try:
            await self.restart(run_id, runner)
        except RunHeld:  # whoever started the run has been quicker
            pass
        except RetinueError as error:
            logger.warning("Run %s has its decision, but needs a resume. %s", run_id, error)

    @asynccontextmanager
    async def _claimed(
        self, run_id: str, redactor: Redactor | None = None, *, force: bool = False
    ) -> AsyncIterator[Recorder]:
        """Hold a run for one change. It is read first, so that it is held for a moment only."""
        state = await self._state(run_id)
        for attempts_left in reversed(range(CLAIM_ATTEMPTS)):
            try:
                lease = await self.store.claim(run_id, force=force)
                break
            except RunHeld:  # A stopped run is held only for another change like this one.
                if not attempts_left or (await self.store.summary(run_id)).status == "running":
                    raise
                await asyncio.sleep(POLL_SECONDS / 2)
        try:
            for event in await self.store.events(run_id, state.seq):
                state.apply(event)
            yield Recorder(self.store, lease, state, redactor or Redactor())
        finally:
            await self.store.release(lease)

    @asynccontextmanager
    async def _workers(self, runner: Runner | None) -> AsyncIterator["QueueBackend"]:
        if self._queue and (runner is None or runner.config.name == self._queue.team):
            yield self._queue
        else:
            async with self._queue_of((runner or self._own).config) as queue:
                yield queue

    @property
    def _hears_workers(self) -> bool:
        return bool(self._queue or (self.runner and _has_workers(self.runner)))

    def _queue_of(self, team: TeamConfig) -> "QueueBackend":
        from retinue.run.backends.queue import QueueBackend

        return QueueBackend(team, self.store)


def _has_workers(runner: Runner) -> bool:
    """A team that was built in code cannot be sent to a worker."""
    return bool(runner.config.broker and runner.loaded.definition)
