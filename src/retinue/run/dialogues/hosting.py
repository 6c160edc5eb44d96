"""A run hosts the dialogues that it opens: every move of its team's models is one of its own turns.

So those moves count in its usage and limits, wait for approval with it, and end when it is cancelled.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress

from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.peer import Peer
from retinue.errors import RetinueError
from retinue.run.core.halt import Waiting
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.dialogues.turns import Move, NoMove

POLL_SECONDS = 0.01


class Host:
    """The tool call that has opened some dialogues, for as long as it waits for their outcomes."""

    def __init__(
        self, run: Run, turn: Turn, call_id: str, peers: Mapping[str, Peer], ids: Collection[str]
    ) -> None:
        self._run, self._turn, self._call_id = run, turn, call_id
        self._peers, self._ids = peers, ids
        self._context = contextvars.copy_context()
        self._moves: dict[asyncio.Task[None], Move] = {}
        self._halts: list[BaseException] = []
        self._halted: asyncio.Future[None] = asyncio.Future()
        self.takes_moves = True

    async def play(self, move: Move) -> bool:
        """Have the run make a move. False if it has stopped first. Raises `NoMove`."""
        task = asyncio.create_task(self._make(move), context=self._context.copy())
        self._moves[task] = move
        task.add_done_callback(self._moves.pop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return move.is_made or not (task.cancelled() or self._halts)

    async def _make(self, move: Move) -> None:
        try:
            await move.make_within(self._run, self._turn, self._call_id)
        except (NoMove, asyncio.CancelledError):
            raise
        except BaseException as halt:  # It is the run that must stop, and not the dialogue.
            self._halts.append(halt)
            self.takes_moves = False
            if not self._halted.done():
                self._halted.set_result(None)

    async def wait_for(self, opened: list[Dialogue]) -> None:
        """Return once these have ended, or raise what stopped a move. Moves under way finish first."""
        ending = asyncio.create_task(self._ended(opened))
        try:
            await asyncio.wait([ending, self._halted], return_when=asyncio.FIRST_COMPLETED)
            self.takes_moves = False
            for task, move in self._moves.items():
                if move.dialogue.outcome and not move.is_made:
                    task.cancel()
            await asyncio.gather(*self._moves, return_exceptions=True)
            if self._halts:
                raise min(self._halts, key=lambda halt: isinstance(halt, Waiting))
            await ending
        finally:
            ending.cancel()

    async def _ended(self, opened: list[Dialogue]) -> None:
        for dialogue in opened:
            await dialogue.ended()
        # With three roles, the others may go on among themselves.
        while any(side.is_sending or (side.worker and not side.outcome) for side in self._own_sides()):
            await asyncio.sleep(POLL_SECONDS)

    async def resume(self) -> None:
        """Take up the dialogues that were suspended when the run last stopped."""
        journals = [peer.journal for peer in self._peers.values() if peer.journal]
        sides = [side for journal in journals for side in await journal.reopen_suspended(self._ids)]
        for side in sides:  # Only now can each take the others' messages.
            side.resume(with_fresh_clock=True)

    async def stop(self) -> None:
        """End the moves under way, and suspend the dialogues, so that any process can resume the run."""
        self.takes_moves = False
        for task in self._moves:
            task.cancel()
        sides = [side for side in self._own_sides() if side.is_sending or not side.outcome]
        for side in sides:
            side.suspend()
        await asyncio.gather(*self._moves, return_exceptions=True)
        for side in sides:
            with suppress(RetinueError):
                await side.commit()

    def _own_sides(self) -> list[Dialogue]:
        """The open sides of the dialogues with no outsider, whose clock could not be stopped."""
        sides = (peer.dialogues.get(each) for peer in self._peers.values() for each in self._ids)
        return [side for side in sides if side and set(side.cast.values()) <= self._peers.keys()]


class Hosts:
    """Finds the run, if any, to which a dialogue of the team's agents belongs."""

    def __init__(self, peers: Mapping[str, Peer]) -> None:
        self._peers = peers
        self._by_id: dict[str, Host] = {}

    @asynccontextmanager
    async def hosting(self, run: Run, turn: Turn, call_id: str, ids: Collection[str]) -> AsyncIterator[Host]:
        host = Host(run, turn, call_id, self._peers, ids)
        self._by_id |= dict.fromkeys(ids, host)
        try:
            yield host
        except BaseException:
            await host.stop()
            raise
        finally:
            for each in ids:
                if self._by_id.get(each) is host:
                    del self._by_id[each]

    def get(self, conversation_id: str) -> Host | None:
        """None while its run is not at work in this process."""
        host = self._by_id.get(conversation_id)
        return host if host and host.takes_moves else None

    async def opened_by_a_run(self, dialogue: Dialogue) -> str | None:
        """The id of this dialogue, or of the one that it is a side of, if a run of this team opened that."""
        agents = set(dialogue.cast.values())
        for conversation_id in filter(None, [dialogue.id, dialogue.id.rpartition("~")[0]]):
            for peer in (peer for name, peer in self._peers.items() if name in agents):
                assert peer.journal
                side = peer.dialogues.get(conversation_id) or await peer.journal.read(conversation_id)
                if side and side.goal and agents <= set(side.cast.values()):  # Only the opener has a goal.
                    return conversation_id
        return None
