"""Makes a workflow's steps durable: each is found in the journal, or else done and recorded.

Concurrent steps come in another order on resume, so a step is not known by its number. In YAML it is known
by its name. In Python it is known by what it asks for and by the step that its task took before it.
"""

import asyncio
import hashlib
import sysconfig
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from retinue.config.faults import shown
from retinue.config.schema.workflow import id_part
from retinue.errors import RetinueError
from retinue.journal.events import STEP_TURN, StepBegan, StepEnded, StepFailed, StepKind, StepReopened
from retinue.run.core.halt import Failure, Halt, Waiting
from retinue.run.core.recorder import Unstorable
from retinue.run.core.run import Run
from retinue.run.core.state import StepState
from retinue.run.flows.workflow.branches import Branch, StepError, failed_steps, position

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 10.0
MATCHING_SECONDS = 1.0
"""How long the code has to ask for a recorded step, once another has come in its place."""

_NOT_THE_USERS = (str(Path(__file__).parents[3]), *map(sysconfig.get_path, ("stdlib", "purelib")))


class AttemptFailed(Exception):
    """One try at a step failed."""

    def __init__(self, cause: object, *, can_continue: bool = False, is_final: bool = False) -> None:
        super().__init__(str(cause))
        self.can_continue = can_continue
        """Whether the next try goes on from where this one stopped, and so repeats nothing."""
        self.is_final = is_final
        """A refusal is not retried."""


@dataclass(frozen=True, slots=True)
class StepRequest:
    """What the workflow's code asks for."""

    kind: StepKind
    name: str
    given: Any
    """What decides the step's result, such as the agent and its input. Only a digest is stored."""
    retries: int = 0
    fallback: Callable[[StepError], Awaitable[Any]] | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    step: StepState
    path: tuple[str, ...]
    may_be_retried: bool

    @property
    def turn_id(self) -> str:
        """Names its turn, and the call of a tool step."""
        used_up = self.step.attempts_used_up
        return STEP_TURN + self.step.id + (f"@{used_up + 1}" if used_up else "")


Work = Callable[[Attempt], Awaitable[Any]]
Read = Callable[[Attempt], Any]


class StepJournal:
    """The steps of one pass over a workflow, from the run's start or resumption until it stops."""

    def __init__(self, run: Run, *, by_name: bool) -> None:
        self.run = run
        self.halt: BaseException | None = None
        """What has stopped the whole run. No step begins after it."""
        self.by_name = by_name
        self._reached: set[str] = set()
        self._by_place = {_place(step.began): step for step in run.state.workflow.values()}

    async def run_to_end(self, main: Callable[[], Awaitable[T]]) -> T:
        try:
            value = await self.branch(main)
        except StepError as error:
            for step_id in failed_steps(error):
                self.run.record(StepReopened(step=step_id))
            raise Failure(str(error)) from error
        if not self.by_name:
            for step in self.run.state.workflow.values():
                if step.ended and step.id not in self._reached:
                    raise _mismatch(f"it ended without the finished step '{step.name}'", step)
        return value

    async def branch(
        self,
        body: Callable[[], Awaitable[T]],
        parent: str = "",
        item: str | None = None,
        path: tuple[str, ...] = (),
    ) -> T:
        return await Branch(parent, item, path).run(body, lambda error: _failed(path, in_words(error)))

    async def take(self, asked: StepRequest, work: Work, read: Read | None = None) -> Any:
        """Take a step, and return its value. Raises `StepError`.

        `read` makes the value from what `work` left in the journal. Without it the step is a group, whose
        work is code that takes other steps, and so runs on every pass.
        """
        if (here := position.get()) is None:
            raise RetinueError("A step cannot be taken inside another. Put the two in `flow.group`.")
        branch, after = here
        began = self._identify(asked, branch, after)
        position.set(None)
        try:
            with branch.working(began.step, after):
                if self.halt:
                    raise self.halt
                step = await self._find_or_begin(began)
                return await self._finish(asked, step, (*branch.path, asked.name), work, read)
        except StepError:
            raise
        except (Halt, Exception) as halt:
            if type(halt) is not Waiting:
                self.halt = self.halt or halt
            await branch.park(self.halt or halt)
        finally:
            position.set((branch, began.step))

    def _identify(self, asked: StepRequest, branch: Branch, after: str) -> StepBegan:
        request = _digest(asked.kind, asked.name, asked.given)
        name = id_part(asked.name)
        began = StepBegan(name=asked.name, kind=asked.kind, parent=branch.parent, item=branch.item)
        began.request, key = request, name if self.by_name else (after, request)
        branch.taken[key] += 1
        if self.by_name:
            name += f"+{branch.taken[key]}" if branch.taken[key] > 1 else ""
        else:
            branch.taken[after] += 1
            began.after, began.order = after, branch.taken[after]
            name += "-" + _digest(key, branch.taken[key])
        began.step = "/".join(filter(None, [branch.parent, branch.item, name]))
        return began

    async def _find_or_begin(self, began: StepBegan) -> StepState:
        steps = self.run.state.workflow
        self._reached.add(began.step)
        step = steps.get(began.step)
        if step is None and not self.by_name:
            await self._check_place_is_free(began)
        elif step and step.began.request != began.request:
            if not step.may_change:
                raise _mismatch(f"step '{began.step}' is not given what it was given before", step)
            step = None
        if step is None:
            self._heed_pause()
            self.run.record(began)
        return steps[began.step]

    def _heed_pause(self) -> None:
        if self.run.is_pause_asked:
            raise Waiting

    async def _check_place_is_free(self, began: StepBegan) -> None:
        """Another step was recorded in this place. Unless a concurrent task asks for it, the code changed."""
        recorded = self._by_place.get(_place(began))
        if recorded is None or recorded.may_change:
            return
        for _ in range(50):
            if recorded.id in self._reached:
                return
            await asyncio.sleep(MATCHING_SECONDS / 50)
        if recorded.name == began.name:
            raise _mismatch(f"step '{began.name}' is not given what it was given before", recorded)
        raise _mismatch(f"it takes the step '{began.name}' where it took '{recorded.name}'", recorded)

    async def _finish(
        self, asked: StepRequest, step: StepState, path: tuple[str, ...], work: Work, read: Read | None
    ) -> Any:
        try:
            if read:
                return await self._attempt(asked, step, path, work, read)
            try:
                value = await work(Attempt(step, path, may_be_retried=False))
            except StepError as error:
                if not step.failed or step.failed.error != str(error):
                    self.run.record(StepFailed(step=step.id, error=str(error)))
                raise
        except StepError as error:
            if asked.fallback is None:
                raise
            value = await self._fall_back(asked, step, path, error)
        shown = as_json(value)  # only for readers, since a group's value is worked out on every pass
        if not step.ended or step.ended.value != shown:
            self.run.record(StepEnded(step=step.id, value=shown))
        return value

    async def _fall_back(
        self, asked: StepRequest, step: StepState, path: tuple[str, ...], error: StepError
    ) -> Any:
        assert asked.fallback
        try:
            return await self.branch(partial(asked.fallback, error), step.id, "fallback", (*path, "fallback"))
        except StepError as second:
            raise StepError(f"{error} {second}", failed_steps(second)) from second

    async def _attempt(
        self, asked: StepRequest, step: StepState, path: tuple[str, ...], work: Work, read: Read
    ) -> Any:
        while not (step.ended or step.failed):
            if step.failures:
                await asyncio.sleep(
                    min(FIRST_BACKOFF_SECONDS * 2 ** (step.failures - 1), MAX_BACKOFF_SECONDS)
                )
            self._heed_pause()
            attempt = Attempt(step, path, may_be_retried=step.failures < asked.retries)
            try:
                self._end(step, await work(attempt))
            except AttemptFailed as failure:
                failed = StepFailed(step=step.id, error=str(failure))
                failed.will_retry = attempt.may_be_retried and not failure.is_final
                failed.can_continue = failure.can_continue
                self.run.record(failed)
            await self.run.commit()
        if step.failed:
            raise StepError(_failed(path, step.failed.error), [step.id])
        try:
            return read(Attempt(step, path, may_be_retried=False))
        except AttemptFailed as failure:
            raise StepError(_failed(path, str(failure))) from None

    def _end(self, step: StepState, value: Any) -> None:
        try:
            stored = from_json(to_json(value, inf_nan_mode="null", by_alias=True))
            self.run.record(StepEnded(step=step.id, value=stored))
        except (ValueError, Unstorable) as error:
            raise AttemptFailed(f"Its value cannot be stored. Return JSON or a model. {error}") from None


def as_json(value: Any) -> Any:
    """Any value as JSON, with what has no such form as text."""
    try:
        return from_json(to_json(value, inf_nan_mode="null", fallback=str, by_alias=True))
    except ValueError:
        return str(value)


def in_words(error: BaseException) -> str:
    """What went wrong in the user's code, and on which line."""
    if isinstance(error, RetinueError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    place = f" ({shown(Path(own[-1].filename))}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _failed(path: tuple[str, ...], cause: str) -> str:
    return f"Step {' > '.join(path)} failed: {cause}" if path else f"The workflow failed: {cause}"


def _mismatch(difference: str, recorded: StepState) -> Failure:
    seq = recorded.began.seq
    return Failure(
        f"The workflow no longer matches the run's journal: {difference} (event {seq}). Put it back as it "
        f"was and resume, or fork the run after event {seq - 1}. In Python, whatever can differ between two "
        "passes, such as the time, belongs in `flow.call`."
    )


def _place(began: StepBegan) -> object:
    return began.parent, began.item, began.after, began.order


def _digest(*parts: Any) -> str:
    return hashlib.sha256(to_json(parts, fallback=lambda value: type(value).__name__)).hexdigest()[:12]
