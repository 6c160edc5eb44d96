"""Exports runs from a journal, and prunes the old ones."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, replace
from typing import Any, BinaryIO

from pydantic_core import to_json

from retinue.journal.store import RunFilter, RunSummary, Store
from retinue.run.capabilities.long_results import forget_long_results
from retinue.run.stored import DEFINITIONS

EXPORT_VERSION = 1
PAGE_SIZE = 500
_ENDED = ("completed", "failed", "cancelled")


async def export(store: Store, where: RunFilter, file: BinaryIO) -> int:
    """Write one line of JSON for each run, newest first. Says how many."""
    count = 0
    async for page in pages(store, where):
        await _write(store, page, file)
        count += len(page)
    return count


async def prune(store: Store, stopped_before: float, file: BinaryIO | None, *, dry_run: bool) -> int:
    """Delete the runs that ended before a time, each only once it is safely in `file`. Says how many."""
    count = 0
    async for page in pages(store, RunFilter(stopped_before=stopped_before)):
        old = await _spent(store, page, stopped_before)
        if file:
            await _write(store, old, file)
            os.fsync(file.fileno())
        run_ids = [run.run_id for run in old]
        count += len(old) if dry_run else await store.remove(run_ids, stopped_before=stopped_before)
        for run_id in () if dry_run else run_ids:
            await forget_long_results(store, run_id)
    return count


async def _spent(store: Store, runs: list[RunSummary], stopped_before: float) -> list[RunSummary]:
    """A session that is still in use needs its old turns, which are its history."""
    ended = [run for run in runs if _ended_before(run, stopped_before)]
    sessions = list({_session_of(run) for run in ended if run.session is not None})
    latest = await asyncio.gather(*(store.runs(session, limit=1) for session in sessions))
    in_use = {
        session
        for session, turns in zip(sessions, latest, strict=True)
        if not all(_ended_before(turn, stopped_before) for turn in turns)
    }
    return [run for run in ended if _session_of(run) not in in_use]


def _session_of(run: RunSummary) -> RunFilter:
    return RunFilter(team=run.team, session=run.session, caller=run.caller, user=run.user)


def _ended_before(run: RunSummary, time: float) -> bool:
    return run.status in _ENDED and run.stopped_at is not None and run.stopped_at < time


async def pages(store: Store, where: RunFilter) -> AsyncIterator[list[RunSummary]]:
    while page := await store.runs(where, PAGE_SIZE):
        yield page
        where = replace(where, before=page[-1].number)


async def _write(store: Store, runs: Sequence[RunSummary], file: BinaryIO) -> None:
    definitions: dict[str, Any] = {}
    for run in runs:
        events = [event.to_dict() for event in await store.events(run.run_id)]
        keys = dict.fromkeys(event["definition"] for event in events if event.get("definition"))
        definitions |= {key: await store.get(DEFINITIONS, key) for key in keys if key not in definitions}
        line = {"version": EXPORT_VERSION, **asdict(run), "events": events}
        file.write(to_json(line | {"definitions": {key: definitions[key] for key in keys}}) + b"\n")
    file.flush()
