"""What the journal knows of the runs that workers owe an end. It is the truth; the queue only points at it.

A run is due from the moment that it stops as `queued` until it stops in any other way.
"""

from retinue.journal.events import RunStarted
from retinue.journal.postgres import IS_HELD, LANE, PostgresStore
from retinue.journal.postgres_schema import RESTART_GRACE_SECONDS
from retinue.journal.store import Lease, RunHeld

_FIRST_IN_LANE = "SELECT run_id FROM runs turn WHERE turn.lane = {} ORDER BY number LIMIT 1"
_IS_NEXT = f"due AND (lane IS NULL OR run_id = ({_FIRST_IN_LANE.format('runs.lane')}))"
# A turn that comes back after a decision is first in its lane again, though a later one may be at work.
_LANE_IS_FREE = f"""NOT EXISTS (
    SELECT FROM runs turn
    WHERE turn.lane = runs.lane AND turn.number > runs.number AND turn.owner IS NOT NULL AND {IS_HELD}
)"""
_CONNECTED_AT = "(SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid()))"


class Backlog:
    def __init__(self, store: PostgresStore, team: str) -> None:
        self._store = store
        self._team = team
        # What made us connect anew, such as a failover, may have cut off an owner that is about to return.
        settled = (
            f"{_CONNECTED_AT} < now() - interval '{min(store.idle_timeout, RESTART_GRACE_SECONDS)} seconds'"
        )
        is_free = f"(owner IS NULL OR {settled} AND NOT {IS_HELD})"
        # CASE, so that a long lane is searched for its first turn alone.
        self._is_ready = f"due AND CASE WHEN {_IS_NEXT} THEN {is_free} AND {_LANE_IS_FREE} ELSE false END"

    async def take(self, run_id: str) -> Lease | None:
        """None if the run is not due, or an earlier turn of its session still is. Raises `RunHeld`."""
        if lease := await self._store.claim_if(run_id, self._is_ready):
            return lease
        if await self._store.link.ask(f"SELECT FROM runs WHERE run_id = %(id)s AND {_IS_NEXT}", id=run_id):
            raise RunHeld(run_id)
        return None

    async def ready(self, limit: int) -> list[tuple[str, int]]:
        """The id and epoch of the oldest runs that a worker could take now."""
        rows = await self._store.link.ask(
            f"""SELECT run_id, epoch FROM runs WHERE team = %(team)s AND {self._is_ready}
                ORDER BY number LIMIT %(limit)s""",
            team=self._team,
            limit=limit,
        )
        return [(row["run_id"], row["epoch"]) for row in rows]

    async def next_turn(self, started: RunStarted) -> str | None:
        """The first run that is due in the same session."""
        if started.session is None:
            return None
        rows = await self._store.link.ask(
            _FIRST_IN_LANE.format(LANE),
            team=self._team,
            session=started.session,
            caller=started.caller,
            user=started.user,
        )
        return rows[0]["run_id"] if rows else None

    async def size(self) -> int:
        rows = await self._store.link.ask(
            "SELECT count(*) FROM runs WHERE due AND team = %(team)s", team=self._team
        )
        return int(rows[0]["count"])
