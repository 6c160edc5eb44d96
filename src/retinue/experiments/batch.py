"""A batch: one run for each row of a file, on the engine that experiments use."""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from retinue.config.faults import shown
from retinue.errors import InputError
from retinue.experiments.cases import BadCase, Case, cases_or_faults
from retinue.experiments.effect import digest, fingerprint
from retinue.experiments.journaled import Allowance, BudgetSpent, Job, JournaledRuns, for_each, open_runs
from retinue.run.core.result import Result
from retinue.run.runner import Runner

BATCHES = "batches"
VERSION = 1
COLUMNS = ("id", "run_id", "status", "output", "error")

Line = dict[str, Any]
"""One row of the results, with the keys in `COLUMNS`."""


@dataclass
class Totals:
    """Of all the rows so far, whether they were run now or read from the journal."""

    rows: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    reused: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced_runs: int = 0
    first_error: str | None = None
    budget_spent: str | None = None

    def add_usage(self, result: Result) -> None:
        usage = result.usage
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.unpriced_runs += usage.unpriced > 0
        if usage.cost is not None:
            self.cost = (self.cost or 0) + usage.cost


def count_rows(inputs: Path) -> int:
    """Reads the whole file, so that a fault which is not one row's is raised before any work."""
    rows, has_good_row, first_fault = 0, False, None
    for case in cases_or_faults(inputs):
        rows += 1
        if isinstance(case, Case):
            has_good_row = True
        else:
            first_fault = first_fault or case.error
    if not has_good_row:
        raise InputError(
            first_fault or f"{shown(inputs)} has no rows. Add a line for each, with its `input`."
        )
    return rows


async def batch_key(runner: Runner, out: Path, *, fresh: bool, keeps_finished: bool) -> str:
    """What the ids of the batch's runs are made from. Raises if the team is not the one that began it."""
    name, team = digest(runner.config.name, str(out.resolve().with_suffix(""))), fingerprint(runner.loaded)
    stored = None if fresh else await runner.store.get(BATCHES, name)
    if stored and stored["version"] != VERSION:
        raise InputError(f"This batch was begun by a newer Retinue (format {stored['version']}). Upgrade.")
    if stored and stored["team"] != team and not keeps_finished:
        raise InputError(
            f"The team has changed since it last wrote {shown(out)}. Add --fresh to run every row again, "
            "or --keep-finished to run only those that are left. Another --out starts a new batch."
        )
    key: str = stored["key"] if stored else secrets.token_hex(8)
    await runner.store.put(BATCHES, name, {"version": VERSION, "key": key, "team": team})
    return key


@dataclass
class Batch:
    runner: Runner
    key: str
    allowance: Allowance
    retry_failed: bool = False
    totals: Totals = field(default_factory=Totals)

    async def run(
        self, inputs: Path, concurrency: int, write: Callable[[Line], None], on_row: Callable[[bool], None]
    ) -> None:
        """Calls `on_row` with whether each row failed as it ends, and `write` in the order of the file."""
        with closing(_Spool()) as spool:
            async with open_runs(self.runner.config, self.runner.store, self.allowance) as runs:

                async def work(numbered: tuple[int, Case | BadCase]) -> None:
                    number, case = numbered
                    line = dict.fromkeys(COLUMNS) | {"id": case.name} | await self._line(case, runs, spool)
                    self._count(line)
                    on_row(line["status"] == "failed")
                    for ready in spool.in_order(number, line):
                        write(ready)

                await for_each(enumerate(cases_or_faults(inputs)), work, concurrency)

    async def _line(self, case: Case | BadCase, runs: JournaledRuns, spool: "_Spool") -> Line:
        if not isinstance(case, Case):
            return {"status": "failed", "error": case.error}
        if case.is_conversation:
            return {"status": "failed", "error": f"{case.place}: A batch takes one `input` for each row."}
        if case.recorded and case.recorded.calls is not None:
            remedy = "Try it in an experiment, or export it with `retinue cases --live-tools`."
            return {"status": "failed", "error": f"{case.place}: A batch would repeat its effects. {remedy}"}
        (turn,) = case.turns
        content = digest(turn.input, turn.history, turn.context, case.variables)
        job = Job(
            key=digest(self.key, content, spool.occurrence(content)),
            runner=self.runner,
            input=turn.input,
            history=turn.history,
            context=case.variables | turn.context,
            user=case.user,
            labels={"batch": self.key, "row": case.name[:200]},
            retries_failure=self.retry_failed,
            is_real_work=True,
        )
        try:
            result, is_new = await runs.result(job)
        except BudgetSpent as spent:
            self.totals.budget_spent = str(spent)
            return {"status": "skipped", "error": str(spent)}
        except InputError as error:
            return {"status": "failed", "error": f"{case.place}: {error}"}
        self.totals.reused += not is_new
        self.totals.add_usage(result)
        return {
            "run_id": result.run_id,
            "status": result.status,
            "output": result.output,
            "error": result.error,
        }

    def _count(self, line: Line) -> None:
        totals = self.totals
        totals.rows += 1
        totals.statuses[line["status"]] += 1
        if line["status"] == "failed" and totals.first_error is None:
            totals.first_error = f"Row {line['id']}: {line['error']}"


class _Spool:
    """What grows with the file is kept in a temporary database, so that memory stays flat."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE seen (content TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        self._db.execute("CREATE TABLE early (number INTEGER PRIMARY KEY, line BLOB)")
        self._next = 0

    def occurrence(self, content: str) -> int:
        """Tells equal rows apart without their line numbers, which an edit of the file would change."""
        query = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
        return int(self._db.execute(query, (content,)).fetchone()[0])

    def in_order(self, number: int, line: Line) -> Iterator[Line]:
        """The lines whose turn has come, now that this one is ready."""
        self._db.execute("INSERT INTO early VALUES (?, ?)", (number, to_json(line, by_alias=True)))
        query = "DELETE FROM early WHERE number = ? RETURNING line"
        while row := self._db.execute(query, (self._next,)).fetchone():
            self._next += 1
            yield from_json(row[0])

    def close(self) -> None:
        self._db.close()
