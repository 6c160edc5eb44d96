"""The SQL that adds up runs, in any store."""

from collections.abc import Mapping
from typing import Any

from retinue.journal.store import DURATIONS, Grouping, Totals

_OF_RUNS = """
SELECT {key} AS key, {caller} AS caller, count(*) AS runs,
       count(*) FILTER (WHERE status = 'failed') AS failed, sum(steps) AS calls,
       sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
       sum(cost) AS cost, sum(unpriced) AS unpriced, sum(seconds) AS seconds, min(stopped_at) AS first_stop
FROM runs WHERE {conditions} GROUP BY 1, 2"""

_OF_ACTIVITY = """
SELECT key, count(*) AS runs, count(*) FILTER (WHERE status = 'failed') AS failed,
       sum(calls) AS calls, sum(failures) AS failures, sum(input_tokens) AS input_tokens,
       sum(output_tokens) AS output_tokens, sum(cost) AS cost, sum(unpriced) AS unpriced,
       sum(seconds) AS seconds, min(stopped_at) AS first_stop
FROM (
    SELECT {key} AS key, max(status) AS status, max(seconds) AS seconds, max(stopped_at) AS stopped_at,
           sum(calls) AS calls, sum(failures) AS failures, sum(input_tokens) AS input_tokens,
           sum(output_tokens) AS output_tokens, sum(cost) AS cost, sum(unpriced) AS unpriced
    FROM (SELECT number, status, seconds, stopped_at FROM runs WHERE {conditions}) chosen
    JOIN activity ON run = number AND kind = '{kind}' GROUP BY number, 1
) of_each_run GROUP BY key"""

_IN_ACTIVITY = {"agent": ("agent", "model"), "model": ("name", "model"), "tool": ("name", "tool")}
_DURATION = f"CASE {' '.join(f'WHEN seconds <= {most} THEN {str(most)!r}' for most in DURATIONS)} END"
_COUNTS = {"calls", "failures", "input_tokens", "output_tokens", "unpriced"}


def totals_query(by: Grouping, conditions: str, *, day: str, status: str) -> str:
    """`day` and `status` are the SQL that gives those for a run in this store."""
    if by in _IN_ACTIVITY:
        key, kind = _IN_ACTIVITY[by]
        return _OF_ACTIVITY.format(key=key, kind=kind, conditions=conditions)
    key = {"user": '"user"', "team": "team", "day": day, "status": status, "duration": _DURATION}[by]
    return _OF_RUNS.format(
        key=key, caller="caller" if by == "user" else "CAST(NULL AS text)", conditions=conditions
    )


def totals_of(row: Mapping[str, Any]) -> Totals:
    """PostgreSQL sums whole numbers as decimals."""
    values: dict[str, Any] = {"caller": None, **row}
    return Totals(**values | {name: int(values[name]) for name in _COUNTS & values.keys()})
