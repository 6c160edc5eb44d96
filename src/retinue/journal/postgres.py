"""The journal in PostgreSQL, which processes on several machines can share."""

import asyncio
import json
import re
import time
import weakref
from collections.abc import Sequence
from typing import Any, cast

from pydantic_core import from_json, to_json

from retinue.errors import needs_extra
from retinue.journal.events import Event, RunStopped, decode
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
from retinue.journal.summaries import CONDITIONS, filter_values, summary_columns, summary_of
from retinue.journal.totals import totals_of, totals_query

with needs_extra("cluster", "A PostgreSQL journal"):
    from retinue.journal.postgres_link import Link, Row, escaped, new_ticket
    from retinue.journal.postgres_presence import Presence
    from retinue.journal.postgres_writer import Writer

RECONNECT_SECONDS = 60
IDLE_SECONDS = 30

IS_HELD = "is_held(owner, claimed_at)"
_STATUS = f"""CASE WHEN status <> 'running' OR {IS_HELD} THEN status
                   WHEN due THEN 'queued' ELSE 'interrupted' END"""
_SUMMARY = summary_columns(_STATUS)
LANE = "lane_of(%(team)s, %(session)s, %(caller)s, %(user)s)"
_CONDITIONS = {name: re.sub(r":(\w+)", r"%(\1)s", sql) for name, sql in CONDITIONS.items()} | {
    "status": f"{_STATUS} = %(status)s",
    "word": "number IN (SELECT run FROM words WHERE strpos(text, %(word)s) > 0)",
    "more_words": """NOT EXISTS (SELECT FROM jsonb_array_elements_text(%(more_words)s::jsonb) word
        WHERE NOT EXISTS (SELECT FROM words WHERE run = number AND strpos(text, word) > 0))""",
}


def _escaped_all(run_ids: Sequence[str]) -> list[str]:
    return list(escaped({run_id: run_id for run_id in run_ids}).values())


def _signals(column: str) -> list[Signal]:
    return [Signal(kind, text) for kind, text, *_ in json.loads(column)]


class PostgresStore:
    """Waits `reconnect_timeout` seconds for a server that has gone away.

    If this process is silent for `idle_timeout` seconds, its runs are free for others to claim.
    """

    def __init__(
        self, url: str, *, reconnect_timeout: float = RECONNECT_SECONDS, idle_timeout: float = IDLE_SECONDS
    ) -> None:
        self._url, self._reconnect_timeout, self.idle_timeout = url, reconnect_timeout, idle_timeout
        self._begin()

    def _begin(self) -> None:
        self.link = Link(self._url, self._reconnect_timeout)
        self._presence = Presence(self.link, self.idle_timeout)
        self._writer = Writer(self.link, self._presence)
        self._close_link = weakref.finalize(self, self.link.close)

    async def append(self, lease: Lease, events: Sequence[Event], *, sync: bool = False) -> list[Signal]:
        # Every commit is synced: this process outlives a crash of the server, and would write on past a gap.
        sent = time.monotonic()
        outcome = await self._writer.append(lease, events)
        if outcome == "exists":
            raise RunExists(lease.run_id)
        if outcome == "lost":
            raise LeaseLost(lease.run_id)
        if time.monotonic() - sent > self.idle_timeout / 2 and not (
            events and isinstance(events[-1], RunStopped)
        ):
            # We may have been frozen since the commit, and the caller may be about to start a tool.
            await self._confirm(lease)
        return _signals(outcome)

    async def _confirm(self, lease: Lease) -> None:
        current = "SELECT FROM runs WHERE run_id = %(run_id)s AND epoch = %(epoch)s"
        if not await self.link.ask(current, run_id=lease.run_id, epoch=lease.epoch):
            raise LeaseLost(lease.run_id)

    async def claim(self, run_id: str, *, force: bool = False) -> Lease:
        if lease := await self.claim_if(run_id, "true" if force else f"NOT {IS_HELD}"):
            return lease
        await self.summary(run_id)
        raise RunHeld(run_id)

    async def claim_if(self, run_id: str, condition: str) -> Lease | None:
        """Claim the run only if its row meets a condition, written in SQL."""
        if not self._presence.is_shown:
            await asyncio.to_thread(self._presence.show)
        rows = await self.link.ask(
            f"""UPDATE runs SET epoch = epoch + 1, owner = %(owner)s, claimed_at = now(), ticket = %(ticket)s
                WHERE run_id = %(run_id)s AND (ticket = %(ticket)s OR {condition}) RETURNING epoch""",
            run_id=run_id,
            owner=self._presence.owner,
            ticket=new_ticket(),
        )
        return Lease(run_id, rows[0]["epoch"]) if rows else None

    async def release(self, lease: Lease) -> None:
        await self._writer.release(lease)

    async def signal(self, run_id: str, signal: Signal) -> None:
        await self._about(
            run_id,
            """UPDATE runs SET signals = CASE
                   WHEN signals = '[]' THEN '[' || %(entry)s || ']'
                   WHEN strpos(signals, %(entry)s) > 0 THEN signals
                   ELSE left(signals, -1) || ',' || %(entry)s || ']' END
               WHERE run_id = %(run_id)s RETURNING number""",
            entry=json.dumps([signal.kind, signal.text, new_ticket()]),
        )

    async def signals(self, run_id: str) -> list[Signal]:
        rows = await self._about(run_id, "SELECT signals FROM runs WHERE run_id = %(run_id)s")
        return _signals(rows[0]["signals"])

    async def events(self, run_id: str, after: int = 0) -> list[Event]:
        rows = await self._about(
            run_id,
            """SELECT type, data FROM runs LEFT JOIN events ON run = number AND seq > %(after)s
               WHERE run_id = %(run_id)s ORDER BY seq""",
            after=after,
        )
        return [decode(row["type"], row["data"]) for row in rows if row["type"]]

    async def summary(self, run_id: str) -> RunSummary:
        rows = await self._about(run_id, f"SELECT {_SUMMARY} FROM runs WHERE run_id = %(run_id)s")
        return summary_of(rows[0])

    async def _about(self, run_id: str, statement: str, **values: Any) -> list[Row]:
        if rows := await self.link.ask(statement, run_id=run_id, **values):
            return rows
        raise UnknownRun(run_id, self.link.place)

    async def runs(self, where: RunFilter | None = None, limit: int = 100) -> list[RunSummary]:
        wanted = filter_values(where)
        conditions = " AND ".join(_CONDITIONS[name] for name in wanted) or "true"
        query = f"SELECT {_SUMMARY} FROM runs WHERE {conditions} ORDER BY number DESC LIMIT %(limit)s"
        return list(map(summary_of, await self.link.ask(query, limit=limit, **wanted)))

    async def usage(self, by: Grouping, where: RunFilter | None = None) -> list[Totals]:
        wanted = filter_values(where)
        conditions = " AND ".join(_CONDITIONS[name] for name in wanted) or "true"
        day = "(to_timestamp(started_at) AT TIME ZONE 'UTC')::date::text"
        rows = await self.link.ask(totals_query(by, conditions, day=day, status=_STATUS), **wanted)
        return list(map(totals_of, rows))

    async def add_start(self, who: str, now: float, per_minute: int) -> float:
        recent = (
            "ARRAY(SELECT at FROM unnest(user_limits.starts) at WHERE at > %(now)s::float8 - 60 ORDER BY at)"
        )
        if await self.link.ask(
            f"""INSERT INTO user_limits (who, starts, day) VALUES (%(who)s, ARRAY[%(now)s::float8], 0)
                ON CONFLICT (who) DO UPDATE SET starts = {recent} || excluded.starts
                WHERE cardinality({recent}) < %(most)s RETURNING who""",
            who=who,
            now=now,
            most=per_minute,
        ):
            return 0
        rows = await self.link.ask("SELECT starts FROM user_limits WHERE who = %(who)s", who=who)
        return max(float(min(sorted(rows[0]["starts"])[-per_minute:])) - (now - 60), 0.001)

    async def add_cost(self, who: str, day: int, cost: float) -> float:
        rows = await self.link.ask(
            """INSERT INTO user_limits AS old (who, day, cost) VALUES (%(who)s, %(day)s, %(cost)s)
               ON CONFLICT (who) DO UPDATE SET day = greatest(old.day, excluded.day),
                   cost = CASE WHEN old.day < excluded.day THEN 0 ELSE old.cost END + excluded.cost
               RETURNING cost""",
            who=who,
            day=day,
            cost=cost,
        )
        return float(rows[0]["cost"])

    async def cancelled(self, run_ids: Sequence[str]) -> list[str]:
        query = "SELECT run_id FROM runs WHERE run_id = ANY(%(run_ids)s) AND status = 'cancelled'"
        return [row["run_id"] for row in await self.link.ask(query, run_ids=_escaped_all(run_ids))]

    async def rate(self, run_id: str, rating: Rating, note: str = "", expected: str | None = None) -> None:
        await self._about(
            run_id,
            """UPDATE runs SET feedback = %(rating)s, feedback_note = %(note)s, expected = %(expected)s
               WHERE run_id = %(run_id)s RETURNING number""",
            rating=rating,
            note=note,
            expected=expected,
        )

    async def lock_session(self, key: SessionKey, lease: Lease, events: Sequence[Event] = ()) -> bool:
        if events:
            await self.append(lease, events)
        rows = await self.link.ask(
            f"""INSERT INTO session_locks AS held
                SELECT {LANE}, number, epoch FROM runs WHERE run_id = %(run_id)s AND epoch = %(epoch)s
                ON CONFLICT (lane) DO UPDATE SET run = excluded.run, epoch = excluded.epoch
                WHERE held.run = excluded.run OR NOT is_leased(held.run, held.epoch) RETURNING run""",
            run_id=lease.run_id,
            epoch=lease.epoch,
            **key._asdict(),
        )
        if not rows:
            await self._confirm(lease)
        return bool(rows)

    async def session(
        self, key: SessionKey, *, limit: int, first: int = 0, last: tuple[str, int | None] | None = None
    ) -> list[SessionEntry]:
        run_id, seq = last or (None, None)
        run = "(SELECT number FROM runs WHERE run_id = %(run_id)s)"
        stop = f"(SELECT position FROM session_entries WHERE run = {run} AND seq = %(seq)s)"
        bound = "true" if last is None else f"run < {run}" if seq is None else f"position <= {stop}"
        rows = await self.link.ask(
            f"""SELECT position, (SELECT run_id FROM runs WHERE number = entry.run),
                       (SELECT data FROM events WHERE (run, seq) = (entry.run, entry.seq))
                FROM session_entries entry WHERE lane = {LANE} AND position >= %(first)s AND {bound}
                ORDER BY position DESC LIMIT %(limit)s""",
            first=first,
            run_id=run_id,
            seq=seq,
            limit=limit,
            **key._asdict(),
        )
        return [
            SessionEntry(
                row["position"], row["run_id"], cast(RunStopped, decode(RunStopped.type, row["data"]))
            )
            for row in reversed(rows)
        ]

    async def remove(self, run_ids: Sequence[str], *, stopped_before: float) -> int:
        rows = await self.link.ask(
            f"""WITH gone AS (
                    DELETE FROM runs WHERE run_id = ANY(%(run_ids)s)
                      AND stopped_at < %(stopped_before)s AND status <> 'running' AND NOT {IS_HELD}
                    RETURNING number, lane_of(team, session, caller, "user") AS lane
                ),
                their_events AS (DELETE FROM events WHERE run IN (SELECT number FROM gone)),
                their_words AS (DELETE FROM words WHERE run IN (SELECT number FROM gone)),
                their_activity AS (DELETE FROM activity WHERE run IN (SELECT number FROM gone)),
                their_entries AS (DELETE FROM session_entries WHERE run IN (SELECT number FROM gone)),
                their_locks AS (DELETE FROM session_locks WHERE (run, lane) IN (TABLE gone))
                TABLE gone""",
            run_ids=_escaped_all(run_ids),
            stopped_before=stopped_before,
        )
        return len(rows)

    async def scrub(self) -> None:
        pass

    async def get(self, space: str, key: str) -> Any:
        query = "SELECT value FROM records WHERE space = %(space)s AND key = %(key)s"
        rows = await self.link.ask(query, space=space, key=key)
        return from_json(rows[0]["value"]) if rows else None

    async def put(self, space: str, key: str, value: Any, *, replace: bool = True) -> bool:
        rows = await self.link.ask(
            """INSERT INTO records VALUES (%(space)s, %(key)s, %(value)s, %(ticket)s)
               ON CONFLICT (space, key) DO UPDATE SET value = excluded.value, ticket = excluded.ticket
               WHERE %(replace)s OR records.ticket = excluded.ticket RETURNING ticket""",
            space=space,
            key=key,
            value=to_json(value).decode(),
            ticket=new_ticket(),
            replace=replace,
        )
        return bool(rows)

    async def delete(self, space: str, key: str) -> None:
        await self.link.ask(
            "DELETE FROM records WHERE space = %(space)s AND key = %(key)s", space=space, key=key
        )

    async def scan(
        self, space: str, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[tuple[str, Any]]:
        rows = await self.link.ask(
            """SELECT key, value FROM records WHERE space = %(space)s AND key >= %(first)s AND key < %(end)s
               ORDER BY key LIMIT %(limit)s""",
            space=space,
            first=max(prefix, after and after + "\0"),
            end=prefix + "\U0010ffff",
            limit=limit,
        )
        return [(row["key"], from_json(row["value"])) for row in rows]

    async def aclose(self) -> None:
        """Appends that were made are finished first. Like a SQLite store, it opens again if it is used."""
        close_link, writer, presence = self._close_link, self._writer, self._presence
        self._begin()
        close_link()
        await asyncio.to_thread(writer.finish)
        await asyncio.to_thread(presence.wait_until_gone)
