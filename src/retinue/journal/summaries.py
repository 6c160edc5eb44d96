"""How a run's events keep up its summary row, in any store."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from retinue.journal.events import TRIAL_LABEL, Event, RunResumed, RunStarted, RunStopped
from retinue.journal.store import RunFilter, RunSummary
from retinue.journal.words import words_in

EXCERPT_LENGTH = 500

_DID = "EXISTS (SELECT 1 FROM activity WHERE run = number AND {})"
CONDITIONS = {
    **{
        name: f'"{name}" = :{name}'
        for name in ("run_id", "kind", "team", "session", "caller", "user", "feedback")
    },
    "before": "number < :before",
    "stopped_before": "stopped_at < :stopped_before",
    "expired_by": "expires_at BETWEEN 0 AND :expired_by",  # with both bounds, SQLite uses the index
    "is_trial": f"""(replace(labels, '"{TRIAL_LABEL}": ', '') <> labels) = :is_trial""",
    "label": """replace(labels, '"' || :label || '": ', '') <> labels""",
    "has_ended": "(status IN ('completed', 'failed', 'cancelled')) = :has_ended",
    "since": "started_at >= :since",
    "until": "started_at < :until",
    "agent": _DID.format("activity.agent = :agent"),
    "tool": _DID.format("activity.kind = 'tool' AND name = :tool"),
    "tool_failed": _DID.format("failures > 0") + " = :tool_failed",
}
"""The SQL for those fields of `RunFilter` that is the same in every store."""


def summary_columns(status: str) -> str:
    """The select list for `RunSummary`, given the SQL that tells a run's status."""
    return ", ".join(
        f"{status} AS status" if f.name == "status" else f'"{f.name}"' for f in fields(RunSummary)
    )


def stop_in(events: Sequence[Event]) -> RunStopped | None:
    """The stop that ends an append, unless it only leaves the run to a worker."""
    last = events[-1] if events else None
    return last if isinstance(last, RunStopped) and last.status != "queued" else None


def columns_at_start(started: RunStarted) -> dict[str, Any]:
    return {
        "run_id": started.run_id,
        "kind": started.kind,
        "team": started.team,
        "input": _excerpt(started.input),
        "started_at": started.at,
        "session": started.session,
        "caller": started.caller,
        "user": started.user,
        "labels": json.dumps(started.labels),
    }


def columns_after(events: Sequence[Event]) -> dict[str, Any]:
    """What one append changes in the row."""
    if events and isinstance(events[-1], RunStopped):
        return _columns_at_stop(events[-1]) | {"owner": None}
    if events and isinstance(events[0], RunResumed):
        return {"status": "running", "error": None}
    return {}


def summary_of(row: Mapping[str, Any]) -> RunSummary:
    return RunSummary(**{**row, "labels": json.loads(row["labels"])})


def filter_values(where: RunFilter | None) -> dict[str, Any]:
    """By the name of each condition, its value. A search becomes its longest `word`, and `more_words`."""
    values = asdict(where or RunFilter())
    if words := sorted(words_in(values.pop("text") or ""), key=len):
        values |= {"word": words.pop(), "more_words": json.dumps(words) if words else None}
    return {name: value for name, value in values.items() if value is not None}


def _columns_at_stop(stopped: RunStopped) -> dict[str, Any]:
    return {
        "status": stopped.status,
        "stopped_at": stopped.at,
        "agent": stopped.agent,
        "output": _excerpt(stopped.output),
        "error": stopped.error,
        "input_tokens": stopped.input_tokens,
        "output_tokens": stopped.output_tokens,
        "cost": stopped.cost,
        "unpriced": stopped.unpriced,
        "steps": stopped.steps,
        "seconds": stopped.seconds,
        "expires_at": stopped.expires_at,
    }


def _excerpt(value: Any) -> str:
    if value is None:
        return ""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:EXCERPT_LENGTH]
