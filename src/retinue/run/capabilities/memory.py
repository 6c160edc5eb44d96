"""Reminds each agent of its earlier turns, and has its model summarise the older ones."""

import json
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.services import MemoryService
from retinue.errors import ModelError
from retinue.journal.events import MemorySummarised, Noted
from retinue.journal.store import Store
from retinue.memory.ledger import Exchange, Ledger, Memory, Owner, Recollection, Summary
from retinue.memory.wording import reminder, summary_request
from retinue.models.base import Message, Request
from retinue.models.failures import billed_for
from retinue.run.core.billing import record_billed
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn

PARTITION_LABEL = "memory"
"""Runs with different values for this label share no memory. Experiments set it for each trial."""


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
        self._reminders: WeakKeyDictionary[Run, dict[str, dict[str, list[Message]]]] = WeakKeyDictionary()

    def history_replaced(self, run: Run, turn: Turn) -> int:
        # Only the session's own messages were remembered, not those that a caller supplied after them.
        stored = turn.history[: max(0, len(turn.history) - len(run.state.started.history))]
        requests = [index for index, message in enumerate(stored) if message["role"] == "user"]
        return requests[-self._threshold] if len(requests) > self._threshold else 0

    async def preamble(self, run: Run, turn: Turn) -> list[Message]:
        reminders = self._reminders.setdefault(run, {}).setdefault(turn.id, {})
        if turn.agent not in reminders:
            known = await self._memory.recall(self._owner(run, turn.agent))
            if len(known.turns) > self._threshold:
                known = await self._compress(run, turn, known)
            in_view = {_text(message) for message in turn.history[self.history_replaced(run, turn) :]}
            turns = [
                past for past in known.turns[-self._threshold :] if not {past.heard, past.said} <= in_view
            ]
            reminders[turn.agent] = reminder(known.summary.text, turns)
        return reminders[turn.agent]

    async def answered(self, run: Run, turn: Turn) -> None:
        assert turn.answer
        self._reminders.get(run, {}).pop(turn.id, None)
        await run.commit()  # Remember only what the journal says was said.
        for agent in dict.fromkeys(turn.path):
            if agent in run.team.agents:
                said = turn.answer.text if agent == turn.agent else f"(handed off; {turn.agent} answered)"
                exchange = Exchange(f"{run.id}/{turn.id}", _heard(run, turn, agent), said)
                await self._memory.remember(self._owner(run, agent), exchange)

    async def _compress(self, run: Run, turn: Turn, known: Recollection) -> Recollection:
        """Folds the oldest turns into the summary. Half stay, so that this need not happen every turn."""
        count = min(len(known.turns) - self._threshold // 2, self._threshold + 1)
        request = Request(summary_request(known.summary.text, known.turns[:count]), agent=turn.agent)
        await run.commit()
        try:
            reply = await run.agent(turn).model.complete(request)
            record_billed(run, turn, reply.also_billed)
            if not reply.text.strip():
                record_billed(run, turn, [reply])
                raise ModelError("the summary was empty.")
        except ModelError as error:
            record_billed(run, turn, billed_for(error))
            note = f"{turn.agent}'s memory is not summarised this turn, and nothing is lost: {error}"
            run.record(Noted(turn=turn.id, text=run.team.scrub(note)))
            return known
        summary = Summary(run.team.scrub(reply.text.strip()), known.summary.covers + count)
        await self._memory.summarise(self._owner(run, turn.agent), summary)
        run.record(
            MemorySummarised(
                turn=turn.id,
                agent=turn.agent,
                covers=summary.covers,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                cost=reply.cost,
                is_free=reply.is_free,
            )
        )
        return Recollection(summary, known.turns[count:])

    def _owner(self, run: Run, agent: str) -> Owner:
        started = run.state.started
        session = started.session if self._per_session else None
        parts = [started.caller, started.labels.get(PARTITION_LABEL), session]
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
