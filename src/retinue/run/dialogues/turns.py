"""A model's move as a turn of a run. The turn ends as soon as the dialogue has moved on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from pydantic_core import to_json

from retinue.dialogue.dialogue import Dialogue
from retinue.errors import Refusal, RetinueError
from retinue.journal.events import DELEGATE_TURN, Answered, TurnBegan
from retinue.run.core.admission import admit_input
from retinue.run.core.executor import Executor, Job
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.dialogues.moves import briefing
from retinue.tools.base import Content

ATTEMPTS = 3


class NoMove(RetinueError):
    """The agent cannot make its move. That ends its side of the dialogue, and no run."""


class _Over(BaseException):
    pass


@dataclass(eq=False)
class Move(Executor):
    """One move that a model is to make. It runs a reply's calls one by one, and none after the move."""

    dialogue: Dialogue
    clarify: bool
    turn: Turn | None = None
    _sent_before: int = field(init=False)

    def __post_init__(self) -> None:
        self._sent_before = self._sent()

    def _sent(self) -> int:
        return sum(self.dialogue.progress.sent.values())

    @property
    def is_made(self) -> bool:
        return self._sent() > self._sent_before

    @property
    def is_required(self) -> bool:
        return self.dialogue.progress.view.must_speak

    async def run_all(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if self.dialogue.moves:
                await job()
            if self.is_made or not self.dialogue.moves:
                raise _Over

    async def make_within(self, run: Run, opener: Turn, call_id: str) -> None:
        """Make the move in the run whose call opened the dialogue. One that was cut off goes on."""
        dialogue = self.dialogue
        # A handler that asks a question again after a resume gives it another id, so that is left out.
        place = [dialogue.id.partition("~")[0], dialogue.messages[0].content, dialogue.progress.turns]
        key = hashlib.sha256(to_json([dialogue.peer.name, *place])).hexdigest()[:12]
        try:
            request = await admit_input(briefing(dialogue), run.team.hooks.input, run.context())
        except Refusal as refusal:
            raise NoMove(f"The input was refused: {refusal}") from None
        await self.make(run, request, f"{DELEGATE_TURN}{call_id}#{key}", opener.id)

    async def make(self, run: Run, request: Content, name: str, parent: str | None = None) -> Answered:
        """Take turns named `name`-1, -2 and so on, until one has made the move or none is needed."""
        dialogue, turns = self.dialogue, run.state.turns
        turn_ids = (f"{name}-{number}" for number in count(1))
        unfinished = (each for each in turn_ids if each not in turns or turns[each].answer is None)
        agent, messages = dialogue.peer.name, [{"role": "user", "content": request}]
        for _ in range(ATTEMPTS):
            if (turn_id := next(unfinished)) not in turns:
                run.record(
                    TurnBegan(
                        turn=turn_id, agent=agent, messages=messages, parent=parent, dialogue=dialogue.id
                    )
                )
            self.turn = turns[turn_id]
            try:
                await take_turn(run, self.turn, self)
            except _Over:
                run.record(answer := Answered(turn=turn_id, agent=agent, text=self._performative()))
                return answer
            if not (self.is_required and dialogue.moves):
                return Answered(agent=agent, text="")
            messages = [{"role": "user", "content": f"{request}\nOnly a tool call counts as a move."}]
        raise NoMove(f"{agent}'s model made no move in {ATTEMPTS} attempts.")

    def _performative(self) -> str:
        own = [each for each in self.dialogue.messages if each.sender_id == self.dialogue.peer.name]
        return own[-1].performative if self.is_made else ""
