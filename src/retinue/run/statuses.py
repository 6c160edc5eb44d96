"""A run's statuses, and what a person may do in each."""

from typing import Literal

from retinue.errors import InputError
from retinue.journal.events import Status
from retinue.journal.store import RunSummary, check_is_team_run

Action = Literal["paused", "resumed", "sent a message", "cancelled"]

_UNDER_WAY: set[Action] = {"paused", "sent a message", "cancelled"}
_STOPPED: set[Action] = {"resumed", "sent a message", "cancelled"}

CAN_BE: dict[Status, set[Action]] = {
    "queued": _UNDER_WAY,
    "running": _UNDER_WAY,
    "waiting": _STOPPED,
    "paused": _STOPPED,
    "interrupted": _STOPPED,
    "failed": _STOPPED,
    "completed": set(),
    "cancelled": set(),
}

UNDER_WAY = frozenset(status for status, actions in CAN_BE.items() if actions is _UNDER_WAY)
FINISHED = frozenset(status for status, actions in CAN_BE.items() if not actions)


def check_can_be(action: Action, run: RunSummary) -> None:
    check_is_team_run(run.run_id, run.kind, action)
    if run.status in FINISHED:
        raise InputError(f"Run {run.run_id} is already {run.status}. Fork it to go another way.")
    if action not in CAN_BE[run.status]:
        raise InputError(f"Run {run.run_id} is {run.status}, so it cannot be {action}.")
