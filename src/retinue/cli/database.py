"""`database copy`, `export`, `prune` and `forget`."""

import asyncio
import math
import sys
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from retinue.cli import options
from retinue.cli.terminal import counted, say, say_warning
from retinue.errors import InputError, RetinueError
from retinue.journal.sqlite import SQLiteStore
from retinue.journal.store import RunFilter, Store
from retinue.run import archive

app = typer.Typer(no_args_is_help=True)

_OLDER_THAN = typer.Option(min=0, metavar="DAYS", help="Only runs that stopped more than this long ago.")


def _name(help: str) -> Any:
    return typer.Option(metavar="NAME", parser=options.text, help=help)


@app.command()
def copy(
    source: Annotated[str, typer.Argument(help="A SQLite journal, such as .retinue/runs.db.")],
    target: Annotated[str, typer.Argument(help="A PostgreSQL URL, or a team file with `database.url`.")],
) -> None:
    """Copy a SQLite journal to PostgreSQL, whole: runs, memory, approvals and reputation."""
    from retinue.journal.postgres import PostgresStore
    from retinue.journal.postgres_copy import copy_journal

    old, new = options.store_at(source), options.store_at(target, must_exist=False)
    if not isinstance(old, SQLiteStore) or not isinstance(new, PostgresStore):
        raise InputError(
            "Name the SQLite file first, and then the PostgreSQL URL or a team file that has it."
        )
    if not old.path.is_file():
        raise InputError(f"There is no journal at {old.path}. Name the SQLite file itself.")

    async def work() -> None:
        async with aclosing(old), aclosing(new):
            copied = await copy_journal(old, new)
        runs, records = counted(copied.runs, "run"), counted(copied.records, "record")
        say(f"Copied {runs} and {records} to {new.link.place}.")
        if copied.records_kept:
            say_warning(f"It keeps its own, different value for {counted(copied.records_kept, 'record')}.")

    asyncio.run(work())


@app.command()
def export(
    file: Annotated[Path | None, typer.Argument(help="A new file. The default is stdout.")] = None,
    older_than: Annotated[float | None, _OLDER_THAN] = None,
    database: options.DatabaseOption = None,
) -> None:
    """Write runs as JSON Lines, each with its events and its team."""
    where = RunFilter(stopped_before=None if older_than is None else _days_ago(older_than))

    async def work(store: Store) -> int:
        with _new_file(file) if file else nullcontext(sys.stdout.buffer) as output:
            return await archive.export(store, where, output)

    say(f"Exported {counted(options.with_store(database, work), 'run')}.")


@app.command()
def prune(
    older_than: Annotated[float, _OLDER_THAN],
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write them to this new file first.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and delete nothing.")] = False,
    database: options.DatabaseOption = None,
) -> None:
    """Delete old runs that completed, failed or were cancelled. Sessions still in use keep their turns."""

    async def work(store: Store) -> int:
        with _new_file(export) if export else nullcontext() as output:
            return await archive.prune(store, _days_ago(older_than), output, dry_run=dry_run)

    count = options.with_store(database, work)
    say(f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'run')}.")


@app.command()
def forget(
    user: Annotated[str | None, _name("Erase all that is stored of this end user.")] = None,
    session: Annotated[str | None, _name("Erase only this session.")] = None,
    team: Annotated[str | None, _name("Only in this team. The default is every team.")] = None,
    caller: Annotated[str | None, _name("Only this caller's user or session. The default is any.")] = None,
    database: options.DatabaseOption = None,
) -> None:
    """Erase a user or a session for good: runs, forks, feedback, memory, sign-ins and copies in reports."""
    from retinue import forgetting
    from retinue.run.service import RunService

    if user is None and session is None:
        raise InputError("Say what to forget: --user NAME, --session NAME or both.")
    within = {key: name for key, name in (("team", team), ("caller", caller)) if name is not None}
    count = options.with_store(
        database, lambda store: forgetting.forget(RunService(store), user=user, session=session, **within)
    )
    what = "session" if session else "user"
    say(f"Erased {counted(count, 'run')}, and whatever else this journal held of that {what}.")
    say("Exports, backups, saved reports and what models and tools were sent are out of its reach.", dim=True)


def _days_ago(days: float) -> float:
    if not math.isfinite(days):
        raise InputError("--older-than takes a number of days, such as 30.")
    return time.time() - days * 86_400


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """An earlier export may be the only copy of its runs, so it is never overwritten."""
    try:
        file = path.open("xb")
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Name a new file.") from None
    try:
        with file:
            yield file
    except OSError as error:
        raise RetinueError(
            f"Cannot write {path}: {error.strerror}. No run that it lacks was deleted."
        ) from None
    finally:
        if sys.exception() and not path.stat().st_size:
            path.unlink()
