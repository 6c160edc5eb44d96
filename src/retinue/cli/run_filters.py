"""The options by which commands choose among the runs in the journal."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from retinue.cli.options import text
from retinue.journal.events import Status
from retinue.journal.store import Rating, RunFilter

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _moment(written: str) -> float:
    """A date or time, which is local unless it has an offset, or an age such as `7d`."""
    if age := re.fullmatch(r"(\d{1,6}) ?([mhdw])", written.strip().lower()):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(written.strip()).timestamp()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "Write a date like 2026-03-31 or 2026-03-31T14:00, or an age like 7d."
        ) from None


def _end(written: str) -> float:
    """A bare date includes its whole day."""
    with suppress(ValueError, OverflowError):
        written = str(date.fromisoformat(written.strip()) + timedelta(days=1))
    return _moment(written)


def _named(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, parser=text, help=help)


Limit = Annotated[int, typer.Option(min=1, help="How many, at most.")]


def _filter(
    status: Annotated[Status | None, typer.Option(help="Only runs in this state.")] = None,
    search: Annotated[str | None, _named("TEXT", "Only runs with these words, in any order.")] = None,
    feedback: Annotated[Rating | None, typer.Option(help="Only runs with this feedback.")] = None,
    team: Annotated[str | None, _named("NAME", "Only this team's runs.")] = None,
    user: Annotated[str | None, _named("NAME", "Only this end user's runs.")] = None,
    session: Annotated[str | None, _named("NAME", "Only this session's runs.")] = None,
    agent: Annotated[str | None, _named("NAME", "Only runs in which this agent took part.")] = None,
    tool: Annotated[str | None, _named("NAME", "Only runs that called this tool.")] = None,
    tool_failed: Annotated[
        bool | None, typer.Option("--tool-failed", help="Only runs in which a tool failed or was refused.")
    ] = None,
    since: Annotated[
        float | None,
        typer.Option(metavar="WHEN", parser=_moment, help="From this date or time, or age as in 7d."),
    ] = None,
    until: Annotated[
        float | None, typer.Option(metavar="WHEN", parser=_end, help="Up to this date, time or age.")
    ] = None,
) -> None:
    """Only its signature is used."""


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options above in place of its first parameter, a `RunFilter`."""
    filters = signature(_filter).parameters

    def filtered(**given: Any) -> None:
        chosen = {name: given.pop(name) for name in filters}
        command(RunFilter(text=chosen.pop("search"), **chosen), **given)

    _, *own = signature(command).parameters.values()
    filtered.__doc__, filtered.__signature__ = command.__doc__, Signature([*filters.values(), *own])  # type: ignore[attr-defined]
    return filtered
