"""Runs async work from ordinary code, so that `run_sync` behaves as `await` does."""

import asyncio
import contextvars
import os
import signal
import threading
import weakref
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

CLOSING_SECONDS = 2

T = TypeVar("T")


class _KeptLoop:
    """An event loop that outlives a call, since a tool's connections belong to the loop that opened them."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        weakref.finalize(self, _close_kept, self.loop, os.getpid())
        self.process = os.getpid()


class _PerThread(threading.local):
    kept: _KeptLoop | None = None


_thread = _PerThread()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`, also where a loop is running, as in a notebook. An interrupt cancels it."""
    if (kept := _thread.kept) is None or kept.process != os.getpid():  # a forked child needs its own
        kept = _thread.kept = _KeptLoop()
    loop = asyncio.new_event_loop() if kept.loop.is_running() else kept.loop  # a tool may call this too
    task = loop.create_task(work, context=contextvars.copy_context())
    try:
        if _is_in_a_loop():
            _wait_beside(loop, task)
        else:
            _wait(loop, task)
        return task.result()
    finally:
        if loop is not kept.loop:
            _close(loop)


def run_until_signalled(work: Coroutine[Any, Any, T]) -> T:
    """For a process's main work. SIGTERM cancels it as Ctrl-C does, even where SIGINT is ignored."""
    loop, was_terminated = asyncio.new_event_loop(), False
    task = loop.create_task(work)

    def terminate(*_: object) -> None:
        nonlocal was_terminated
        if was_terminated:
            raise KeyboardInterrupt
        was_terminated = True
        loop.call_soon_threadsafe(task.cancel)

    signal.signal(signal.SIGTERM, terminate)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, terminate)
    try:
        _turn_until_done(loop, task)
        if was_terminated and task.cancelled():
            raise KeyboardInterrupt
        return task.result()
    finally:
        _close(loop)


def _wait(loop: asyncio.AbstractEventLoop, task: asyncio.Task[Any]) -> None:
    try:
        _turn_until_done(loop, task)
    except BaseException:
        task.cancel()
        _turn_until_done(loop, task)
        raise


def _turn_until_done(loop: asyncio.AbstractEventLoop, task: asyncio.Task[Any]) -> None:
    task.add_done_callback(lambda _: loop.stop())
    loop.run_forever()


def _wait_beside(loop: asyncio.AbstractEventLoop, task: asyncio.Task[Any]) -> None:
    """This thread's own loop is busy, so ours turns in another thread."""
    done: Future[None] = Future()

    def turn() -> None:
        with suppress(BaseException):  # the task has it
            _wait(loop, task)
        done.set_result(None)

    threading.Thread(target=turn, daemon=True).start()
    try:
        done.result()
    except BaseException:
        loop.call_soon_threadsafe(task.cancel)
        done.result()
        raise


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _close_kept(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid() and not loop.is_running():
        _close(loop)


def _close(loop: asyncio.AbstractEventLoop) -> None:
    """End a loop as `asyncio.run` does, but without waiting for a thread in which a tool hangs."""

    async def tidy() -> None:
        for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        if left:
            await asyncio.wait(left, timeout=CLOSING_SECONDS)
        await loop.shutdown_asyncgens()

    (_wait_beside if _is_in_a_loop() else _wait)(loop, loop.create_task(tidy()))
    loop.close()
