"""What a journal store must do. SQLite and PostgreSQL pass the same contract tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from retinue.errors import InputError, RetinueError
from retinue.journal.events import Event, RunStopped, Status

Rating = Literal["good", "bad"]
Grouping = Literal["user", "team", "day", "status", "duration", "agent", "model", "tool"]

DURATIONS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0)
"""The upper bounds, in seconds, of the groups by `duration`."""


class UnknownRun(InputError):
    def __init__(self, run_id: str, place: str) -> None:
        super().__init__(
            f"There is no run '{run_id}' in {place}. "
            "`retinue runs` lists the runs, and --database names another journal."
        )


class RunExists(InputError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"There is already a run '{run_id}'. Resume it, or choose another id.")


class RunHeld(RetinueError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is held by a process that is still alive. Wait for it, or stop it.")


class LeaseLost(RetinueError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"Another process has taken over run {run_id}, so this one stops.")


class JournalUnavailable(RetinueError):
    """The journal's server has been away for longer than the store waits."""


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to append to a run. Each claim raises the epoch, which voids older leases."""

    run_id: str
    epoch: int = 0


@dataclass(frozen=True, slots=True)
class Signal:
    """A request to a run from outside it, heeded before its next model call. Only format 1 sent `cancel`."""

    kind: Literal["pause", "cancel", "message"]
    text: str = ""


@dataclass(slots=True)
class RunSummary:
    """A run's row in lists, kept up from its `RunStarted` and `RunStopped` events."""

    run_id: str
    number: int
    """Rises with each run in the store."""
    kind: str
    team: str
    status: Status
    """A run whose owner died is `interrupted`."""
    input: str
    """The start of the input; so too `output`."""
    started_at: float
    session: str | None = None
    caller: str | None = None
    user: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    stopped_at: float | None = None
    agent: str = ""
    output: str = ""
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced: int = 0
    """How many model calls `cost` leaves out, since their price is not known."""
    steps: int = 0
    seconds: float = 0
    feedback: Rating | None = None
    feedback_note: str = ""
    expected: str | None = None
    """The answer that whoever gave the feedback wanted."""
    expires_at: float | None = None
    """When the first of the waits that stopped it expires."""


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which runs to list. A field left as None matches all."""

    kind: str | None = None
    team: str | None = None
    status: Status | None = None
    session: str | None = None
    caller: str | None = None
    text: str | None = None
    """Words, in any order and letter case, each found in the id, session, input, output or error."""
    before: int | None = None
    """Only runs with a lower `number`, for paging."""
    stopped_before: float | None = None
    user: str | None = None
    since: float | None = None
    """Started at or after this time; `until` is before."""
    until: float | None = None
    agent: str | None = None
    """It took part at any point. Like `tool` and `tool_failed`, this is known once the run has stopped."""
    tool: str | None = None
    tool_failed: bool | None = None
    """A call ended in an error, or was refused or denied."""
    feedback: Rating | None = None
    expired_by: float | None = None
    """A wait that stopped it has expired by this time."""
    is_trial: bool | None = None
    """An experiment made it."""
    label: str | None = None
    """It has a label of this name."""
    has_ended: bool | None = None
    """It completed, failed or was cancelled."""


@dataclass(slots=True)
class Totals:
    """A group of runs, added up. By agent, model or tool, the calls, tokens and cost are its share alone."""

    key: str | None
    """None for runs with no user, or longer than all `DURATIONS`. A day is in UTC, as 2026-03-31."""
    caller: str | None
    """By user: whose user that is."""
    runs: int
    failed: int
    calls: int
    """Calls to the tool, or else to models."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    unpriced: int
    seconds: float
    first_stop: float | None
    """The earliest `stopped_at`."""
    failures: int = 0
    """Of a tool's calls."""


class SessionKey(NamedTuple):
    """A session's name means nothing outside its team, caller and user."""

    team: str
    session: str
    caller: str | None = None
    user: str | None = None


class SessionEntry(NamedTuple):
    """A run completed or began to wait, or it stopped in any way after that. Entries are only ever added."""

    position: int
    run_id: str
    stopped: RunStopped


class Store(Protocol):
    async def append(self, lease: Lease, events: Sequence[Event], *, sync: bool = False) -> list[Signal]:
        """Add numbered events, all or none, and return every signal that the run has been sent.

        On return they survive the death of this process, and with `sync` also a power cut.
        A `RunStarted` first creates the run, under `Lease(run_id)`, or raises `RunExists`.
        A `RunStopped` last gives up the lease. A void lease raises `LeaseLost`.
        Appends apply in the order of the calls, and finish even if the caller is cancelled.
        """

    async def claim(self, run_id: str, *, force: bool = False) -> Lease:
        """Become the run's owner. Raises `RunHeld` if its owner is alive, unless forced."""

    async def release(self, lease: Lease) -> None:
        """Give up a lease and leave the run's status as it was before the claim."""

    async def signal(self, run_id: str, signal: Signal) -> None: ...

    async def signals(self, run_id: str) -> list[Signal]:
        """Every signal that the run has been sent, heeded or not. Raises `UnknownRun`."""

    async def events(self, run_id: str, after: int = 0) -> list[Event]:
        """The run's events with `seq` above `after`. Raises `UnknownRun`."""

    async def summary(self, run_id: str) -> RunSummary:
        """Raises `UnknownRun`."""

    async def runs(self, where: RunFilter | None = None, limit: int = 100) -> list[RunSummary]:
        """Newest first."""

    async def usage(self, by: Grouping, where: RunFilter | None = None) -> list[Totals]:
        """Add up the runs that match, each as it last stopped. The groups come in no order."""

    async def add_start(self, who: str, now: float, per_minute: int) -> float:
        """Count a start and return 0, unless the last minute has that many: then the seconds to wait."""

    async def add_cost(self, who: str, day: int, cost: float) -> float:
        """Add to what someone has spent on a day, and return the sum. Only their latest day is kept."""

    async def cancelled(self, run_ids: Sequence[str]) -> list[str]:
        """Those of the runs that have been cancelled."""

    async def rate(self, run_id: str, rating: Rating, note: str = "", expected: str | None = None) -> None:
        """Store feedback on a run, in place of any before. Raises `UnknownRun`."""

    async def lock_session(self, key: SessionKey, lease: Lease, events: Sequence[Event] = ()) -> bool:
        """Append, and make it the run's turn for as long as its lease lasts. False while it is another's."""

    async def session(
        self, key: SessionKey, *, limit: int, first: int = 0, last: tuple[str, int | None] | None = None
    ) -> list[SessionEntry]:
        """The session's latest entries from the position `first` on, oldest first.

        `last` ends them at a run's stop, given by its id and `seq`. With no `seq`, as format 1 had it,
        they are those of the runs that began before that run.
        """

    async def remove(self, run_ids: Sequence[str], *, stopped_before: float) -> int:
        """Delete those of the runs that stopped before that time and are not at work again. Counts them."""

    async def scrub(self) -> None:
        """Take what has been deleted out of the store's own files. PostgreSQL leaves that to its server."""

    # Records hold all else that Retinue keeps, as JSON: team definitions, memory, approvals, reputation.

    async def get(self, space: str, key: str) -> Any:
        """None if there is no such record."""

    async def put(self, space: str, key: str, value: Any, *, replace: bool = True) -> bool:
        """Whether it was written: without `replace`, an existing record stays."""

    async def delete(self, space: str, key: str) -> None: ...

    async def scan(
        self, space: str, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[tuple[str, Any]]:
        """Records whose key starts with `prefix` and sorts above `after`, in the order of their keys."""

    async def aclose(self) -> None: ...


def check_is_team_run(run_id: str, kind: str, action: str) -> None:
    """Dialogues and Swarm programs keep their runs in the journal too, but no team can take those up."""
    if kind != "run":
        raise InputError(f"{run_id} is a {kind} run: it can be shown, but not {action}.")
