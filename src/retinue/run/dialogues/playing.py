"""A model plays a role. Its moves are turns of the run that opened the dialogue, or else short runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from retinue.dialogue.dialogue import Dialogue, Group
from retinue.dialogue.message import Message
from retinue.journal.events import MOVE_TURN, Answered, RunResumed
from retinue.journal.store import RunHeld
from retinue.run.core.halt import Failure, Halt, Waiting
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.dialogues.hosting import Hosts
from retinue.run.dialogues.moves import briefing
from retinue.run.dialogues.turns import Move, NoMove

POLL_SECONDS = 0.1

BeginMove = Callable[[str, dict[str, str]], Awaitable[Run]]
"""Makes a run of kind `move` from its input and labels."""


class ModelPlayer:
    """The handler of the roles that have none of their own."""

    def __init__(self, hosts: Hosts, begin_move: BeginMove) -> None:
        self._hosts = hosts
        self._begin_move = begin_move
        self._moves: dict[str, list[Move]] = {}
        """Those being made, by conversation."""
        self._deciding: WeakKeyDictionary[Group, asyncio.Lock] = WeakKeyDictionary()

    def move_of(self, turn: Turn) -> Move | None:
        """The move that a turn is to make."""
        moves = self._moves.get(turn.began.dialogue or "", ())
        return next((move for move in moves if move.turn is turn), None)

    async def handle(self, dialogue: Dialogue, _message: Message | None, *, clarify: bool) -> None:
        if dialogue.group is None:
            await self._speak(dialogue, clarify)
        elif dialogue.moves:
            # It hears every bid before it answers one, and knows what it has told the others.
            await dialogue.group.replies()
            async with self._deciding.setdefault(dialogue.group, asyncio.Lock()):
                await self._speak(dialogue, clarify)

    async def _speak(self, dialogue: Dialogue, clarify: bool) -> None:
        hosted_as = await self._hosts.opened_by_a_run(dialogue) if dialogue.moves else None
        while dialogue.moves and not dialogue.mailbox:  # A newer arrival brings a turn of its own.
            move = Move(dialogue, clarify)
            self._moves.setdefault(dialogue.id, []).append(move)
            try:
                if hosted_as is None:
                    await self._run_alone(move)
                elif not ((host := self._hosts.get(hosted_as)) and await host.play(move)):
                    await asyncio.sleep(POLL_SECONDS)  # until the run is resumed, or the dialogue times out
                    continue
            finally:
                self._moves[dialogue.id].remove(move)
                if not self._moves[dialogue.id]:
                    del self._moves[dialogue.id]
            if not (move.is_made and move.is_required):
                return

    async def _run_alone(self, move: Move) -> None:
        """Answer an outsider, in a run of the move's own."""
        dialogue = move.dialogue
        labels = {"agent": dialogue.peer.name, "conversation": dialogue.id}
        run = await self._begin_move(briefing(dialogue), labels)
        try:
            answer = await _make_with_approvals(run, move)
        except (Halt, NoMove) as error:
            await _fail(run, str(error))
            raise NoMove(str(error)) from None
        except BaseException as error:
            await _fail(run, str(error) or "It ran out of time, or its agent stopped.")
            raise
        await run.stop("completed", answer=answer)


async def _make_with_approvals(run: Run, move: Move) -> Answered:
    started = run.state.started
    if started.refusal:
        raise Failure(started.refusal)
    while move.dialogue.moves:
        with suppress(Waiting):
            async with asyncio.timeout(run.team.config.limits.seconds - run.state.seconds):
                return await move.make(run, started.input, MOVE_TURN)
        await run.stop("waiting")
        await _wait_for_decisions(run, move.dialogue)
    raise Failure("The dialogue went on before a person had decided.")


async def _wait_for_decisions(run: Run, dialogue: Dialogue) -> None:
    """Whoever decides stores it in the journal. Returns holding the run again."""
    while dialogue.moves and any(not asked.has_expired(run.clock()) for asked in run.state.pending):
        await asyncio.sleep(POLL_SECONDS)
        await _catch_up(run)
    await _reclaim(run)


async def _catch_up(run: Run) -> None:
    for event in await run.store.events(run.id, run.state.seq):
        run.state.apply(event)


async def _reclaim(run: Run) -> None:
    while True:
        with suppress(RunHeld):  # for a moment, by whoever decides
            run.lease = await run.store.claim(run.id)
            break
        await asyncio.sleep(POLL_SECONDS)
    await _catch_up(run)
    run.record(RunResumed())


async def _fail(run: Run, reason: str) -> None:
    """A move that still waits is cancelled, so that nobody is asked to approve what can no longer run."""
    if run.state.stopped:
        await _reclaim(run)
    await run.stop("cancelled" if run.state.pending else "failed", error=reason)
