"""A progress bar for many runs."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress
from rich.console import Console

from retinue.cli.terminal import say

LOG_INTERVAL_SECONDS = 10


@contextmanager
def progress_bar(total: int, things: str) -> Iterator[Callable[[bool], None]]:
    """Gives a function to call as each one ends, with whether it failed.

    Where stderr is a log and not a terminal, a line now and then takes the bar's place.
    """
    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress(
        *columns, "{task.description}", console=console, transient=True, disable=not console.is_terminal
    )
    task, done, failed, logged_at = bar.add_task("", total=total), 0, 0, time.monotonic()

    def advance(has_failed: bool) -> None:
        nonlocal done, failed, logged_at
        done, failed = done + 1, failed + has_failed
        bar.update(task, advance=1, description=f"{failed:,} failed" if failed else "")
        if bar.disable and time.monotonic() - logged_at > LOG_INTERVAL_SECONDS:
            logged_at = time.monotonic()
            say(f"{done:,} of {total:,} {things} done, {failed:,} failed", dim=True)

    with nullcontext() if bar.disable else bar:
        try:
            yield advance
        except asyncio.CancelledError:
            say("Interrupted. The same command goes on from here.")
            raise
