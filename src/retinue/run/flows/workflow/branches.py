"""Runs the user's workflow code until none of it can go on.

A step that must wait for a person does not raise, or `asyncio.gather` would leave at once and `finally`
blocks would run. It never returns. The branch notices when that is all that is left, and ends the code.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from retinue.errors import RetinueError
from retinue.run.core.halt import Waiting

T = TypeVar("T")

SETTLING_PASSES = 16
"""Passes of the event loop in which a result reaches the code that awaits it, through nested gathers."""


class StepError(RetinueError):
    """A step of a workflow failed, after any retries. The message names the step, its item and the cause."""

    def __init__(self, message: str, causes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self._causes = dict.fromkeys(causes)
        """The ids of the failed steps that it stands for. If nothing catches it, they are tried again."""


def joined(errors: list[StepError]) -> StepError:
    """The first error, standing for all of them."""
    causes = [cause for error in errors for cause in error._causes]
    more = f" ({len(errors) - 1:,} more failed too.)" if len(errors) > 1 else ""
    return StepError(f"{errors[0]}{more}", causes)


def failed_steps(error: StepError) -> Iterable[str]:
    return error._causes


position: ContextVar["tuple[Branch, str] | None"] = ContextVar("position", default=None)
"""The branch that the current task is in, and the id of the step that it took last."""


class Branch:
    """One stretch of workflow code with the tasks that it starts: the whole, a group's body or an item's."""

    def __init__(self, parent: str = "", item: str | None = None, path: tuple[str, ...] = ()) -> None:
        self.parent, self.item = parent, item
        self.path = path
        """The way here in words, for messages."""
        self.taken: Counter[object] = Counter()
        """How many steps it has seen of each description, so that equal ones can be told apart."""
        self._main: asyncio.Task[Any] | None = None
        self._working: set[asyncio.Task[Any]] = set()
        self._parked: set[asyncio.Task[Any]] = set()
        self._halt: BaseException | None = None
        self._uncaught: dict[str, tuple[int, StepError]] = {}
        self._steps_begun = 0
        self._has_other_tasks = self._is_over = False
        self._changed = asyncio.Event()

    async def run(self, body: Callable[[], Awaitable[T]], explain: Callable[[Exception], str]) -> T:
        """The body's value. Raises `StepError` if it fails, or else whatever stopped one of its steps."""
        main = asyncio.create_task(self._enter(body))
        self._main = main
        main.add_done_callback(lambda _: self._changed.set())
        try:
            await self._until_still(main)
            has_ended = main.done()
        finally:
            await self._end_tasks(main)
        error = None if main.cancelled() else main.exception()
        has_value = has_ended and not main.cancelled() and error is None
        if self._halt and not (has_value and type(self._halt) is Waiting):
            raise self._halt
        if isinstance(error, Exception):
            raise self._as_step_error(error, explain) from error
        return main.result()

    @contextmanager
    def working(self, step_id: str, after: str) -> Iterator[None]:
        """Marks the current task as inside a step, and notes which failures the code has got over."""
        task = asyncio.current_task()
        assert task and self._main
        if self._is_over:  # as from a `finally` block, while the branch is being ended
            raise asyncio.CancelledError
        self._has_other_tasks |= task is not self._main
        self._uncaught.pop(after, None)
        self._steps_begun = number = self._steps_begun + 1
        self._working.add(task)
        try:
            yield
        except StepError as error:
            self._uncaught[step_id] = self._steps_begun, error
            raise
        finally:
            self._working.remove(task)
            self._changed.set()
            # The code has outlived these by a whole step, as after gather(return_exceptions=True).
            while self._uncaught and not self._main.done():
                oldest, (begun_by_then, _) = next(iter(self._uncaught.items()))
                if begun_by_then >= number:
                    break
                del self._uncaught[oldest]

    async def park(self, halt: BaseException) -> NoReturn:
        """Hold the current task until the branch ends, which then raises `halt`."""
        task = asyncio.current_task()
        assert task
        if self._halt is None or type(self._halt) is Waiting:
            self._halt = halt
        self._parked.add(task)
        self._changed.set()
        while True:
            await asyncio.Future()

    async def _enter(self, body: Callable[[], Awaitable[T]]) -> T:
        position.set((self, ""))
        return await body()

    async def _until_still(self, main: asyncio.Task[Any]) -> None:
        while True:
            while self._working or not (main.done() or self._halt):
                self._changed.clear()
                await self._changed.wait()
            begun = self._steps_begun
            for _ in range(SETTLING_PASSES if self._has_other_tasks else 0):
                await asyncio.sleep(0)
            if self._steps_begun == begun:
                return

    async def _end_tasks(self, main: asyncio.Task[Any]) -> None:
        self._is_over = True
        await cancel_all({main, *self._working, *self._parked})

    def _as_step_error(self, error: Exception, explain: Callable[[Exception], str]) -> StepError:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        covered = error._causes.keys() if isinstance(error, StepError) else set()
        others = [other for _, other in self._uncaught.values() if not other._causes.keys() <= covered]
        if isinstance(error, StepError):
            return joined([error, *others])
        return StepError(explain(error), [cause for other in others for cause in failed_steps(other)])


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel those that still run, and wait until they have stopped."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.gather(*running, return_exceptions=True)
