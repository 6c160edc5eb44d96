"""Writes to a PostgreSQL journal in order. What gathers during one commit shares the next."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json

from retinue.errors import InputError, RetinueError
from retinue.journal.events import ACTIVITY, Event, RunStarted, RunStopped, encode
from retinue.journal.postgres_link import Link, Row, escaped, new_ticket
from retinue.journal.postgres_presence import Presence
from retinue.journal.store import JournalUnavailable, Lease
from retinue.journal.summaries import columns_after, columns_at_start, stop_in
from retinue.journal.words import searchable

MAX_BATCH_BYTES = 8_000_000

_APPEND_ALL = "SELECT append(value) FROM jsonb_array_elements(convert_from(%(entries)s, 'UTF8')::jsonb)"


@dataclass(slots=True)
class _Write:
    lease: Lease
    entry: bytes
    done: asyncio.Future[str]
    outcome: str | Exception = ""


class Writer:
    """Each write answers as the schema's `append` does: `lost`, `exists`, or the run's signals."""

    def __init__(self, link: Link, presence: Presence) -> None:
        self._link = link
        self._presence = presence
        self._queued: deque[_Write] = deque()
        self._thread = ThreadPoolExecutor(1, "retinue-journal-writer")
        self._abandoned: dict[Lease, JournalUnavailable] = {}
        """Leases whose write was given up on. To write more under one would leave a gap in its run."""
        self._to_release: list[Lease] = []

    def append(self, lease: Lease, events: Sequence[Event]) -> asyncio.Future[str]:
        changes = columns_after(events)
        if events and isinstance(events[-1], RunStopped):
            changes["due"] = events[-1].status == "queued"
        more: Row = {"events": [(event.seq, event.type, encode(event)) for event in events]}
        if events and isinstance(events[0], RunStarted):
            more["start"] = escaped(columns_at_start(events[0])) | {"owner": self._presence.owner}
        if words := {str(part): text for part, text in searchable(events)}:
            more["words"] = words
        if stopped := stop_in(events):
            more["activity"] = [escaped(dict(zip(ACTIVITY, row, strict=True))) for row in stopped.activity]
        return self._queue(lease, _entry(lease, changes, more))

    def release(self, lease: Lease) -> asyncio.Future[str]:
        return self._queue(lease, _release_entry(lease))

    def finish(self) -> None:
        self._thread.shutdown()

    def _queue(self, lease: Lease, entry: bytes) -> asyncio.Future[str]:
        write = _Write(lease, entry, asyncio.get_running_loop().create_future())
        self._queued.append(write)
        self._thread.submit(self._write_queued)
        return write.done

    def _write_queued(self) -> None:
        batch, size = [], 0
        while self._queued and size < MAX_BATCH_BYTES:
            batch.append(write := self._queued.popleft())
            size += len(write.entry)
            write.outcome = self._abandoned.get(write.lease, "")
        if writable := [write for write in batch if not write.outcome]:
            self._commit(writable)
        for loop in {write.done.get_loop() for write in batch}:
            with suppress(RuntimeError):  # the loop is closed, so nobody waits
                loop.call_soon_threadsafe(_answer, [w for w in batch if w.done.get_loop() is loop])

    def _commit(self, batch: list[_Write]) -> None:
        entries = [write.entry for write in batch] + list(map(_release_entry, self._to_release))
        try:
            self._presence.show()
            rows = self._link.execute(_APPEND_ALL, entries=b"[%s]" % b",".join(entries))
        except Exception as error:
            self._fail(batch, error)
        else:
            self._to_release.clear()
            for write, row in zip(batch, rows, strict=False):
                write.outcome = row["append"]

    def _fail(self, batch: list[_Write], error: Exception) -> None:
        for write in batch:
            write.outcome = error
            if isinstance(error, JournalUnavailable):
                self._abandoned[write.lease] = error
                self._to_release.append(write.lease)
            elif len(batch) > 1 and isinstance(error, RetinueError) and not isinstance(error, InputError):
                self._commit([write])  # the server refused one of them, which must not sink the others


def _entry(lease: Lease, changes: Row, more: Row) -> bytes:
    held = {"run_id": lease.run_id, "epoch": lease.epoch, "ticket": new_ticket()}
    return to_json(escaped(held) | {"changes": escaped(changes)} | more, inf_nan_mode="strings")


def _release_entry(lease: Lease) -> bytes:
    return _entry(lease, {"owner": None}, {"events": []})


def _answer(batch: list[_Write]) -> None:
    for write in batch:
        if write.done.cancelled():
            continue
        if isinstance(write.outcome, str):
            write.done.set_result(write.outcome)
        else:
            write.done.set_exception(write.outcome)
