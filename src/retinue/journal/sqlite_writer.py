"""Writes to a SQLite journal in order. All writes made in one pass of the event loop share a transaction.

They happen on the loop's own thread, where a commit costs less than handing it to another. While another
process has the file locked they wait on a timer, so the loop goes on.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from retinue.errors import RetinueError
from retinue.journal.sqlite_file import BUSY_SECONDS, connect, transaction

RETRY_SECONDS = 0.02

T = TypeVar("T")


@dataclass(slots=True)
class _Write:
    change: Callable[[sqlite3.Connection], Any]
    sync: bool
    done: asyncio.Future[Any]
    deadline: float


class Writer(threading.local):
    """Each thread has its own connection and queue."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._queued: list[_Write] = []

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = connect(self._path)
        return self._db

    async def write(self, change: Callable[[sqlite3.Connection], T], *, sync: bool = False) -> T:
        """Make a change, even if the caller is cancelled. It may raise `RetinueError` before it writes."""
        loop = asyncio.get_running_loop()
        write = _Write(change, sync, loop.create_future(), time.monotonic() + BUSY_SECONDS)
        is_first = not self._queued or self._queued[-1].done.get_loop() is not loop
        self._queued.append(write)
        if is_first:  # It lets the others of this pass join, and writes for all.
            try:
                await asyncio.sleep(0)
            except asyncio.CancelledError:
                write.done.cancel()
                raise
            finally:
                self._flush(loop)
        outcome: T = await write.done
        return outcome

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (batch := self._queued):
            return
        try:
            outcomes = self._commit(batch)
        except sqlite3.Error as error:
            is_locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if is_locked and time.monotonic() < batch[0].deadline:
                loop.call_later(RETRY_SECONDS, self._flush, loop)
                return
            outcomes = [RetinueError(f"Cannot write to the journal {self._path}: {error}.")] * len(batch)
        except Exception as error:
            outcomes = [error] * len(batch)
        self._queued = []
        for write, outcome in zip(batch, outcomes, strict=True):
            if write.done.cancelled():
                continue
            if isinstance(outcome, Exception):
                write.done.set_exception(outcome)
            else:
                write.done.set_result(outcome)

    def _commit(self, batch: list[_Write]) -> list[Any]:
        db, sync = self.db, any(write.sync for write in batch)
        if sync:
            db.execute("PRAGMA synchronous = FULL")
        try:
            with transaction(db):
                return [_outcome(write, db) for write in batch]
        finally:
            if sync:
                db.execute("PRAGMA synchronous = NORMAL")


def _outcome(write: _Write, db: sqlite3.Connection) -> Any:
    try:
        return write.change(db)
    except RetinueError as refusal:  # of this write alone
        return refusal
