"""Lets the async loop, in a thread of its own, have work done on the caller's thread.

Swarm programs count on their functions and client running where `run` was called, and a notebook's
thread already has an event loop.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from retinue.run.core.halt import Failure, Halt

T = TypeVar("T")
Chunks = Generator[dict[str, Any], None, T]
"""Yields a stream's chunks, if there are any, and returns a value."""


class CallerThread:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Chunks[Any], Future[Any]] | None] = SimpleQueue()

    async def stream(self, task: Chunks[T]) -> T:
        outcome: Future[T] = Future()
        self._queue.put((task, outcome))
        return await asyncio.wrap_future(outcome)

    async def call(self, function: Callable[[], T]) -> T:
        def task() -> Chunks[T]:
            yield from ()
            return function()

        return await self.stream(task())

    def serve(self, work: Coroutine[Any, Any, None]) -> Chunks[None]:
        """Run the tasks that `work` sends. A task's exception stops the run and is raised here."""
        done: Future[None] = Future()
        threading.Thread(target=self._work, args=(work, done), daemon=True).start()
        outcome: Future[Any] | None = None
        try:
            while asked := self._queue.get():
                task, outcome = asked
                outcome.set_result((yield from task))
        except BaseException as error:
            if not sys.is_finalizing():  # by then the other thread can no longer answer
                self._stop(outcome, error)
            raise
        done.result()

    def _work(self, work: Coroutine[Any, Any, None], done: Future[None]) -> None:
        try:
            done.set_result(asyncio.run(work))
        except BaseException as error:
            done.set_exception(error)
        self._queue.put(None)

    def _stop(self, current: Future[Any] | None, error: BaseException) -> None:
        failed = isinstance(error, Exception)
        halt = (
            Failure(f"{type(error).__name__}: {error}") if failed else Halt("cancelled", "The caller left.")
        )
        if current and not current.done():
            current.set_exception(halt)
        while asked := self._queue.get():
            asked[1].set_exception(halt)
