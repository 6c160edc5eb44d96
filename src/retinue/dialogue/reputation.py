"""What one agent thinks of its peers: fading counts of good and bad evidence, its own and others'."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

from retinue.config.schema.dialogue import Trust
from retinue.dialogue.log import Storage
from retinue.errors import RetinueError

SPACE = "reputation"
FORMAT = 1

BAD_WEIGHT = 2.0
"""A let-down outweighs a success, or a peer could cheat every other time and keep its standing."""
LIE_WEIGHT = 4.0
EARLIER_EVIDENCE_TO_BLACKLIST = 1.0
"""The agent's own bad evidence from before, so that neither one failure, one lie nor hearsay is enough."""
MAX_HEARSAY = 4.0
"""The most that one witness's reports about one peer add up to, however often it speaks."""
MAX_WITNESSES = 50

logger = logging.getLogger("retinue.dialogue")


class Evidence(NamedTuple):
    good: float = 0
    bad: float = 0
    at: float = 0

    def faded(self, now: float, half_life: float) -> "Evidence":
        kept = 0.5 ** (max(0, now - self.at) / half_life)
        return Evidence(self.good * kept, self.bad * kept, now)


@dataclass(slots=True)
class Opinion:
    own: Evidence = field(default_factory=Evidence)
    heard: dict[str, Evidence] = field(default_factory=dict)
    blacklisted_until: float = 0


@dataclass(frozen=True, slots=True)
class Standing:
    team: str
    agent: str
    peer: str
    score: float
    """From 0 to 1. A stranger has 0.5."""
    blacklisted_until: float | None


class Reputation:
    def __init__(
        self,
        agent: str,
        trust: Trust | None = None,
        *,
        store: Storage | None = None,
        team: str = "",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.agent = agent
        self.trust = trust or Trust()
        self.on_bad_evidence: Callable[[str], object] | None = None
        self.frozen = False
        """While set, no evidence is taken in."""
        self._store, self._team, self._clock = store, team, clock
        self._opinions: dict[str, Opinion] = {}
        self._unsaved: dict[str, None] = {}
        self._saving: asyncio.Task[None] | None = None

    def record(self, peer: str, good: bool) -> None:
        """How dealing with a peer turned out."""
        self._observe(peer, good=float(good), bad=0 if good else BAD_WEIGHT)

    def check_claim(self, peer: str, claimed: object, observed: object) -> bool:
        """Hold what a peer said against what was seen. A lie costs more than a failure."""
        honest = claimed == observed
        self._observe(peer, good=float(honest), bad=0 if honest else LIE_WEIGHT)
        return honest

    def hear(self, witness: str, peer: str, good: bool) -> None:
        """Another agent's feedback. It counts as far as this agent's own dealings speak for the witness."""
        if self.frozen or peer in (witness, self.agent) or witness == self.agent:
            return
        heard = self._changing(peer).heard
        before = self._faded(heard.pop(witness, Evidence()))
        for_it, against = before.good + good, before.bad + (0 if good else BAD_WEIGHT)
        scale = min(1, MAX_HEARSAY / (for_it + against))
        heard[witness] = Evidence(for_it * scale, against * scale, before.at)
        if len(heard) > MAX_WITNESSES:
            del heard[next(iter(heard))]

    def standing(self, peer: str) -> float:
        """The chance, from 0 to 1, that the peer does as it says. A stranger has 0.5."""
        opinion = self._opinions.get(peer)
        if opinion is None:
            return 0.5
        good, bad, _ = self._faded(opinion.own)
        for witness, evidence in opinion.heard.items():
            weight, faded = self._credibility(witness), self._faded(evidence)
            good, bad = good + weight * faded.good, bad + weight * faded.bad
        return (good + 1) / (good + bad + 2)

    def is_blacklisted(self, peer: str) -> bool:
        return peer in self._opinions and self._opinions[peer].blacklisted_until > self._clock()

    def rank(self, peers: Iterable[str]) -> list[str]:
        """The most trusted first, without the blacklisted. Equals keep their order."""
        return sorted(
            (peer for peer in peers if not self.is_blacklisted(peer)), key=self.standing, reverse=True
        )

    def standings(self) -> list[Standing]:
        return [
            Standing(
                self._team,
                self.agent,
                peer,
                self.standing(peer),
                opinion.blacklisted_until if self.is_blacklisted(peer) else None,
            )
            for peer, opinion in self._opinions.items()
        ]

    def evidence(self, peer: str) -> dict[str, Any]:
        """What a peer's standing rests on: its `own` evidence, and what each witness adds, as `heard`."""
        opinion, heard = self._opinions[peer], []
        for witness, evidence in opinion.heard.items():
            weight, (good, bad, _) = self._credibility(witness), self._faded(evidence)
            heard.append({"witness": witness, "good": weight * good, "bad": weight * bad})
        good, bad, _ = self._faded(opinion.own)
        return {"own": {"good": good, "bad": bad}, "heard": heard}

    def _observe(self, peer: str, good: float, bad: float) -> None:
        if self.frozen:
            return
        opinion = self._changing(peer)
        before = self._faded(opinion.own)
        opinion.own = Evidence(before.good + good, before.bad + bad, before.at)
        if not bad:
            return
        is_repeated = before.bad >= EARLIER_EVIDENCE_TO_BLACKLIST
        if is_repeated and self.standing(peer) < self.trust.blacklist_below:
            opinion.blacklisted_until = before.at + self.trust.blacklist_seconds
        if self.on_bad_evidence:
            self.on_bad_evidence(peer)

    def _credibility(self, witness: str) -> float:
        # Hearsay about the witness is left out, so that a ring of liars cannot vouch for each other.
        if self.is_blacklisted(witness):
            return 0
        good, bad, _ = self._faded(self._opinions[witness].own) if witness in self._opinions else Evidence()
        return ((good + 1) / (good + bad + 2)) ** 2

    def _faded(self, evidence: Evidence) -> Evidence:
        return evidence.faded(self._clock(), self.trust.half_life)

    def _changing(self, peer: str) -> Opinion:
        if self._store:
            self._unsaved[peer] = None
            if self._saving is None or self._saving.done():
                self._saving = asyncio.create_task(self._save(self._store))
        return self._opinions.setdefault(peer, Opinion())

    async def _save(self, store: Storage) -> None:
        while self._unsaved:
            peer, _ = self._unsaved.popitem()
            try:
                await store.put(SPACE, self._prefix + quote(peer, safe=""), self._as_record(peer))
            except RetinueError as error:
                self._unsaved[peer] = None
                logger.error("%s could not save its reputations: %s", self.agent, error)
                return

    async def saved(self) -> None:
        if self._saving:
            await self._saving

    async def load(self) -> None:
        for _, record in await self._store.scan(SPACE, self._prefix) if self._store else ():
            self._restore(record)

    @property
    def _prefix(self) -> str:
        return f"{quote(self._team, safe='')}/{quote(self.agent, safe='')}/"

    def _as_record(self, peer: str) -> dict[str, Any]:
        opinion = self._opinions[peer]
        return {
            "format": FORMAT,
            "team": self._team,
            "agent": self.agent,
            "peer": peer,
            "half_life": self.trust.half_life,
            "own": opinion.own,
            "heard": dict(opinion.heard),
            "blacklisted_until": opinion.blacklisted_until,
        }

    def _restore(self, record: dict[str, Any]) -> None:
        if record["format"] > FORMAT:
            raise RetinueError("The journal's reputations were written by a newer Retinue. Upgrade this one.")
        heard = {witness: Evidence(*evidence) for witness, evidence in record["heard"].items()}
        self._opinions[record["peer"]] = Opinion(Evidence(*record["own"]), heard, record["blacklisted_until"])


async def standings(store: Storage, clock: Callable[[], float] = time.time) -> list[Standing]:
    """What every agent in a journal thinks of each of its peers now."""
    return [standing for book in await reputations(store, clock) for standing in book.standings()]


async def reputations(store: Storage, clock: Callable[[], float] = time.time) -> list[Reputation]:
    """Those of all the agents in a journal, to be read only."""
    books: dict[tuple[str, str], Reputation] = {}
    for _, record in await store.scan(SPACE):
        team, agent = record["team"], record["agent"]
        if (team, agent) not in books:
            books[team, agent] = Reputation(
                agent, Trust(half_life=record["half_life"]), team=team, clock=clock
            )
        books[team, agent]._restore(record)
    return list(books.values())
