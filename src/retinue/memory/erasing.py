"""Erases what agents remember of a user or a session, also after the runs themselves were pruned."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict
from typing import Any

from retinue.journal.events import RunStarted
from retinue.journal.store import Store
from retinue.memory.ledger import SPACE, Exchange

ORIGINS = "memory_origins.v1"
"""By run: whose it was. A remembered turn's id starts with that of its run."""
PAGE = 500

_ERASED = asdict(Exchange("", "", ""))


async def note_origin(store: Store, started: RunStarted) -> None:
    """Call this before a turn of the run is remembered."""
    if started.user is not None or started.session is not None:
        origin = {key: getattr(started, key) for key in ("team", "caller", "user", "session")}
        await store.put(ORIGINS, started.run_id, origin, replace=False)


async def erase_memory(store: Store, run_ids: Iterable[str] = (), **whose: str | None) -> int:
    """Erase remembered turns, and every summary that may tell of them. Returns how many turns that were.

    `whose` takes `user` or `session`, and to narrow those, `caller` and `team`. A run must match all that
    are given, and None matches only a run that had none. `run_ids` adds runs by id, which reaches forks
    and what an earlier release remembered.
    """
    runs = set(run_ids)
    if whose.get("user") is not None or whose.get("session") is not None:
        runs |= {key async for key, origin in _records(store, ORIGINS) if whose.items() <= origin.items()}
    erased: dict[str, list[str]] = defaultdict(list)
    shared = set()
    async for key, record in _records(store, SPACE):
        folder, kind, *_ = key.split("/")
        if kind == "turn" and record["id"].partition("/")[0] in runs:
            erased[folder].append(key)
        elif kind == "turn" and record != _ERASED:
            shared.add(folder)
    for folder, keys in erased.items():
        # The summary goes first and last: once for a crash meanwhile, and once for a run that rewrites it.
        await store.delete(SPACE, f"{folder}/summary")
        if folder in shared:  # Turns are numbered without gaps, so these stay, empty.
            for key in keys:
                await store.put(SPACE, key, _ERASED)
            await store.delete(SPACE, f"{folder}/summary")
        else:
            for key in reversed([key async for key, _ in _records(store, SPACE, f"{folder}/")]):
                await store.delete(SPACE, key)
    for run_id in runs:
        await store.delete(ORIGINS, run_id)
    return sum(map(len, erased.values()))


async def _records(store: Store, space: str, prefix: str = "") -> AsyncIterator[tuple[str, Any]]:
    after = ""
    while page := await store.scan(space, prefix, after=after, limit=PAGE):
        for record in page:
            yield record
        after = page[-1][0]
