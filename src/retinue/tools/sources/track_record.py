"""How each tool has done so far, to settle near ties in a search and to switch off one that keeps failing."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from retinue.errors import ToolError
from retinue.journal.store import Store
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.sources.base import BadCall, fingerprint

if TYPE_CHECKING:
    from retinue.tools.search.index import Match

SPACE = "tool_records.v1"
FAILURES_BEFORE_REST = 5
REST_SECONDS = 30
NEAR_TIE = 0.04
"""The most by which a record can outweigh relevance."""

_UNTRIED_SUCCESS = 0.8
_WEIGHT_OF_LATEST = 0.25
_SLOW_SECONDS = 5
_DEAR_DOLLARS = 0.01


@dataclass(slots=True)
class Record:
    version: str = ""
    calls: int = 0
    success: float = _UNTRIED_SUCCESS
    """A moving average, so that a tool can live down a bad day; so too `seconds`."""
    seconds: float = 0
    failures_in_a_row: int = 0
    last_call: float = 0

    def add(self, succeeded: bool, seconds: float, now: float) -> None:
        self.success += _WEIGHT_OF_LATEST * (succeeded - self.success)
        self.seconds += (_WEIGHT_OF_LATEST if self.calls else 1) * (seconds - self.seconds)
        self.failures_in_a_row = 0 if succeeded else self.failures_in_a_row + 1
        self.calls += 1
        self.last_call = now

    def rest_left(self, now: float) -> float:
        is_open = self.failures_in_a_row >= FAILURES_BEFORE_REST
        return max(0, self.last_call + REST_SECONDS - now) if is_open else 0

    def merit(self, cost: float) -> float:
        """From 0 to 1. Slowness and cost can each take away up to half."""
        slowness, dearness = self.seconds / (self.seconds + _SLOW_SECONDS), cost / (cost + _DEAR_DOLLARS)
        return self.success * (1 - slowness / 2) * (1 - dearness / 2)


class TrackRecords:
    """Two calls that end at once may count as one, which an average can bear."""

    def __init__(self, store: Store, team: str, clock: Callable[[], float] = time.time) -> None:
        self._store = store
        self._team = team
        self._clock = clock

    async def of(self, name: str) -> Record:
        return Record(**await self._store.get(SPACE, fingerprint(self._team, name)) or {})

    def watched(self, tool: Tool) -> Tool:
        """The same tool, which now keeps its record and refuses to run while its circuit is open."""

        async def run(arguments: dict[str, Any], context: Context) -> Any:
            record, started = await self._current(tool), self._clock()
            if left := record.rest_left(started):
                raise ToolError(
                    f"{tool.name} has failed {record.failures_in_a_row} times in a row, "
                    f"so it is switched off for {left:.0f} more seconds."
                )
            try:
                result = await tool.run(arguments, context)
            except BadCall:
                raise
            except ToolError:
                await self._add(tool, started, succeeded=False)
                raise
            await self._add(tool, started, succeeded=True)
            return result

        return replace(tool, run=run)

    async def best(self, matches: "Sequence[Match]", entries: Mapping[str, Entry], count: int) -> list[str]:
        """Choose among matches that come most relevant first. Tools that are switched off are left out."""
        now = self._clock()
        records = {match.name: await self.of(match.name) for match in matches if match.name in entries}
        standing = {
            name: score + NEAR_TIE * records[name].merit(entries[name].cost)
            for name, score, _ in matches
            if name in records and not records[name].rest_left(now)
        }
        chosen = sorted(standing, key=standing.__getitem__, reverse=True)[:count]
        # An untried tool that relevance alone would show keeps a place, or it could never earn a record.
        untried = [name for name in list(standing)[:count] if not records[name].calls]
        if untried and count > 1 and all(records[name].calls for name in chosen):
            chosen[-1] = untried[0]
        return chosen

    async def _current(self, tool: Tool) -> Record:
        """A new version starts with a clean record."""
        record = await self.of(tool.name)
        return record if record.version == tool.version else Record(tool.version)

    async def _add(self, tool: Tool, started: float, *, succeeded: bool) -> None:
        record, now = await self._current(tool), self._clock()
        record.add(succeeded, now - started, now)
        await self._store.put(SPACE, fingerprint(self._team, tool.name), asdict(record))
