"""Copies a SQLite journal into PostgreSQL: all of it, or nothing."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path

import psycopg

from retinue.errors import InputError, RetinueError
from retinue.journal.events import ACTIVITY
from retinue.journal.postgres import PostgresStore
from retinue.journal.postgres_link import Connection, Link, escaped, first_line
from retinue.journal.sqlite import SQLiteStore
from retinue.journal.sqlite_file import PLACES_PER_RUN, connect
from retinue.journal.store import RunFilter, RunSummary

_RUN = ", ".join([f'"{field.name}"' for field in fields(RunSummary) if field.name != "number"] + ["epoch"])
_ACTIVITY = ", ".join(f"activity.{name}" for name in ACTIVITY)
_STAGED = {
    "runs": f"number, {_RUN}, signals",
    "events": "run, seq, type, data",
    "session_entries": "position, run, seq",
    "activity": f"run, {_ACTIVITY}",
    "words": "run, part, text",
    "records": "space, key, value",
}
_IN_SQLITE = {
    "events": f"place / {PLACES_PER_RUN} AS run, place % {PLACES_PER_RUN} AS seq, type, data",
    "words": f"place / {PLACES_PER_RUN} AS run, place % {PLACES_PER_RUN} AS part, text",
}

_DIFFERENCES = """
SELECT run_id FROM old_runs old JOIN runs USING (run_id)
JOIN old_events ON old_events.run = old.number
LEFT JOIN events ON (events.run, events.seq) = (runs.number, old_events.seq)
WHERE events.data IS DISTINCT FROM old_events.data
LIMIT 1"""

# Runs are numbered afresh, in their old order. Those that are already there keep what they have.
_ADD_RUNS = f"""
WITH added AS (
    INSERT INTO runs ({_RUN}, signals, due)
    SELECT {_RUN}, coalesce(signals, '[]'), status = 'queued' FROM old_runs ORDER BY number
    ON CONFLICT DO NOTHING RETURNING number, run_id
), their_events AS (
    INSERT INTO events SELECT added.number, seq, type, data
    FROM added JOIN old_runs old USING (run_id) JOIN old_events ON run = old.number
), their_activity AS (
    INSERT INTO activity SELECT added.number, {_ACTIVITY}
    FROM added JOIN old_runs old USING (run_id) JOIN old_activity activity ON run = old.number
), their_words AS (
    INSERT INTO words SELECT added.number, part, text
    FROM added JOIN old_runs old USING (run_id) JOIN old_words ON run = old.number
), their_entries AS (
    INSERT INTO session_entries (lane, run, seq)
    SELECT lane_of(team, session, caller, "user"), added.number, seq
    FROM added JOIN old_runs old USING (run_id) JOIN old_session_entries ON run = old.number ORDER BY position
)
SELECT count(*) FROM added"""

_ADD_RECORDS = "INSERT INTO records SELECT * FROM old_records ON CONFLICT DO NOTHING"
_OTHER_RECORDS = (
    "SELECT count(*) FROM old_records old JOIN records USING (space, key) WHERE old.value <> records.value"
)


@dataclass(frozen=True, slots=True)
class Copied:
    runs: int
    records: int
    records_kept: int
    """Records that the target already had with another value, which it keeps."""


async def copy_journal(source: SQLiteStore, target: PostgresStore) -> Copied:
    """Copying again adds only what is new."""
    if running := await source.runs(RunFilter(status="running"), limit=1):
        raise InputError(f"Run {running[0].run_id} is still being written. Let it end or stop it, then copy.")
    try:
        return await asyncio.to_thread(_copy, source.path, target.link)
    except (psycopg.Error, sqlite3.Error) as error:
        raise RetinueError(f"The copy failed: {first_line(error)}. It is safe to run it again.") from None


def _copy(path: Path, link: Link) -> Copied:
    with closing(connect(path)) as source, link.connect() as target, target.transaction():
        source.execute("BEGIN")  # one snapshot for all tables
        target.execute("RESET enable_seqscan")
        for table, columns in _STAGED.items():
            _stage(source, target, table, columns)
        if different := target.execute(_DIFFERENCES).fetchone():
            raise InputError(
                f"{link.place} already has another version of run {different['run_id']}, "
                "so nothing was copied. Copy into an empty database."
            )
        copied = Copied(
            runs=_count(target, _ADD_RUNS),
            records=target.execute(_ADD_RECORDS).rowcount,
            records_kept=_count(target, _OTHER_RECORDS),
        )
        target.execute("ANALYZE runs, events, records")
    return copied


def _stage(source: sqlite3.Connection, target: Connection, table: str, columns: str) -> None:
    target.execute(f"CREATE TEMP TABLE old_{table} AS SELECT {columns} FROM {table} WITH NO DATA")
    with target.cursor().copy(f"COPY old_{table} FROM STDIN") as copy:
        for row in source.execute(f"SELECT {_IN_SQLITE.get(table, columns)} FROM {table}"):
            copy.write_row(list(escaped(dict(row)).values()))
    target.execute(f"ANALYZE old_{table}")


def _count(target: Connection, query: str) -> int:
    return int(target.execute(query).fetchall()[0]["count"])
