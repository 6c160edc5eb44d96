"""`limits.per_user`. The counts are in the journal's store, so they hold across servers and workers."""

import hashlib
import json
import math
import time
from weakref import WeakKeyDictionary

from retinue.config.schema.team import PerUserLimits
from retinue.errors import UserLimitReached
from retinue.journal.events import TRIAL_LABEL, RunStarted
from retinue.journal.store import Store
from retinue.run.core.capability import Capability
from retinue.run.core.halt import LimitReached
from retinue.run.core.run import Run
from retinue.run.core.state import Turn

DAY_SECONDS = 86_400
_OWN_WORK = {TRIAL_LABEL, "batch"}
"""The labels of runs that the team's owner makes in a user's name."""


class UserLimits(Capability):
    def __init__(self, limits: PerUserLimits, store: Store) -> None:
        self._limits, self._store = limits, store
        self._charged: WeakKeyDictionary[Run, float] = WeakKeyDictionary()
        """How much of each run's cost has been counted."""

    async def admit(self, started: RunStarted) -> None:
        """Count a new run, or raise `UserLimitReached`."""
        if (who := _who(started)) is None:
            return
        now = time.time()
        if (cost := self._limits.cost_per_day) and await self._store.add_cost(who, _day(now), 0) >= cost:
            raise UserLimitReached(self._cost_in_words(), DAY_SECONDS - now % DAY_SECONDS)
        if (most := self._limits.runs_per_minute) and (wait := await self._store.add_start(who, now, most)):
            cause = f"This user may start {most:,} runs a minute (limits.per_user.runs_per_minute)."
            raise UserLimitReached(cause, wait)

    def watch(self, run: Run) -> None:
        self._charged[run] = run.state.cost or 0

    async def before_request(self, run: Run, turn: Turn) -> None:
        if await self.charge(run) >= (self._limits.cost_per_day or math.inf):
            raise LimitReached("per_user", f"{self._cost_in_words()} It can be resumed after midnight UTC.")

    async def charge(self, run: Run) -> float:
        """Count what the run has cost since the last time. Returns all that its user has spent today."""
        if not self._limits.cost_per_day or (who := _who(run.state.started)) is None:
            return 0
        cost = run.state.cost or 0
        due, self._charged[run] = cost - self._charged.get(run, 0), cost
        return await self._store.add_cost(who, _day(time.time()), due)

    def _cost_in_words(self) -> str:
        return f"This user has spent the day's ${self._limits.cost_per_day:g} (limits.per_user.cost_per_day)."


def _who(started: RunStarted) -> str | None:
    """A digest, since the counts outlast `forget`: erasing a conversation must not renew an allowance."""
    if started.user is None or _OWN_WORK & started.labels.keys():
        return None
    return hashlib.sha256(json.dumps([started.team, started.caller, started.user]).encode()).hexdigest()[:32]


def _day(now: float) -> int:
    return int(now // DAY_SECONDS)
