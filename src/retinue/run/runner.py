"""Begins runs of one team, reopens them from the journal, and drives them until they stop."""

import asyncio
import inspect
import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypedDict, Unpack

from retinue.config.code import resolve
from retinue.config.load import LoadedTeam
from retinue.errors import InputError, Refusal, RetinueError
from retinue.journal.events import Answered, Noted, RunResumed, RunStarted, SignalHeeded, Status
from retinue.journal.open import open_store
from retinue.journal.store import Lease, LeaseLost, RunExists, Store, check_is_team_run
from retinue.models.base import Message
from retinue.run.capabilities import capabilities_for
from retinue.run.capabilities.user_limits import UserLimits
from retinue.run.core.admission import admit_history, admit_input, as_context, as_name
from retinue.run.core.capability import Capability
from retinue.run.core.executor import Executor
from retinue.run.core.halt import Failure, Halt, Waiting
from retinue.run.core.hooks import call_user_code
from retinue.run.core.limits import limit_reached
from retinue.run.core.recorder import Listener
from retinue.run.core.result import Result, result_of
from retinue.run.core.run import Run, random_id
from retinue.run.core.sessions import join_session, read_state
from retinue.run.core.state import Earlier, RunState
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.flows import flow_for
from retinue.run.flows.typed import in_asked_type
from retinue.run.stored import changed_code, check_folder, store_team
from retinue.tools.base import Content, Context

RECORDED_LABEL = "recorded"
"""The label of a trial whose tool calls are answered from a recording."""
DEPS_MISSING = "This run began with `deps`, and goes on without them. Pass them to `resume`, or set `deps:`."


class RunOptions(TypedDict, total=False):
    """All that a new run can be given beside its input."""

    session: str | None
    user: str | None
    context: dict[str, Any] | None
    history: Sequence[Message]
    deps: Any
    output: Any
    run_id: str | None
    caller: str | None
    labels: dict[str, str] | None
    kind: str


class Runner:
    """One version of a team, ready to work. `RunService` decides when and where its runs do.

    `begin` and `reopen` give a `Run` whose listener, executor and clock can be set before `drive`.
    """

    def __init__(self, loaded: LoadedTeam, store: Store | None = None) -> None:
        self.loaded = loaded
        self.config = loaded.config
        self.store = store or open_store(self.config.database)
        capabilities = capabilities_for(self.config, self.store)
        self._user_limits = None
        if limits := self.config.limits.per_user:
            self._user_limits = UserLimits(limits, self.store)
            capabilities.insert(0, self._user_limits)
        self.team = TeamRuntime(self.config, capabilities, loaded.secrets)
        if self.config.dialogues:  # Unlike the other capabilities, this one starts runs of its own.
            from retinue.run.dialogues.roles import Roles

            self.team.add(Roles(self.config.dialogues, self.team, self.store, self.begin_move))
        self._make_deps = resolve(self.config.deps)
        self._deps_take_caller = takes_caller(self._make_deps)
        self._keys: tuple[str | None, str | None] | None = None

    async def begin(self, input: Content, **options: Unpack[RunOptions]) -> Run:
        """A new run. It reaches the journal at its first commit, which raises `RunExists` for a used id."""
        definition, code = await self.stored_keys()
        started = RunStarted(
            run_id=options.get("run_id") or random_id(),
            team=self.config.name,
            kind=options.get("kind", "run"),
            context=as_context(options.get("context")),
            session=as_name("session", options.get("session")),
            user=as_name("user", options.get("user")),
            caller=options.get("caller"),
            labels=options.get("labels") or {},
            definition=definition,
            code=code,
            folder=os.getcwd(),  # noqa: PTH109 - a Path costs ten times as much
            has_deps=(deps := options.get("deps")) is not None,
        )
        if self._user_limits:
            await self._user_limits.admit(started)
        started.output_schema = self.team.ask_for_type(started.run_id, options.get("output"))
        try:
            if hooks := self.team.hooks.input:
                deps = await self._deps(deps, started)
            seen = Context(started.context, deps, run_id=started.run_id, user=started.user)
            seen.caller = started.caller
            history = await admit_history(options.get("history", ()), hooks, seen)
            started.input, started.history = await admit_input(input, hooks, seen), history
        except (Refusal, Failure) as refusal:
            started.refusal = f"The input was refused: {refusal}"
        given = started.context
        redact = self.team.redactor.value
        started.input = redact(started.input)
        started.context, started.history = (
            given and redact(given),
            started.history and redact(started.history),
        )
        run = Run(self.team, self.store, Lease(started.run_id), RunState(started, Earlier()), deps)
        run.unredacted_context = given
        run.record(started)
        return run

    async def begin_move(self, briefing: str, labels: dict[str, str]) -> Run:
        """A run for one move in a dialogue that no run of this team has opened."""
        run = await self.begin(briefing, labels=labels, kind="move")
        run.deps = await self._deps(run.deps, run.state.started)
        return run

    async def reopen(
        self,
        run_id: str,
        *,
        deps: Any = None,
        output: Any = None,
        listener: Listener | None = None,
        executor: Executor | None = None,
    ) -> Run:
        """Take over a stored run. Driving one that has already finished only returns its result."""
        self.team.ask_for_type(run_id, output)
        lease = await self.store.claim(run_id)
        try:
            run = Run(self.team, self.store, lease, await read_state(self.store, run_id), deps)
            self.check_can_resume(run.state, has_recording=executor is not None)
            run.listener, run.executor = listener, executor or run.executor
            if not run.state.is_finished:
                run.record(RunResumed(definition=(await self.stored_keys())[0]))
                await self.note_differences(run)
                await run.commit()
        except BaseException:
            await self.store.release(lease)
            raise
        return run

    def check_can_resume(self, state: RunState, *, here: bool = True, has_recording: bool = False) -> None:
        started = state.started
        check_is_team_run(started.run_id, started.kind, "resumed")
        if started.team != self.config.name:
            raise InputError(
                f"Run {started.run_id} belongs to the team '{started.team}', not to '{self.config.name}'."
            )
        if RECORDED_LABEL in started.labels and not (has_recording or state.is_finished):
            raise InputError(
                f"Run {started.run_id} is a trial with recorded calls, and here its tools would really run. "
                "Decide with `retinue approve` or `deny`, and run its experiment again."
            )
        if here and not state.is_finished:
            check_folder(started, self.config)

    async def note_differences(self, run: Run) -> None:
        """Journal what a resumed run does not have as it began."""
        if warning := await changed_code(self.store, run.state.started):
            run.record(Noted(text=warning))
        if run.state.started.has_deps and run.deps is None and self._make_deps is None:
            run.record(Noted(text=DEPS_MISSING))

    async def drive(
        self,
        run: Run,
        *,
        if_cancelled: Status = "interrupted",
        turn: AbstractAsyncContextManager[object] | None = None,
    ) -> Result:
        """Work until the run stops, inside `turn`, which may first make it wait.

        A failed run is returned as a result. Bad input, a lost lease, bugs and the task's cancellation raise;
        after the last, the run stands as `if_cancelled`.
        """
        async with AsyncExitStack() as held:
            try:
                if not run.state.is_finished:
                    await self._work_and_stop(run, if_cancelled, held, turn)
                    return self.result_of(run)
            except (RunExists, LeaseLost):
                raise
            except BaseException:  # It may be the journal that failed, and then the run is still held.
                await self.store.release(run.lease)
                raise
        await self.store.release(run.lease)
        return self.result_of(run)

    async def _work_and_stop(
        self,
        run: Run,
        if_cancelled: Status,
        held: AsyncExitStack,
        turn: AbstractAsyncContextManager[object] | None,
    ) -> None:
        for capability in self.team.having(Capability.watch):
            capability.watch(run)
        try:
            if turn:
                await held.enter_async_context(turn)
            await run.stop("completed", answer=await self._work(run))
        except (LeaseLost, RunExists):
            raise
        except Halt as halt:
            await _stop_for(halt, run)
        except Exception as error:
            await run.stop("failed", error=str(error) or repr(error))
            is_bad_input = isinstance(error, InputError) and not run.state.steps  # and so nothing has run
            if is_bad_input or not isinstance(error, RetinueError):
                raise
        except BaseException:
            if run.state.stopped is None:
                task = asyncio.current_task()
                await run.stop(if_cancelled if task and task.cancelling() else "interrupted")
            raise

    async def _work(self, run: Run) -> Answered:
        if refusal := run.state.started.refusal:
            raise Failure(refusal)
        await join_session(run)
        seconds = self.config.limits.seconds
        async with self.team.at_work():
            try:
                async with asyncio.timeout(seconds - run.state.seconds) as limit:
                    run.deps = await self._deps(run.deps, run.state.started)
                    return await in_asked_type(run, await flow_for(self.config)(run))
            except TimeoutError:
                if limit.expired():
                    raise limit_reached("seconds", f"{seconds:g} seconds") from None
                raise
            finally:
                if self._user_limits:
                    await self._user_limits.charge(run)

    async def _deps(self, given: Any, started: RunStarted) -> Any:
        if given is not None or (make := self._make_deps) is None:
            return given
        caller = [started.caller] if self._deps_take_caller else []
        return await call_user_code(make, started.user, *caller)

    def result_of(self, run: Run) -> Result:
        result = result_of(run.state)
        result.output = run.answers.output()
        return result

    async def stored_keys(self) -> tuple[str | None, str | None]:
        """The keys under which the journal keeps this team and its code's checksums."""
        self._keys = self._keys or await store_team(self.store, self.loaded)
        return self._keys


def takes_caller(make_deps: Any) -> bool:
    """Whether a team's `deps` function asks whose user it is given. Two callers may each have an "ada"."""
    try:
        return list(inspect.signature(make_deps).parameters)[1:2] == ["caller"]
    except (TypeError, ValueError):
        return False


async def _stop_for(halt: Halt, run: Run) -> None:
    if not (isinstance(halt, Waiting) and run.is_pause_asked):
        await run.stop(halt.status, error=halt.reason)
    elif any(signal.kind == "cancel" for signal in run.signals):
        await run.stop("cancelled", error="The run was cancelled.")
    else:
        while run.is_pause_asked:
            run.record(SignalHeeded(signal="pause"))
        await run.stop("paused")
