"""`history: summarise`: makes room by clearing old tool results, and then by summarising old messages."""

import re
from collections.abc import Iterable, Sequence

from retinue.journal.events import HistorySummarised, Noted, ResultsCleared
from retinue.memory.wording import clipped, entry
from retinue.models.base import Message
from retinue.models.history import text_of
from retinue.run.core.billing import record_billed
from retinue.run.core.capability import Capability
from retinue.run.core.limits import check_limits
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.core.summaries import summarise
from retinue.run.core.window import assemble, ranges_before, ranges_to_leave_out, tokens_in, tokens_in_text

RECENT_SHARE = 0.35
"""Of the room for messages, this much of the newest stays as it is."""
ENOUGH_SHARE = 0.75
"""Clearing alone will do if it gets below this. Less would have it needed again at once."""
USER_SHARE = 0.15
"""Of the window, this much is for the user's earlier messages, word for word."""

_SOUNDS_LIKE_A_RULE = re.compile(
    r"\b(never|always|must|only|avoid|don.t|do not|from now on|remember|make sure)\b", re.IGNORECASE
)


class Summarising(Capability):
    def history_replaced(self, run: Run, turn: Turn) -> int:
        return turn.summary.covers if _summarises(run, turn) else 0

    async def make_room(self, run: Run, turn: Turn, budget: float) -> None:
        if not _summarises(run, turn) or _size(turn) <= budget:
            return
        covers = turn.summary.covers
        old = ranges_to_leave_out(turn.shown, turn.last_request, budget * RECENT_SHARE, covers)
        recent = old[-1][1] if old else 0
        if recent > turn.cleared and any(each["role"] == "tool" for each in turn.shown[covers:recent]):
            if not turn.cleared:
                text = (
                    f"{turn.agent}'s window is full, so its older tool results are cleared from the prompt."
                )
                run.record(Noted(turn=turn.id, text=text))
            run.record(ResultsCleared(turn=turn.id, before=recent))
        if _size(turn) > budget * ENOUGH_SHARE:
            while turn.summary.covers < recent and await _fold(run, turn, recent):
                check_limits(run, turn)

    def stand_in(self, run: Run, turn: Turn, left_out: list[list[int]]) -> list[Message]:
        if not (left_out and _summarises(run, turn)):
            return []
        # More than the summary covers is left out only when the model has failed to write one.
        end = max(left_out[-1][1], turn.summary.covers)
        return _in_place(turn, _user_messages(run, turn, end), end)


def _summarises(run: Run, turn: Turn) -> bool:
    return run.agent(turn).config.history == "summarise"


def _size(turn: Turn) -> float:
    covers, messages = turn.summary.covers, turn.shown
    covered = ranges_before(covers, turn.last_request)
    return sum(map(tokens_in, assemble(_in_place(turn, turn.summary.said, covers), messages, covered)))


async def _fold(run: Run, turn: Turn, end: int) -> bool:
    """Extend the summary towards `end`, by one model call. Returns whether that worked."""
    covers, messages = turn.summary.covers, turn.conversation
    # A step is a message with the results of its calls, which must not be parted from it.
    starts = [index for index in range(covers, end) if index == covers or messages[index]["role"] != "tool"]
    ends = [*starts[1:], end]
    notes = (_note(messages[first:last]) for first, last in zip(starts, ends, strict=True))
    if (folded := await summarise(run, turn, turn.summary.text, notes, subject="conversation")) is None:
        return False
    reply, count = folded
    record_billed(run, turn, [reply])
    said = _user_messages(run, turn, covers := ends[count - 1])
    run.record(HistorySummarised(turn=turn.id, agent=turn.agent, covers=covers, text=reply.text, said=said))
    return True


def _note(step: Iterable[Message]) -> str:
    lines = []
    for message in step:
        labels = {"assistant": "You said", "tool": f"{message.get('tool_name', 'The tool')} gave"}
        lines.append(
            entry(labels.get(message["role"], "You were told"), text_of(message.get("content") or ""))
        )
        for call in message.get("tool_calls") or ():
            lines.append(entry(f"You called {call['function']['name']}", call["function"]["arguments"]))
    return "\n".join(filter(None, lines))


def _user_messages(run: Run, turn: Turn, end: int) -> list[str]:
    """What the user said before `end`, as far as there is room for it."""
    room = run.agent(turn).window * USER_SHARE
    said = turn.summary.said + [
        clipped(text_of(message["content"]), int(room))
        for message in turn.conversation[turn.summary.covers : end]
        if message["role"] not in ("assistant", "tool") and "nudge" not in message
    ]
    kept = set()
    for index in sorted(range(len(said)), key=lambda index: _rank(said, index)):
        if (size := tokens_in_text(said[index]) + 1) <= room:
            room -= size
            kept.add(index)
    return [said[index] for index in sorted(kept)]


def _rank(said: Sequence[str], index: int) -> tuple[bool, bool, int]:
    """The first and the last come first, then what sounds like a rule, then the newest."""
    return 0 < index < len(said) - 1, not _SOUNDS_LIKE_A_RULE.search(said[index]), -index


def _in_place(turn: Turn, said: list[str], end: int) -> list[Message]:
    """The messages that stand for those before `end`. Each side's words stay in its own role."""
    if not end:
        return []
    said = said[:-1] if turn.last_request < end else said  # The latest request is never left out.
    opening = "[The earlier part of this conversation is shortened.]"
    words = "\n\n".join([f"{opening} What I said in it, which holds unless I changed it:", *said])
    summary = f"My summary of the earlier part:\n{turn.summary.text}" if turn.summary.text else "Noted."
    messages = [
        {"role": "user", "content": words if said else opening},
        {"role": "assistant", "content": summary},
    ]
    goes_on_mid_turn = end < turn.last_request and turn.conversation[end]["role"] != "user"
    return messages + [{"role": "user", "content": "Go on."}] * goes_on_mid_turn
