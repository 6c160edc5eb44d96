"""The one door into the journal. Every event of a run is redacted, checked and numbered here."""

import time
from collections.abc import Callable

from pydantic_core import from_json, to_json

from retinue.errors import InputError
from retinue.journal.events import SEEN_BY_SESSION, Answered, Event, RunStopped, Status, encode
from retinue.journal.store import Lease, SessionKey, Signal, Store
from retinue.run.core.edits import SMALL_BYTES, edits_between
from retinue.run.core.redaction import Redactor
from retinue.run.core.result import messages_of
from retinue.run.core.state import RunState

Listener = Callable[[Event], None]

_ALWAYS_READABLE = 400
"""Characters of JSON, too few to nest too deeply or to hold too long a number."""
_NAMES = {"run_id", "team", "session", "caller", "user", "agent", "to", "status", "folder"}
"""Fields by which things are found again. They stay whole, even if a password is the same word."""


class Unstorable(InputError):
    """A value that the journal could write but not read back."""


class Recorder:
    """Writes one run's events under its lease, and keeps its state in step with them."""

    def __init__(self, store: Store, lease: Lease, state: RunState, redactor: Redactor) -> None:
        self.store, self.lease, self.state = store, lease, state
        self.listener: Listener | None = None
        """Hears each event once it is stored."""
        self.clock: Callable[[], float] = time.time
        self.signals: list[Signal] = []
        """All that the run had been sent when it last looked, as each commit does."""
        self._redactor = redactor
        self._unsaved: list[Event] = []
        self.announced = state.seq
        """The `seq` of the last event that is known to be stored."""

    @property
    def id(self) -> str:
        return self.lease.run_id

    def record(self, event: Event) -> None:
        """Add an event to the state now, and to the journal at the next commit. Raises `Unstorable`."""
        self._make_storable(event)
        event.seq, event.at = self.state.seq + 1, self.clock()
        if self.state.workflow:
            event.step = self.state.step_of(event)
        self.state.apply(event)
        self._unsaved.append(event)

    async def commit(self, *, sync: bool = False) -> None:
        """Store what was recorded. Call it before anything slow or with an effect."""
        events, self._unsaved = self._unsaved, []
        if not events and not sync:
            return
        try:
            self.signals = await self.store.append(self.lease, events, sync=sync)
        except Exception:  # Without them, a later commit that succeeds would leave a gap.
            self._unsaved = sorted(events + self._unsaved, key=lambda event: event.seq)
            raise
        self._announce(events)

    async def hear_signals(self) -> None:
        """Learn what the run has been sent, as a commit does, but without a write."""
        self.signals = await self.store.signals(self.id)

    async def lock_session(self, key: SessionKey) -> bool:
        """Commit, and try to make it this run's turn in its session. Both take one write."""
        events, self._unsaved = self._unsaved, []
        try:
            is_locked = await self.store.lock_session(key, self.lease, events)
        except Exception:
            self._unsaved = events + self._unsaved
            raise
        self._announce(events)
        return is_locked

    async def announce_missed(self) -> None:
        """Tell the listener of what was stored without it, such as a cancellation."""
        self._announce(await self.store.events(self.id, self.announced))

    async def stop(self, status: Status, *, answer: Answered | None = None, error: str | None = None) -> None:
        """Record how the run stands and give up its lease. `queued` leaves it for a worker."""
        state = self.state
        stopped = RunStopped(
            status=status,
            agent=state.agent,
            output=answer and answer.value,
            error=error,
            input_tokens=state.input_tokens,
            output_tokens=state.output_tokens,
            cost=state.cost,
            unpriced=state.unpriced,
            steps=state.steps,
            activity=state.activity.rows(state.agent if status == "failed" else ""),
        )
        if status == "waiting" and not state.started.has_deps:  # else only its own program can resume it
            stopped.expires_at = min(
                filter(None, (asked.expires_at for asked in state.pending)), default=None
            )
        if state.started.session is not None and status in SEEN_BY_SESSION:
            stopped.messages = messages_of(state, for_session=True)
            stopped.summary = state.summary_for_session(len(stopped.messages))
            if state.may_share_edits and len(to_json(state.context)) > SMALL_BYTES:
                stopped.context_edits = list(edits_between(state.shared_context, state.context))
            else:
                stopped.context = state.context
        self.record(stopped)
        stopped.seconds = state.seconds
        await self.commit()

    def _announce(self, events: list[Event]) -> None:
        for event in events:
            self.announced = event.seq
            if self.listener:
                self.listener(event)

    def _make_storable(self, event: Event) -> None:
        try:
            data = encode(event)
            if len(data) > _ALWAYS_READABLE:
                from_json(data)
        except (ValueError, TypeError, RecursionError) as error:
            raise Unstorable(f"The journal cannot keep this value: {error}. Give it as text.") from None
        if self._redactor.finds_any(data):
            fields = vars(event)
            fields.update({name: self._redactor.value(fields[name]) for name in fields.keys() - _NAMES})
