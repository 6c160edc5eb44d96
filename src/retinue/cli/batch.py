"""`batch`."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from retinue.cli import options
from retinue.cli.progress_bar import progress_bar
from retinue.cli.running import exit_after
from retinue.cli.terminal import one_line, reserve_stdout, say, say_error, write, write_json
from retinue.config.faults import shown
from retinue.errors import InputError, RetinueError
from retinue.experiments.batch import COLUMNS, Batch, Line, Totals, batch_key, count_rows
from retinue.experiments.cases import as_text
from retinue.experiments.export import spreadsheet_cell
from retinue.experiments.journaled import Allowance
from retinue.experiments.schema import Budget
from retinue.run.runner import Runner

FORMATS = (".jsonl", ".csv")


def batch(
    team: options.TeamArgument,
    inputs: Annotated[Path, typer.Argument(metavar="INPUTS", help="A file of rows, each with an `input`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the results: .jsonl or .csv.")],
    concurrency: Annotated[int, typer.Option(min=1, max=10_000, help="How many rows at once.")] = 8,
    budget: Annotated[
        float | None, typer.Option(min=1e-9, metavar="DOLLARS", help="Start no row once this is spent.")
    ] = None,
    budget_tokens: Annotated[int | None, typer.Option(min=1, help="The same, in tokens.")] = None,
    runs_per_minute: Annotated[float | None, typer.Option(min=1e-3, help="How fast rows start.")] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed rows again.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run every row again.")] = False,
    keep_finished: Annotated[
        bool, typer.Option("--keep-finished", help="Go on although the team has changed.")
    ] = False,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a team once for each row of a file. The same command again does only what is left."""
    reserve_stdout()
    loaded = options.load(team, overlays, settings)
    _check_output(out, inputs)
    total = count_rows(inputs)
    runner = Runner(loaded, options.store_at(database, must_exist=False) if database else None)

    async def work() -> int:
        async with aclosing(runner.store):
            key = await batch_key(runner, out, fresh=fresh, keeps_finished=keep_finished or retry_failed)
            allowance = Allowance(Budget(cost=budget, tokens=budget_tokens), runs_per_minute)
            job = Batch(runner, key, allowance, retry_failed)
            with _results_file(out) as write_line, progress_bar(total, "rows") as advance:
                await job.run(inputs, concurrency, write_line, advance)
        if as_json:
            write_json(vars(job.totals))
        else:
            write(_in_words(job.totals, out))
        return _exit_status(job.totals)

    exit_after(work())


def _check_output(out: Path, inputs: Path) -> None:
    if out.suffix.lower() not in FORMATS or out.is_dir():
        raise InputError(f"--out must name a file that ends in {' or '.join(FORMATS)}, not {out}.")
    if out.exists() and inputs.exists() and out.samefile(inputs):
        raise InputError(f"{out} is the file of inputs. Give --out another name.")


@contextmanager
def _results_file(out: Path) -> Iterator[Callable[[Line], None]]:
    is_csv = out.suffix.lower() == ".csv"
    with _writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # Without the byte order mark, Excel would not read it as UTF-8.
        file = out.open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="", buffering=1)
    table = csv.writer(file)

    def write_line(line: Line) -> None:
        with _writing(out):
            if is_csv:
                cells = (value if type(value) in (int, float) else as_text(value) for value in line.values())
                table.writerow(map(spreadsheet_cell, cells))
            else:
                file.write(json.dumps(line, ensure_ascii=False) + "\n")

    try:
        if is_csv:
            write_line(dict(zip(COLUMNS, COLUMNS, strict=True)))
        yield write_line
    finally:
        with _writing(out):
            file.close()


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RetinueError(
            f"{out} cannot be written: {error.strerror}. Finished rows are kept in the journal, "
            "so put that right and run the same command again."
        ) from None


def _in_words(totals: Totals, out: Path) -> str:
    statuses = ", ".join(f"{count:,} {status}" for status, count in totals.statuses.most_common())
    reused = f" ({totals.reused:,} from the journal)" if totals.reused else ""
    cost = "cost not known" if totals.cost is None else f"cost ${totals.cost:,.4f}"
    if totals.cost is not None and totals.unpriced_runs:
        cost += f", without the calls of unknown price in {totals.unpriced_runs:,} of the rows"
    tokens = f"{totals.input_tokens:,} tokens in, {totals.output_tokens:,} out"
    return f"{shown(out)}: {statuses}{reused}.\n{tokens}, {cost}."


def _exit_status(totals: Totals) -> int:
    waiting = totals.statuses["waiting"]
    if totals.first_error:
        say_error(f"{one_line(totals.first_error, 500)} --retry-failed tries failed rows again.")
    if totals.budget_spent:
        say_error(f"{totals.budget_spent} The same command goes on with the skipped rows.")
    if waiting:
        say("`retinue show RUN` says what a row waits for. Approve or deny it, then run this again.")
    if totals.statuses["completed"] + waiting < totals.rows:
        return 1
    return 3 if waiting else 0
