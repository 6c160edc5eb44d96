"""Reminds each agent of its earlier turns, and has its model summarise the older ones."""

import json
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.services import MemoryService
from retinue.journal.events import MemorySummarised
from retinue.journal.store import Store
from retinue.memory.erasing import note_origin
from retinue.memory.ledger import Exchange, Ledger, Memory, Owner, Recollection, Summary, folder_of
from retinue.memory.wording import note_of, reminder
from retinue.models.base import Message
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.core.summaries import summarise
from retinue.run.core.window import assemble

PARTITION_LABEL = "memory"
"""Runs with different values for this label share no memory. Experiments set it for each trial."""
CLAIMS = "memory_claims.v1"
"""By memory: since when a run has been summarising it."""
CLAIM_SECONDS = 300
MAX_SUMMARIES_A_TURN = 4


class Remembering(Capability):
    def __init__(self, config: TeamConfig, store: Store) -> None:
        settings = config.memory_service or MemoryService()
        self._memory: Memory = Ledger(store, config.name)
        if settings.url:
            from retinue.services.memory_client import RemoteMemory

            self._memory = RemoteMemory(config, settings.url)
        self._threshold = settings.compression_threshold
        self._per_session = settings.per_session
        # Read once a turn, so that the prompt's beginning stays the same and the server's cache hits.
        self._recalled: WeakKeyDictionary[Run, dict[str, dict[str, Recollection]]] = WeakKeyDictionary()

    def history_replaced(self, run: Run, turn: Turn) -> int:
        if run.agent(turn).config.history == "summarise":
            return 0
        # Only the session's own messages were remembered, not those that a caller supplied after them.
        requests = 0
        for index in reversed(range(len(turn.history) - len(run.state.started.history))):
            requests += turn.history[index]["role"] == "user" and "nudge" not in turn.history[index]
            if requests == self._threshold:
                return index
        return 0

    async def make_room(self, run: Run, turn: Turn, budget: float) -> None:
        recalled = self._recalled.setdefault(run, {}).setdefault(turn.id, {})
        if turn.agent not in recalled:
            known = await self._memory.recall(self._owner(run, turn.agent))
            if len(known.turns) > self._threshold:
                known = await self._summarise_alone(run, turn) or known
            recalled[turn.agent] = Recollection(known.summary, known.turns[-self._threshold :])

    def stand_in(self, run: Run, turn: Turn, left_out: list[list[int]]) -> list[Message]:
        """A remembered turn is noted unless the prompt holds it anyway, as part of the session."""
        known = self._recalled[run][turn.id][turn.agent]
        in_view = {_text(message) for message in assemble([], turn.history, left_out)}
        return reminder(
            known.summary.text, [each for each in known.turns if {each.heard, each.said} - in_view]
        )

    async def answered(self, run: Run, turn: Turn) -> None:
        assert turn.answer
        self._recalled.get(run, {}).pop(turn.id, None)
        await run.commit()  # Remember only what the journal says was said.
        await note_origin(run.store, run.state.started)
        for agent in dict.fromkeys(turn.path):
            if agent in run.team.agents:
                said = turn.answer.text if agent == turn.agent else f"(handed off; {turn.agent} answered)"
                exchange = Exchange(f"{run.id}/{turn.id}", _heard(run, turn, agent), said)
                await self._memory.remember(self._owner(run, agent), exchange)

    async def _summarise_alone(self, run: Run, turn: Turn) -> Recollection | None:
        """Returns None if another run, here or on another worker, is already at it."""
        owner, now = self._owner(run, turn.agent), run.clock()
        claim = folder_of(run.team.config.name, owner)
        if not await run.store.put(CLAIMS, claim, now, replace=False):
            if now - (await run.store.get(CLAIMS, claim) or now) < CLAIM_SECONDS:
                return None
            await run.store.put(CLAIMS, claim, now)
        try:
            known = await self._memory.recall(owner)
            for _ in range(MAX_SUMMARIES_A_TURN):
                if len(known.turns) <= self._threshold or not (folded := await self._fold(run, turn, known)):
                    break
                known = folded
            return known
        finally:
            await run.store.delete(CLAIMS, claim)

    async def _fold(self, run: Run, turn: Turn, known: Recollection) -> Recollection | None:
        """Folds the oldest turns into the summary. Half stay, so that this need not happen every turn."""
        owner, old = self._owner(run, turn.agent), known.turns[: len(known.turns) - self._threshold // 2]
        if (
            folded := await summarise(run, turn, known.summary.text, map(note_of, old), subject="memory")
        ) is None:
            return None
        reply, count = folded
        summary = Summary(reply.text, known.summary.covers + count)
        run.record(
            MemorySummarised(
                turn=turn.id,
                agent=turn.agent,
                covers=summary.covers,
                model=reply.model,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                cost=reply.cost,
                is_free=reply.is_free,
            )
        )
        now = await self._memory.recall(owner)
        if (now.summary, now.turns[:count]) != (known.summary, old[:count]):  # Some were erased meanwhile.
            return now
        await self._memory.summarise(owner, summary)
        return Recollection(summary, known.turns[count:])

    def _owner(self, run: Run, agent: str) -> Owner:
        started = run.state.started
        session = started.session if self._per_session else None
        parts = [started.caller, started.labels.get(PARTITION_LABEL), session]
        parts += [] if started.user is None else [started.user]  # So stored memories keep their names.
        return Owner(agent, "" if parts == [None] * len(parts) else json.dumps(parts))


def _heard(run: Run, turn: Turn, agent: str) -> str:
    """In rounds, that is the run's input, once. What the others say stays in their own memories."""
    if turn.began.round is None:
        return "\n".join(map(_text, turn.began.messages))
    first = next(each for each in run.state.turns.values() if each.parent is None and agent in each.path)
    return _text({"content": run.state.started.input}) if first is turn else ""


def _text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "[image]") for part in content)
