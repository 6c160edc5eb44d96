"""A fork is a new run that starts from a copy of another run's first events."""

import time
from dataclasses import replace

from retinue.errors import InputError
from retinue.journal import events as ev
from retinue.journal.store import Lease, check_is_team_run
from retinue.run.capabilities.memory import PARTITION_LABEL
from retinue.run.core.run import Run, random_id
from retinue.run.core.sessions import earlier_of
from retinue.run.core.state import RunState, fold
from retinue.run.runner import RECORDED_LABEL, Runner

ORIGIN_LABEL = "fork_of"
KEPT_LABELS = (PARTITION_LABEL,)


async def fork(runner: Runner, run_id: str, after: int) -> Run:
    """A run of the runner's team, ready to drive, that goes on from the event numbered `after`.

    It sees the history of the original's session, but is no part of that session.
    """
    events = await runner.store.events(run_id)
    if not 1 <= after <= len(events):
        raise InputError(f"Run {run_id} has no event {after}. Its events are 1 to {len(events)}.")
    origin = RunState(fold(events[:1]).started, await earlier_of(runner.store, events))
    check_is_team_run(run_id, origin.started.kind, "forked")
    if RECORDED_LABEL in origin.started.labels:
        raise InputError(
            f"Run {run_id} is a trial with recorded calls, and in a fork its tools would really run. "
            "Try the change as a variant of its experiment."
        )
    if origin.last_agent:  # only the first turn records who held the session
        after = max(after, next((event.seq for event in events if isinstance(event, ev.TurnBegan)), 1))

    after = _past_calls_under_way(events, after)
    definition, code = await runner.stored_keys()
    labels = {name: value for name, value in origin.started.labels.items() if name in KEPT_LABELS}
    started = replace(
        origin.started,
        run_id=random_id(),
        team=runner.config.name,
        session=None,
        history=origin.history,
        context=origin.context,
        labels=labels | {ORIGIN_LABEL: run_id},
        definition=definition,
        code=code,
        has_deps=False,
    )
    copies, lease = _copies([started, *events[1:after]]), Lease(started.run_id)
    await runner.store.append(lease, copies)
    run = Run(runner.team, runner.store, lease, fold(copies))
    run.record(ev.Noted(text=f"Forked from run {run_id}. The steps above are copied from it."))
    return run


def _past_calls_under_way(events: list[ev.Event], after: int) -> int:
    """Move the fork past the end of each call with effects that had started, so that none is repeated."""
    ends = {event.call: event.seq for event in events if isinstance(event, ev.CallEnded)}
    for event in events:
        if event.seq <= after and isinstance(event, ev.CallStarted) and not event.idempotent:
            after = max(after, ends.get(event.call, 0))
    return after


def _copies(events: list[ev.Event]) -> list[ev.Event]:
    """The events that carry over, numbered anew, and timed as if the work had just been done in one go."""
    ended = {event.call for event in events if isinstance(event, ev.CallEnded)}
    state, copies = fold(events[:1]), list[ev.Event]()
    for event in events:
        state.apply(event)
        if _carries_over(event, ended):
            copies.append(replace(event, seq=len(copies) + 1, at=state.seconds))
    start = time.time() - copies[-1].at
    return [replace(event, at=start + event.at) for event in copies]


def _carries_over(event: ev.Event, ended: set[str]) -> bool:
    match event:
        case ev.RunStopped() | ev.RunResumed() | ev.SignalHeeded():
            return False
        # An unfinished call meets the gate afresh: what a person allowed once is not allowed twice.
        case ev.CallWaiting():
            return event.call_id in ended
        case ev.CallDecided() | ev.CallStarted(idempotent=False):
            return event.call in ended
    return True
