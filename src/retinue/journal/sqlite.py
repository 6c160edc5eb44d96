"""The journal in a SQLite file."""

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from pydantic_core import from_json, to_json

from retinue.errors import RetinueError
from retinue.journal.events import SEEN_BY_SESSION, Event, RunStarted, RunStopped, decode, encode
from retinue.journal.owners import Owners
from retinue.journal.sqlite_file import PLACES_PER_RUN, connect, lane_of, scrub
from retinue.journal.sqlite_writer import Writer
from retinue.journal.store import (
    Grouping,
    Lease,
    LeaseLost,
    Rating,
    RunExists,
    RunFilter,
    RunHeld,
    RunSummary,
    SessionEntry,
    SessionKey,
    Signal,
    Totals,
    UnknownRun,
)
from retinue.journal.summaries import (
    CONDITIONS,
    columns_after,
    columns_at_start,
    filter_values,
    stop_in,
    summary_columns,
    summary_of,
)
from retinue.journal.totals import totals_of, totals_query
from retinue.journal.words import searchable

RELEASE_RETRY_SECONDS = 0.5

_STATUS = """CASE WHEN status = 'running' AND coalesce(owner, '') NOT IN (SELECT value FROM json_each(:alive))
             THEN 'interrupted' ELSE status END"""
_SUMMARY = summary_columns(_STATUS)
_CONDITIONS = CONDITIONS | {
    "status": f"{_STATUS} = :status",
    "word": f"number IN (SELECT place / {PLACES_PER_RUN} FROM words WHERE instr(text, :word))",
    "more_words": f"""NOT EXISTS (SELECT 1 FROM json_each(:more_words) WHERE NOT EXISTS (
        SELECT 1 FROM words WHERE place >= number * {PLACES_PER_RUN}
        AND place < (number + 1) * {PLACES_PER_RUN} AND instr(text, value)))""",
}


def _places(run_number: int) -> tuple[int, int]:
    return run_number * PLACES_PER_RUN, (run_number + 1) * PLACES_PER_RUN


def _lane(row: sqlite3.Row) -> str:
    return lane_of(*(row[name] for name in SessionKey._fields))


def _signals(row: sqlite3.Row) -> list[Signal]:
    return [Signal(*signal) for signal in json.loads(row["signals"])] if row["signals"] else []


class SQLiteStore:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._owners = Owners(self.path.with_name(f"{self.path.name}-owners"))
        self._writer = Writer(self.path)
        self._releasing: set[asyncio.Task[None]] = set()

    @property
    def _db(self) -> sqlite3.Connection:
        return self._writer.db

    async def append(self, lease: Lease, events: Sequence[Event], *, sync: bool = False) -> list[Signal]:
        encoded = [encode(event) for event in events]
        return _signals(await self._writer.write(partial(self._append, lease, events, encoded), sync=sync))

    def _append(
        self, lease: Lease, events: Sequence[Event], encoded: list[str], db: sqlite3.Connection
    ) -> sqlite3.Row:
        if events and isinstance(events[0], RunStarted):
            columns = columns_at_start(events[0]) | {"owner": self._owners.me}
            insert = f"INSERT OR IGNORE INTO runs ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"
            if not db.execute(insert, columns).rowcount:
                raise RunExists(lease.run_id)
        row = self._held(lease)
        first, _ = _places(row["number"])
        db.executemany(
            "INSERT INTO events VALUES (?, ?, ?)",
            [(first + event.seq, event.type, data) for event, data in zip(events, encoded, strict=True)],
        )
        for part, text in searchable(events):
            db.execute("INSERT OR REPLACE INTO words VALUES (?, ?)", (first + part, text))
        if changes := columns_after(events):
            self._update(row["number"], changes)
        if stopped := stop_in(events):
            self._index(row, stopped)
        return row

    def _index(self, row: sqlite3.Row, stopped: RunStopped) -> None:
        self._db.executemany(
            "INSERT OR REPLACE INTO activity VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(row["number"], *totals) for totals in stopped.activity],
        )
        if row["session"] is None:
            return
        lane, number = _lane(row), row["number"]
        has_entry = "SELECT 1 FROM session_entries WHERE lane = ? AND run = ?"
        if stopped.status in SEEN_BY_SESSION or self._db.execute(has_entry, (lane, number)).fetchone():
            self._db.execute(
                """INSERT INTO session_entries
                   SELECT :lane, coalesce(max(position), 0) + 1, :run, :seq FROM session_entries
                   WHERE lane = :lane""",
                {"lane": lane, "run": number, "seq": stopped.seq},
            )

    def _held(self, lease: Lease) -> sqlite3.Row:
        row: sqlite3.Row | None = self._db.execute(
            """SELECT number, signals, team, session, caller, user FROM runs
               WHERE run_id = ? AND epoch = ? AND owner IS NOT NULL""",
            (lease.run_id, lease.epoch),
        ).fetchone()
        if row is None:
            raise LeaseLost(lease.run_id)
        return row

    def _update(self, number: int, columns: dict[str, Any]) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self._db.execute(f"UPDATE runs SET {assignments} WHERE number = ?", (*columns.values(), number))

    def _row(self, run_id: str, columns: str = "*") -> sqlite3.Row:
        row: sqlite3.Row | None = self._db.execute(
            f"SELECT {columns} FROM runs WHERE run_id = ?", (run_id,)
        ).fetchone()
        if row is None:
            raise UnknownRun(run_id, str(self.path))
        return row

    async def _execute(self, statement: str, *values: Any) -> int:
        return await self._writer.write(lambda db: db.execute(statement, values).rowcount)

    async def claim(self, run_id: str, *, force: bool = False) -> Lease:
        def take(_: sqlite3.Connection) -> Lease:
            row = self._row(run_id)
            if not force and self._owners.is_alive(row["owner"]):
                raise RunHeld(run_id)
            self._update(row["number"], {"epoch": row["epoch"] + 1, "owner": self._owners.me})
            return Lease(run_id, row["epoch"] + 1)

        return await self._writer.write(take)

    async def release(self, lease: Lease) -> None:
        statement = "UPDATE runs SET owner = NULL WHERE run_id = ? AND epoch = ?"
        release = partial(self._execute, statement, lease.run_id, lease.epoch)

        async def keep_trying() -> None:
            while True:
                await asyncio.sleep(RELEASE_RETRY_SECONDS)
                with suppress(RetinueError):
                    await release()
                    return

        try:
            await release()
        except RetinueError:  # The disk is full, and the run must not stay held once it has room again.
            self._releasing.add(task := asyncio.create_task(keep_trying()))
            task.add_done_callback(self._releasing.discard)

    async def signal(self, run_id: str, signal: Signal) -> None:
        def add(_: sqlite3.Connection) -> None:
            row = self._row(run_id)
            signals = [*json.loads(row["signals"] or "[]"), (signal.kind, signal.text)]
            self._update(row["number"], {"signals": json.dumps(signals)})

        await self._writer.write(add)

    async def signals(self, run_id: str) -> list[Signal]:
        return _signals(self._row(run_id, "signals"))

    async def events(self, run_id: str, after: int = 0) -> list[Event]:
        query = "SELECT type, data FROM events WHERE place > ? AND place < ? ORDER BY place"
        first, end = _places(self._row(run_id)["number"])
        return [decode(*row) for row in self._db.execute(query, (min(first + max(after, 0), end), end))]

    async def summary(self, run_id: str) -> RunSummary:
        if found := self._summaries({"run_id": run_id}, limit=1):
            return found[0]
        raise UnknownRun(run_id, str(self.path))

    async def runs(self, where: RunFilter | None = None, limit: int = 100) -> list[RunSummary]:
        return self._summaries(filter_values(where), limit)

    def _summaries(self, wanted: dict[str, Any], limit: int) -> list[RunSummary]:
        conditions = " AND ".join(_CONDITIONS[name] for name in wanted) or "true"
        rows = self._db.execute(
            f"SELECT {_SUMMARY} FROM runs WHERE {conditions} ORDER BY number DESC LIMIT :limit",
            wanted | {"alive": self._alive(), "limit": limit},
        )
        return list(map(summary_of, rows))

    def _alive(self) -> str:
        """The owners of runs whose process lives, as JSON."""
        owners = self._db.execute("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL").fetchall()
        return json.dumps([owner for (owner,) in owners if self._owners.is_alive(owner)])

    async def usage(self, by: Grouping, where: RunFilter | None = None) -> list[Totals]:
        wanted = filter_values(where)
        conditions = " AND ".join(_CONDITIONS[name] for name in wanted) or "true"
        query = totals_query(by, conditions, day="date(started_at, 'unixepoch')", status=_STATUS)
        values = wanted | {"alive": self._alive()}

        def add_up() -> list[Totals]:  # in a thread, since it reads every run
            with closing(connect(self.path)) as db:
                return list(map(totals_of, db.execute(query, values)))

        return await asyncio.to_thread(add_up)

    async def add_start(self, who: str, now: float, per_minute: int) -> float:
        def add(db: sqlite3.Connection) -> float:
            row = db.execute("SELECT starts FROM user_limits WHERE who = ?", [who]).fetchone()
            recent: list[float] = sorted(at for at in json.loads(row[0] if row else "[]") if at > now - 60)
            if len(recent) >= per_minute:
                return recent[-per_minute] - (now - 60)
            db.execute(
                """INSERT INTO user_limits (who, starts, day) VALUES (?, ?, 0)
                   ON CONFLICT (who) DO UPDATE SET starts = excluded.starts""",
                (who, json.dumps([*recent, now])),
            )
            return 0

        return await self._writer.write(add)

    async def add_cost(self, who: str, day: int, cost: float) -> float:
        statement = """INSERT INTO user_limits (who, day, cost) VALUES (?, ?, ?) ON CONFLICT (who) DO UPDATE
                       SET cost = iif(day < excluded.day, 0, cost) + excluded.cost,
                           day = max(day, excluded.day)"""

        def add(db: sqlite3.Connection) -> float:
            db.execute(statement, (who, day, cost))
            return float(db.execute("SELECT cost FROM user_limits WHERE who = ?", [who]).fetchone()[0])

        return await self._writer.write(add)

    async def cancelled(self, run_ids: Sequence[str]) -> list[str]:
        query = "SELECT run_id FROM json_each(?) JOIN runs ON run_id = value WHERE status = 'cancelled'"
        return [run_id for (run_id,) in self._db.execute(query, [json.dumps(run_ids)])]

    async def rate(self, run_id: str, rating: Rating, note: str = "", expected: str | None = None) -> None:
        columns = {"feedback": rating, "feedback_note": note, "expected": expected}
        await self._writer.write(lambda _: self._update(self._row(run_id)["number"], columns))

    async def lock_session(self, key: SessionKey, lease: Lease, events: Sequence[Event] = ()) -> bool:
        encoded = [encode(event) for event in events]

        def lock(db: sqlite3.Connection) -> bool:
            lane, number = lane_of(*key), self._append(lease, events, encoded, db)["number"]
            holder = db.execute(
                """SELECT owner FROM session_locks held JOIN runs ON number = run AND runs.epoch = held.epoch
                   WHERE lane = ? AND run <> ?""",
                (lane, number),
            ).fetchone()
            if holder and self._owners.is_alive(holder["owner"]):
                return False
            db.execute("INSERT OR REPLACE INTO session_locks VALUES (?, ?, ?)", (lane, number, lease.epoch))
            return True

        return await self._writer.write(lock)

    async def session(
        self, key: SessionKey, *, limit: int, first: int = 0, last: tuple[str, int | None] | None = None
    ) -> list[SessionEntry]:
        run_id, seq = last or (None, None)
        run = "(SELECT number FROM runs WHERE run_id = :run_id)"
        stop = f"(SELECT position FROM session_entries WHERE lane = :lane AND run = {run} AND seq = :seq)"
        bound = "true" if last is None else f"run < {run}" if seq is None else f"position <= {stop}"
        rows = self._db.execute(
            f"""SELECT position, run_id, data FROM session_entries JOIN runs ON number = run
                JOIN events ON place = run * {PLACES_PER_RUN} + seq
                WHERE lane = :lane AND position >= :first AND {bound} ORDER BY position DESC LIMIT :limit""",
            {"lane": lane_of(*key), "first": first, "run_id": run_id, "seq": seq, "limit": limit},
        ).fetchall()
        return [
            SessionEntry(position, run_id, cast(RunStopped, decode(RunStopped.type, data)))
            for position, run_id, data in reversed(rows)
        ]

    async def remove(self, run_ids: Sequence[str], *, stopped_before: float) -> int:
        def remove_idle(db: sqlite3.Connection) -> int:
            idle = "SELECT * FROM runs WHERE run_id = ? AND stopped_at < ? AND status <> 'running'"
            rows = [row for run_id in run_ids for row in db.execute(idle, (run_id, stopped_before))]
            rows = [row for row in rows if not self._owners.is_alive(row["owner"])]
            for row in rows:
                self._delete_run(row)
            return len(rows)

        return await self._writer.write(remove_idle)

    def _delete_run(self, row: sqlite3.Row) -> None:
        number = row["number"]
        self._db.execute("DELETE FROM events WHERE place > ? AND place < ?", _places(number))
        self._db.execute("DELETE FROM words WHERE place >= ? AND place < ?", _places(number))
        self._db.execute("DELETE FROM activity WHERE run = ?", [number])
        self._db.execute("DELETE FROM runs WHERE number = ?", [number])
        for table in ("session_entries", "session_locks") if row["session"] is not None else ():
            self._db.execute(f"DELETE FROM {table} WHERE lane = ? AND run = ?", (_lane(row), number))

    async def scrub(self) -> None:
        await asyncio.to_thread(scrub, self.path)

    async def get(self, space: str, key: str) -> Any:
        row = self._db.execute(
            "SELECT value FROM records WHERE space = ? AND key = ?", (space, key)
        ).fetchone()
        return from_json(row[0]) if row else None

    async def put(self, space: str, key: str, value: Any, *, replace: bool = True) -> bool:
        insert = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?, ?)"
        return await self._execute(insert, space, key, to_json(value).decode()) > 0

    async def delete(self, space: str, key: str) -> None:
        await self._execute("DELETE FROM records WHERE space = ? AND key = ?", space, key)

    async def scan(
        self, space: str, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[tuple[str, Any]]:
        rows = self._db.execute(
            "SELECT key, value FROM records WHERE space = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?",
            (
                space,
                max(prefix, after and after + "\0"),
                prefix + "\U0010ffff",
                -1 if limit is None else limit,
            ),
        )
        return [(key, from_json(value)) for key, value in rows]

    async def aclose(self) -> None:
        for task in self._releasing:
            task.cancel()
        self._writer.close()
