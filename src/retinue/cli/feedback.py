"""`feedback` and `cases`."""

from typing import Annotated

import typer

from retinue.cli import options
from retinue.cli import run_filters as filters
from retinue.cli.terminal import counted, say, say_warning, write_json
from retinue.errors import InputError
from retinue.experiments.recorded import case_from, real_runs
from retinue.journal.store import Rating, RunFilter, Store
from retinue.run.service import RunService


def feedback(
    run_id: options.RunArgument,
    rating: Annotated[Rating, typer.Argument(metavar="good|bad", case_sensitive=False)],
    note: Annotated[
        str, typer.Option(metavar="TEXT", parser=options.text, help="What was right or wrong.")
    ] = "",
    expected: Annotated[
        str | None, typer.Option(metavar="TEXT", parser=options.text, help="What a right answer holds.")
    ] = None,
    database: options.DatabaseOption = None,
) -> None:
    """Say whether a run's answer was good. This replaces any earlier feedback on it."""
    options.with_store(
        database,
        lambda store: RunService(store).feedback(run_id, good=rating == "good", note=note, expected=expected),
    )
    say(f"Run {run_id} is marked {rating}. `retinue cases --feedback {rating}` makes cases of such runs.")


@filters.with_filters
def cases(
    where: RunFilter,
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="These runs, in place of the filters.")
    ] = None,
    limit: filters.Limit = 1000,
    live_tools: Annotated[
        bool, typer.Option("--live-tools", help="Leave out the recorded calls, so that trials run the tools.")
    ] = False,
    database: options.DatabaseOption = None,
) -> None:
    """Print runs as cases for an experiment, in JSON Lines, oldest first."""
    if run_ids and where != RunFilter():
        raise InputError("Name runs or give filters, not both.")

    async def print_cases(store: Store) -> int:
        runs = (
            [await store.summary(each) for each in run_ids]
            if run_ids
            else await real_runs(store, where, limit)
        )
        printed = 0
        for run in runs:
            try:
                case = await case_from(store, run, with_calls=not live_tools)
            except InputError as error:
                if run_ids:
                    raise
                say_warning(f"{error} It is left out.")
            else:
                write_json(case)
                printed += 1
        if len(runs) == limit:
            say(f"These are the newest {limit}. --limit gives more.", dim=True)
        return printed

    printed = options.with_store(database, print_cases)
    say(f"{counted(printed, 'case')}." if printed else "No run matches. `retinue runs` lists them.", dim=True)
