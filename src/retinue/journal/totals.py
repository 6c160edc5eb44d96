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

# A run has several rows under one key when, say, two agents use one model. Only the first is joined to
# the run, which so counts once. Grouping by run beforehand would take twice as long.
_OF_ACTIVITY = """
SELECT own.{key} AS key, count(number) AS runs, count(*) FILTER (WHERE status = 'failed') AS failed,
       sum(calls) AS calls, sum(failures) AS failures, sum(own.input_tokens) AS input_tokens,
       sum(own.output_tokens) AS output_tokens, sum(own.cost) AS cost, sum(own.unpriced) AS unpriced,
       sum(seconds) AS seconds, min(stopped_at) AS first_stop
FROM activity own LEFT JOIN runs ON number = run AND NOT EXISTS (
    SELECT 1 FROM activity earlier WHERE earlier.run = own.run AND earlier.kind = own.kind
    AND earlier.{key} = own.{key} AND earlier.{other} < own.{other}
)
WHERE own.kind IN ({kinds}) AND {chosen} GROUP BY 1"""

_IN_ACTIVITY = {
    "agent": {"key": "agent", "other": "name", "kinds": "'model', 'failure'"},
    "model": {"key": "name", "other": "agent", "kinds": "'model'"},
    "tool": {"key": "name", "other": "agent", "kinds": "'tool'"},
}
_DURATION = f"CASE {' '.join(f'WHEN seconds <= {most} THEN {str(most)!r}' for most in DURATIONS)} END"
_COUNTS = {"calls", "failures", "input_tokens", "output_tokens", "unpriced"}


def totals_query(by: Grouping, conditions: str, *, day: str, status: str) -> str:
    """`day` and `status` are the SQL that gives those for a run in this store."""
    if by in _IN_ACTIVITY:
        chosen = "true" if conditions == "true" else f"run IN (SELECT number FROM runs WHERE {conditions})"
        return _OF_ACTIVITY.format(**_IN_ACTIVITY[by], chosen=chosen)
    key = {"user": '"user"', "team": "team", "day": day, "status": status, "duration": _DURATION}[by]
    return _OF_RUNS.format(
        key=key, caller="caller" if by == "user" else "CAST(NULL AS text)", conditions=conditions
    )


def totals_of(row: Mapping[str, Any]) -> Totals:
    """PostgreSQL sums whole numbers as decimals."""
    values: dict[str, Any] = {"caller": None, **row}
    values |= {name: int(values[name]) for name in _COUNTS & values.keys()}
    return Totals(**values)
