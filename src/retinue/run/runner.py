"""Starts runs of one team, reopens them from the journal, and drives them until they stop."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from retinue.config.load import LoadedTeam
from retinue.errors import InputError, Refusal, RetinueError
from retinue.journal.events import Answered, Event, RunResumed, RunStarted, RunStopped, Status
from retinue.journal.open import open_store
from retinue.journal.store import Lease, LeaseLost, RunExists, Store, check_is_team_run
from retinue.models.base import Message
from retinue.run.capabilities import capabilities_for
from retinue.run.core.halt import Failure, Halt
from retinue.run.core.hooks import apply_hooks
from retinue.run.core.limits import limit_reached
from retinue.run.core.result import Result, messages_of, result_of
from retinue.run.core.run import Run, random_id
from retinue.run.core.sessions import Earlier, read_session
from retinue.run.core.state import RunState, fold
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.flows import flow_for
from retinue.run.flows.typed import in_asked_type
from retinue.tools.base import Content, Context

DEFINITIONS = "definitions"
MAX_INPUT_CHARACTERS = 32_000_000


class Runner:
    """The engine behind `Team`, the command line, the server and the workers.

    `begin` and `reopen` give a `Run` whose listener, executor and clock can be set before `drive`.
    """

    def __init__(self, loaded: LoadedTeam, store: Store | None = None) -> None:
        self.loaded = loaded
        self.config = loaded.config
        self.store = store or open_store(self.config.database)
        self.team = TeamRuntime(self.config, capabilities_for(self.config, self.store), loaded.secrets)
        if self.config.dialogues:  # Unlike the other capabilities, this one starts runs of its own.
            from retinue.run.dialogues.roles import Roles

            self.team.capabilities.append(Roles(self.config.dialogues, self))
        self._definition_key: str | None = None

    async def begin(
        self,
        input: Content,
        *,
        session: str | None = None,
        context: dict[str, Any] | None = None,
        deps: Any = None,
        history: Sequence[Message] = (),
        run_id: str | None = None,
        caller: str | None = None,
        labels: dict[str, str] | None = None,
        kind: str = "run",
        output: Any = None,
    ) -> Run:
        """A new run. It reaches the journal at its first commit, which raises `RunExists` for a used id."""
        started = RunStarted(
            run_id=run_id or random_id(),
            team=self.config.name,
            kind=kind,
            context=_as_json(context or {}),
            history=list(history),
            session=session,
            caller=caller,
            labels=labels or {},
            definition=await self.stored_definition(),
        )
        started.output_schema = self.team.ask_for_type(started.run_id, output)
        try:
            seen_by_hooks = Context(started.context, deps, run_id=started.run_id)
            started.input = self._admitted(await apply_hooks(self.team.hooks.input, input, seen_by_hooks))
        except (Refusal, Failure) as refusal:
            started.refusal = f"The input was refused: {refusal}"
        earlier = await read_session(self.store, started)
        run = Run(self.team, self.store, Lease(started.run_id), RunState(started, earlier), deps)
        run.record(started)
        return run

    async def reopen(self, run_id: str, *, deps: Any = None, force: bool = False, output: Any = None) -> Run:
        """Take over a stored run. Driving one that has already finished only returns its result."""
        self.team.ask_for_type(run_id, output)
        lease = await self.store.claim(run_id, force=force)
        try:
            state = await read_state(self.store, run_id)
            _check_resumable(state.started, self.config.name)
            run = Run(self.team, self.store, lease, state, deps)
            if not state.is_finished:
                run.record(RunResumed(definition=await self.stored_definition()))
                await run.commit()
        except BaseException:
            await self.store.release(lease)
            raise
        return run

    async def drive(self, run: Run, *, if_cancelled: Status = "interrupted") -> Result:
        """A failure is a result. Raised are bad input, a lost lease, cancellation and bugs."""
        if run.state.is_finished:
            await self.store.release(run.lease)
            return self._result(run)
        for capability in self.team.capabilities:
            capability.watch(run)
        try:
            await stop(run, "completed", answer=await self._work(run))
        except (LeaseLost, RunExists):
            raise
        except Halt as halt:
            await stop(run, halt.status, error=halt.reason)
        except Exception as error:
            await stop(run, "failed", error=str(error) or repr(error))
            is_bad_input = isinstance(error, InputError) and not run.state.steps  # and so nothing has run
            if is_bad_input or not isinstance(error, RetinueError):
                raise
        except BaseException:
            if run.state.stopped is None:
                task = asyncio.current_task()
                await stop(run, if_cancelled if task and task.cancelling() else "interrupted")
            raise
        return self._result(run)

    async def _work(self, run: Run) -> Answered:
        if refusal := run.state.started.refusal:
            raise Failure(refusal)
        seconds = self.config.limits.seconds
        async with self.team.at_work():
            try:
                async with asyncio.timeout(seconds - run.state.seconds) as limit:
                    return await in_asked_type(run, await flow_for(self.config)(run))
            except TimeoutError:
                if limit.expired():
                    raise limit_reached("seconds", f"{seconds:g} seconds") from None
                raise

    def _result(self, run: Run) -> Result:
        result = result_of(run.state)
        result.output = run.answers.output()
        return result

    def _admitted(self, input: Content) -> Content:
        if not _is_content(input):
            raise InputError(
                "The input must be text, or a list of parts such as {'type': 'text', 'text': 'Hi'}. "
                "To continue a conversation, use `session`."
            )
        if len(input if isinstance(input, str) else to_json(input)) > MAX_INPUT_CHARACTERS:
            raise InputError(
                f"The input is over {MAX_INPUT_CHARACTERS:,} characters. Let a tool read it instead."
            )
        return self.team.scrub_content(input)

    async def stored_definition(self) -> str | None:
        """The key under which the journal keeps this team. None for a team built in code."""
        if self._definition_key is None and (definition := self.loaded.definition):
            key = hashlib.sha256(to_json(definition)).hexdigest()[:32]
            await self.store.put(DEFINITIONS, key, definition, replace=False)
            self._definition_key = key
        return self._definition_key


async def stop(run: Run, status: Status, *, answer: Answered | None = None, error: str | None = None) -> None:
    """Record how the run stands and give up its lease. `queued` leaves a new run for a worker."""
    state = run.state
    stopped = RunStopped(
        status=status,
        agent=state.agent,
        error=error and run.team.scrub(error),
        input_tokens=state.input_tokens,
        output_tokens=state.output_tokens,
        cost=state.cost,
        unpriced=state.unpriced,
        steps=state.steps,
    )
    if answer:
        stopped.output = answer.value
        if state.started.session is not None:
            stopped.messages, stopped.context = messages_of(state), state.context
    run.record(stopped)
    stopped.seconds = state.seconds
    await run.commit()


async def read_state(store: Store, run_id: str) -> RunState:
    """A stored run as it stands, without claiming it."""
    return await state_of(store, await store.events(run_id))


async def state_of(store: Store, events: list[Event]) -> RunState:
    earlier = await read_session(store, events[0]) if isinstance(events[0], RunStarted) else Earlier()
    return fold(events, earlier)


def _check_resumable(started: RunStarted, team: str) -> None:
    check_is_team_run(started.run_id, started.kind, "resumed")
    if started.team != team:
        raise InputError(f"Run {started.run_id} belongs to the team '{started.team}', not to '{team}'.")


def _is_content(input: object) -> bool:
    if isinstance(input, list):
        return all(isinstance(part, dict) and "type" in part for part in input)
    return isinstance(input, str)


def _as_json(context: dict[str, Any]) -> dict[str, Any]:
    try:
        plain: dict[str, Any] = to_jsonable_python(context)
    except ValueError as error:
        raise InputError(f"`context` must be JSON; pass live objects in `deps`. {error}") from None
    return plain
