"""How far an experiment or a search has come, kept in the journal while it runs, for the console to show."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from retinue.errors import RetinueError
from retinue.experiments.findings import TrialRecord
from retinue.experiments.plan import Plan
from retinue.journal.store import Store

SPACE = "experiment_progress.v1"
WRITE_SECONDS = 1
STALE_SECONDS = 60
"""After this long without a write, its process is taken to be dead."""


@dataclass
class Progress:
    plan: Plan
    kind: Literal["experiment", "search"]
    total: int
    searched: int = 0
    """How many trials a search has taken to find its proposal."""
    trials: Sequence[TrialRecord] = ()
    """Those by which the variants are being compared."""
    steps: list[str] = field(default_factory=list)
    """What a search has found so far, in words."""
    proposal: list[str] = field(default_factory=list)
    """A search's best overlay so far, as a diff."""

    def as_record(self) -> dict[str, Any]:
        by_variant: dict[str, list[TrialRecord]] = {}
        for trial in self.trials:
            by_variant.setdefault(trial.variant, []).append(trial)
        return {
            "name": self.plan.name,
            "team": self.plan.baseline.team.config.name,
            "at": time.time(),
            "done": self.searched + len(self.trials),
            "variants": [self._variant(name, trials) for name, trials in sorted(by_variant.items())],
        } | {name: getattr(self, name) for name in ("kind", "total", "steps", "proposal")}

    def _variant(self, name: str, trials: list[TrialRecord]) -> dict[str, Any]:
        means = {}
        for metric in (score.metric for score in self.plan.file.score):
            values = [value for trial in trials if (value := trial.values[metric]) is not None]
            means[metric] = fmean(values) if values else None
        failed = sum(trial.error is not None for trial in trials)
        return {"name": name, "trials": len(trials), "failed": failed, "means": means}


@asynccontextmanager
async def published(progress: Progress, store: Store) -> AsyncIterator[Progress]:
    """Keep the journal's copy fresh while the work goes on, and remove it afterwards."""

    async def keep_writing() -> None:
        while True:
            with suppress(RetinueError):  # The trials report a journal that fails.
                await store.put(SPACE, progress.plan.name, progress.as_record())
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), WRITE_SECONDS)
                return

    ended = asyncio.Event()
    writer = asyncio.create_task(keep_writing())
    try:
        yield progress
    finally:
        ended.set()
        await writer
        with suppress(RetinueError):
            await store.delete(SPACE, progress.plan.name)


async def under_way(store: Store) -> list[dict[str, Any]]:
    return [record for _, record in await store.scan(SPACE) if record["at"] > time.time() - STALE_SECONDS]
