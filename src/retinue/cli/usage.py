"""`usage`."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import typer

from retinue.cli import options
from retinue.cli import run_filters as filters
from retinue.cli.terminal import counted, one_line, say, write, write_json
from retinue.journal.store import RunFilter, Totals

_FIGURES = ("runs", "input_tokens", "output_tokens", "cost", "unpriced")


@filters.with_filters
def usage(
    where: RunFilter,
    by: Annotated[
        Literal["user", "agent", "model", "team", "day"],
        typer.Option(help="What to add up by. Days are UTC."),
    ] = "team",
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Add up runs, tokens and cost. A run's tokens count once it has stopped."""
    if by == "user" or where.user:
        where = replace(where, is_trial=False)  # A user does not pay for experiments.
    found = options.with_store(database, lambda store: store.usage(by, where))
    found.sort(key=lambda each: each.key or "")
    if by != "day":
        found.sort(key=lambda each: (each.cost or 0, each.input_tokens + each.output_tokens), reverse=True)
    if as_json:
        write_json([_as_object(by, totals) for totals in found])
    else:
        _write_table(by, found)


def _as_object(by: str, totals: Totals) -> dict[str, Any]:
    names = ("caller", *_FIGURES) if by == "user" else _FIGURES
    return {by: totals.key} | {name: getattr(totals, name) for name in names}


def _write_table(by: str, found: list[Totals]) -> None:
    rows = [(by, "runs", "tokens in", "tokens out", "cost "), *map(_cells, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        write("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip())
    if unpriced := sum(totals.unpriced for totals in found):
        say(f"+ leaves out {counted(unpriced, 'model call')} of unknown price.", dim=True)


def _cells(totals: Totals) -> tuple[str, str, str, str, str]:
    name = one_line((totals.key or "(none)") + (f" (of {totals.caller})" if totals.caller else ""), 60)
    cost = f"${totals.cost or 0:,.4f}{'+' if totals.unpriced else ' '}"
    return name, f"{totals.runs:,}", f"{totals.input_tokens:,}", f"{totals.output_tokens:,}", cost
