"""The tasks and timers that run in an agent's background."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from retinue.errors import RetinueError
from retinue.journal.store import RunExists

logger = logging.getLogger("retinue.dialogue")


class BackgroundTasks:
    """The tasks that run for as long as an agent lives."""

    def __init__(self, agent: str) -> None:
        self.on_error: Callable[[object, BaseException], None] = _log_error
        """Told what failed and why, when nobody is there to raise it to."""
        self._agent = agent
        # Dictionaries keep their order, which a simulation's replay depends on.
        self._tasks: dict[asyncio.Task[None], bool] = {}

    def spawn(self, work: Coroutine[Any, Any, None], *, must_finish: bool = False) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks[task] = must_finish
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.on_error(f"A task of {self._agent}", error)

    def cancel(self) -> None:
        for task, must_finish in self._tasks.items():
            if not must_finish:
                task.cancel()

    async def finished(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _log_error(what: object, error: BaseException) -> None:
    if not isinstance(error, RunExists):  # That is a replayed opening, and is journaled as one.
        logger.error(
            "%s failed: %s", what, error, exc_info=None if isinstance(error, RetinueError) else error
        )


class Timer:
    """A timer that is cheap to restart, since a dialogue restarts its own at every step."""

    __slots__ = ("_due", "_loop", "_timer")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0

    def restart(self, seconds: float, callback: Callable[[], None]) -> None:
        """A timer that is set too early is left alone: when it fires, it sets itself for the rest."""
        self._due = self._loop.time() + seconds
        if self._timer is None or self._timer.when() > self._due:
            self.cancel()
            self._timer = self._loop.call_at(self._due, self._fire, callback)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _fire(self, callback: Callable[[], None]) -> None:
        assert self._timer
        if self._timer.when() < self._due:
            self._timer = self._loop.call_at(self._due, self._fire, callback)
        else:
            self._timer = None
            callback()
