"""Memory as records in a store. Turns are only added, unless erased; a summary stands beside them."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Protocol

from retinue.journal.store import Store

SPACE = "memory.v1"


@dataclass(frozen=True, slots=True)
class Owner:
    agent: str
    partition: str = ""
    """Keeps apart what one agent remembers of different users, callers, trials or sessions."""


@dataclass(frozen=True, slots=True)
class Exchange:
    id: str
    """The same each time that a resumed run reports this turn."""
    heard: str
    said: str


@dataclass(frozen=True, slots=True)
class Summary:
    text: str = ""
    covers: int = 0
    """How many turns, counted from the first."""


@dataclass(frozen=True, slots=True)
class Recollection:
    summary: Summary
    turns: list[Exchange]
    """Those that the summary does not cover, oldest first."""


class Memory(Protocol):
    async def recall(self, owner: Owner) -> Recollection: ...

    async def remember(self, owner: Owner, turn: Exchange) -> None: ...

    async def summarise(self, owner: Owner, summary: Summary) -> None: ...


class Ledger:
    def __init__(self, store: Store, team: str) -> None:
        self._store = store
        self._team = team

    async def recall(self, owner: Owner) -> Recollection:
        summary = Summary(**await self._store.get(SPACE, f"{self._folder(owner)}/summary") or {})
        return Recollection(summary, await self.originals(owner, after=summary.covers))

    async def originals(self, owner: Owner, after: int = 0, limit: int | None = None) -> list[Exchange]:
        prefix = f"{self._folder(owner)}/turn/"
        records = await self._store.scan(SPACE, prefix, after=self._turn_key(owner, after), limit=limit)
        return [Exchange(**record) for _, record in records]

    async def remember(self, owner: Owner, turn: Exchange) -> None:
        """Add the turn, once. Numbers have no gaps, so a summary's count says exactly what it covers."""
        receipt = f"{self._folder(owner)}/seen/{_digest(turn.id)}"
        if await self._store.get(SPACE, receipt):
            return
        known = await self.recall(owner)
        while all(earlier.id != turn.id for earlier in known.turns):
            key = self._turn_key(owner, known.summary.covers + len(known.turns) + 1)
            if await self._store.put(SPACE, key, asdict(turn), replace=False):
                break
            known.turns.extend(await self.originals(owner, after=known.summary.covers + len(known.turns)))
        await self._store.put(SPACE, receipt, True)

    async def summarise(self, owner: Owner, summary: Summary) -> None:
        """Keeps the summary if it covers more than the present one, and only turns that exist."""
        known = await self.recall(owner)
        if 0 < summary.covers - known.summary.covers <= len(known.turns):
            await self._store.put(SPACE, f"{self._folder(owner)}/summary", asdict(summary))

    def _turn_key(self, owner: Owner, number: int) -> str:
        return f"{self._folder(owner)}/turn/{number:012}"

    def _folder(self, owner: Owner) -> str:
        return folder_of(self._team, owner)


def folder_of(team: str, owner: Owner) -> str:
    """What a memory's keys start with. It is a digest, so that no name is the beginning of another."""
    return _digest(team, owner.agent, owner.partition)


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
