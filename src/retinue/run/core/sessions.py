"""Reads a session: the messages and context that its earlier turns left.

A session is a log with an entry for each time that one of its runs completed or began to wait.
A run's later entry takes the place of its earlier one's messages.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from retinue.journal.events import SEEN_BY_SESSION, Event, RunStarted, RunStopped, SessionJoined, TurnBegan
from retinue.journal.store import SessionEntry, SessionKey, Store
from retinue.models.base import Message
from retinue.run.core.edits import edited, edits_between
from retinue.run.core.recorder import Recorder
from retinue.run.core.state import Earlier, HistorySummary, RunState, fold

MAX_ENTRIES_READ = 1000
MAX_EDITED_IN_A_ROW = MAX_ENTRIES_READ // 2
"""Then the context is stored whole again, so that it is among the entries that are read."""
MIN_ENTRIES_CACHED = 4
MAX_SESSIONS_CACHED = 64


class _Log:
    def __init__(self, entries: Iterable[SessionEntry]) -> None:
        self.entries: deque[SessionEntry] = deque(maxlen=MAX_ENTRIES_READ)
        self.context: dict[str, Any] = {}
        self.edited_in_a_row = 0
        self.extend(entries)

    def extend(self, entries: Iterable[SessionEntry]) -> None:
        for entry in entries:
            self.entries.append(entry)
            if entry.stopped.status in SEEN_BY_SESSION and entry.stopped.context_edits is None:
                self.context, self.edited_in_a_row = entry.stopped.context, 0
            else:
                self.context = edited(self.context, entry.stopped.context_edits or ())
                self.edited_in_a_row += 1

    def earlier(self) -> Earlier:
        turns: dict[str, RunStopped] = {}
        agent = None
        for _, run_id, stopped in self.entries:
            turns.pop(run_id, None)
            turns[run_id] = stopped
            agent = stopped.agent if stopped.messages else agent
        messages: list[Message] = []
        summary, previous = HistorySummary(), None
        for run_id, stopped in turns.items():
            messages += stopped.messages
            # A run that was resumed after later turns has summarised a history that lacks them.
            if (made := stopped.summary) and previous in (None, made["after"]):
                summary = HistorySummary(max(len(messages) - made["leaves"], 0), made["text"], made["said"])
            previous = run_id
        while 0 < summary.covers < len(messages) and messages[summary.covers]["role"] == "tool":
            summary = replace(summary, covers=summary.covers - 1)
        return Earlier(messages, agent, self.context, summary)


_cached: WeakKeyDictionary[Store, OrderedDict[SessionKey, _Log]] = WeakKeyDictionary()


def session_of(started: RunStarted) -> SessionKey | None:
    if started.session is None:
        return None
    return SessionKey(started.team, started.session, started.caller, started.user)


async def join_session(run: Recorder) -> None:
    """Give a run whose turn has come the session as it is now: all of it, or on a resume only its context."""
    state = run.state
    if (key := session_of(state.started)) is None:
        return
    log = await _present_log(run.store, key)
    state.may_share_edits = len(log.entries) > 0 and log.edited_in_a_row < MAX_EDITED_IN_A_ROW
    joined = SessionJoined()
    if log.entries:
        joined.after_run, joined.after_seq = log.entries[-1].run_id, log.entries[-1].stopped.seq
    if not state.has_joined:
        state.begin_from(log.earlier())
        run.record(joined)
    elif edits := list(edits_between(state.shared_context, log.context)):
        joined.edits = edits
        run.record(joined)


async def read_state(store: Store, run_id: str) -> RunState:
    """A stored run as it stands, with its history, without claiming it."""
    return await state_of(store, await store.events(run_id))


async def state_of(store: Store, events: list[Event]) -> RunState:
    return fold(events, await earlier_of(store, events))


async def earlier_of(store: Store, events: Sequence[Event]) -> Earlier:
    """The session as a run saw it when it joined, whatever has been added since."""
    if not isinstance(started := events[0], RunStarted) or (key := session_of(started)) is None:
        return Earlier()
    last: tuple[str, int | None]
    match next((event for event in events if isinstance(event, SessionJoined | TurnBegan)), None):
        case SessionJoined(after_run=str(run_id), after_seq=seq):
            last = run_id, seq
        case TurnBegan():  # format 1 did not record it
            last = started.run_id, None
        case _:
            return Earlier()
    return _Log(await store.session(key, limit=MAX_ENTRIES_READ, last=last)).earlier()


async def _present_log(store: Store, key: SessionKey) -> _Log:
    """Reads only the new entries of a session that this process has read before."""
    cache = _cached.setdefault(store, OrderedDict())
    log = cache.pop(key, None)
    entries = await store.session(key, limit=MAX_ENTRIES_READ, first=log.entries[-1].position if log else 0)
    if log and entries[:1] == [log.entries[-1]]:
        log.extend(entries[1:])
    else:  # unknown, or erased since
        log = _Log(await store.session(key, limit=MAX_ENTRIES_READ) if log else entries)
    if len(log.entries) >= MIN_ENTRIES_CACHED:
        cache[key] = log
    if len(cache) > MAX_SESSIONS_CACHED:
        cache.popitem(last=False)
    return log
