"""A model plays a role: each of its turns in a dialogue is a short run that ends with one move."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from retinue.dialogue.dialogue import Dialogue, Group
from retinue.dialogue.message import Message
from retinue.errors import RetinueError
from retinue.journal.events import Answered, TurnBegan
from retinue.run.core.executor import Executor, Job
from retinue.run.core.halt import Failure, Halt
from retinue.run.core.loop import take_turn
from retinue.run.core.run import Run
from retinue.run.dialogues.moves import transcript

if TYPE_CHECKING:
    from retinue.run.runner import Runner

KIND = "move"
ATTEMPTS = 3


class _Over(BaseException):
    pass


@dataclass(eq=False)
class Move(Executor):
    """Runs a reply's calls one by one, and stops the run as soon as the dialogue has moved on."""

    dialogue: Dialogue
    clarify: bool
    _said: int = field(init=False)

    def __post_init__(self) -> None:
        self._said = self._sent()

    def _sent(self) -> int:
        return sum(self.dialogue.progress.sent.values())

    @property
    def is_made(self) -> bool:
        return self._sent() > self._said

    @property
    def is_required(self) -> bool:
        return self.dialogue.progress.view.must_speak

    async def run_all(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            await job()
            if self.is_made or not self.dialogue.moves:
                raise _Over


class ModelPlayer:
    """The handler of a role that has none of its own."""

    def __init__(self, runner: "Runner", clarify: bool) -> None:
        self._runner = runner
        self._clarify = clarify
        self._deciding: WeakKeyDictionary[Group, asyncio.Lock] = WeakKeyDictionary()

    async def __call__(self, dialogue: Dialogue, _message: Message | None) -> None:
        if dialogue.group is None:
            await self._speak(dialogue)
        elif dialogue.moves:
            # It hears every bid before it answers one, and knows what it has told the others.
            await dialogue.group.replies()
            async with self._deciding.setdefault(dialogue.group, asyncio.Lock()):
                await self._speak(dialogue)

    async def _speak(self, dialogue: Dialogue) -> None:
        while dialogue.moves and not dialogue.mailbox:  # A newer arrival brings a turn of its own.
            move = Move(dialogue, self._clarify)
            await self._run(move)
            if not (move.is_made and move.is_required):
                return

    async def _run(self, move: Move) -> None:

        dialogue = move.dialogue
        goal = dialogue.goal or {}
        labels = {"agent": dialogue.peer.name, "conversation": dialogue.id, **goal.get("labels", {})}
        run = await self._runner.begin(
            _briefing(dialogue, goal.get("request", "")),
            context=goal.get("context"),
            caller=goal.get("caller"),
            labels=labels,
            kind=KIND,
        )
        run.executor = move
        try:
            async with asyncio.timeout(self._runner.config.limits.seconds):
                await _until_moved(run, move)
        except Halt as halt:
            reason = halt.reason or "A move cannot wait for a person."
            await run.stop("failed", error=reason)
            raise RetinueError(reason) from None
        except BaseException as error:
            await run.stop("failed", error=str(error) or "It ran out of time, or its agent stopped.")
            raise
        said = dialogue.messages[-1].performative if move.is_made else ""
        await run.stop("completed", answer=Answered(agent=dialogue.peer.name, text=said))


async def _until_moved(run: Run, move: Move) -> None:
    if refusal := run.state.started.refusal:
        raise Failure(refusal)
    agent, request = move.dialogue.peer.name, run.state.started.input
    for attempt in range(1, ATTEMPTS + 1):
        turn_id = f"move-{attempt}"
        run.record(TurnBegan(turn=turn_id, agent=agent, messages=[{"role": "user", "content": request}]))
        try:
            await take_turn(run, run.state.turns[turn_id])
        except _Over:
            return
        if not (move.is_required and move.dialogue.moves):
            return
        request = f"{run.state.started.input}\nOnly a tool call counts as a move."
    raise Failure(f"{agent}'s model made no move in {ATTEMPTS} attempts.")


def _briefing(dialogue: Dialogue, request: str) -> str:
    binding = dialogue.progress.binding
    others = [
        f"With {each.partner}:\n{transcript(each)}" for each in dialogue.group or () if each is not dialogue
    ]
    role, protocol = binding.role.name, binding.protocol.name
    own = f"You are the {role} in a {protocol} dialogue with {dialogue.partner}. So far:"
    return "\n\n".join(
        filter(None, [request, *others, f"{own}\n{transcript(dialogue)}", "Make your next move."])
    )
