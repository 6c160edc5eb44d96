"""What the commands that run until they are stopped share: a log, and stopping in two stages."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from retinue.cli.terminal import say

_COLOURS = {logging.WARNING: "yellow", logging.ERROR: "red"}


class SaidLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed log is no reason to fail a run
            say(self.format(record).rstrip(), _COLOURS.get(record.levelno))


class StopSignals:
    """From its making on, SIGTERM and Ctrl-C are heard here."""

    def __init__(self) -> None:
        loop, self._heard = asyncio.get_running_loop(), asyncio.Queue[None]()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._heard.put_nowait, None))

    async def next(self) -> None:
        await self._heard.get()

    async def allow(self, drain: Callable[[], Coroutine[Any, Any, None]], seconds: float) -> None:
        """Let work finish, unless the time runs out or another signal comes."""
        endings = [asyncio.create_task(drain()), asyncio.create_task(self.next())]
        await asyncio.wait(endings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
