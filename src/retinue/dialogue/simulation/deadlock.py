"""Finds agents that wait on each other in a circle, by looking at what each handler is suspended on."""

import asyncio
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.peer import Peer


def deadlock_through(start: Dialogue, peers: Mapping[str, Peer]) -> list[Dialogue]:
    """Waits, beginning with `start`, each of which can end only after the next; empty if there are none."""
    paths, seen = [[start]], {start}
    for path in paths:
        for wait in _waits_behind(path[-1], peers):
            if wait is start:
                return path
            if wait not in seen:
                seen.add(wait)
                paths.append([*path, wait])
    return []


def _waits_behind(wait: Dialogue, peers: Mapping[str, Peer]) -> list[Dialogue]:
    """The partner's own waits that may keep it from answering this one."""
    partner = peers.get(wait.partner)
    owed = partner.dialogues.get(wait.id) if partner else None
    if not (partner and owed and owed.worker and owed.moves and wait.is_awaited):
        return []
    for frame in _suspended_frames(owed.worker):
        if frame.f_code is asyncio.sleep.__code__:
            return []  # It is busy, and will go on by itself.
        if frame.f_code is Dialogue.until.__code__:
            return [frame.f_locals["self"]]
    # A lock, a queue or the like, which any of the partner's waiting tasks may be holding.
    return [dialogue for dialogue in partner.dialogues.values() if dialogue.is_awaited]


def _suspended_frames(task: asyncio.Task[None]) -> Iterator[FrameType]:
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
