"""One agent's side of one dialogue: its moves, its clock, its mailbox and its handler."""

import asyncio
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from retinue.dialogue.binding import ERROR, PAST_DEADLINE, RUNTIME_OUTCOMES, RoleBinding
from retinue.dialogue.log import Log
from retinue.dialogue.message import IllegalMove, Message
from retinue.dialogue.outbox import Outbox
from retinue.dialogue.progress import OutOfTurn, Progress
from retinue.dialogue.protocol import Source
from retinue.dialogue.reputation import Reputation
from retinue.dialogue.table import Label
from retinue.dialogue.tasks import BackgroundTasks, Timer
from retinue.dialogue.transports.base import Transport
from retinue.errors import RetinueError
from retinue.journal import dialogue_events as ev
from retinue.journal.events import RunStopped, Status

MAILBOX_SIZE = 100


Handler = Callable[["Dialogue", Message | None], Awaitable[None]]
"""Called for each arrival in turn, and with None after a timeout."""


class Participant(typing.Protocol):
    """The `Peer` that holds a dialogue, as the dialogue and its handler see it."""

    name: str
    transport: Transport
    clock: Callable[[], float]
    dialogues: dict[str, "Dialogue"]
    bindings: dict[tuple[str, str], RoleBinding]
    reputation: Reputation
    background: BackgroundTasks
    scrub: Callable[[str], str]
    on_timeout: Callable[["Dialogue"], None]
    on_end: Callable[["Dialogue"], None]

    def play(self, protocol: Source, role: str) -> RoleBinding: ...
    async def open(
        self,
        protocol: Source,
        performative: str,
        content: Any = None,
        *,
        to: str | Mapping[str, str],
        conversation_id: str | None = None,
    ) -> "Dialogue": ...
    async def open_many(
        self,
        protocol: Source,
        performative: str,
        content: Any = None,
        *,
        to: Iterable[str | Mapping[str, str]],
    ) -> "Group": ...
    async def find(self, capability: str) -> list[str]: ...
    async def broadcast(self, topic: str, content: Any) -> None: ...
    async def give_feedback(self, peer: str, good: bool) -> None: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...
    def new_id(self) -> str: ...
    def frame_of(self, message: Message) -> bytes: ...


class Dialogue:
    """One agent's side of a dialogue. `Peer.open` returns one, and a role's handler is given one."""

    def __init__(self, peer: Participant, conversation_id: str, progress: Progress, log: Log | None) -> None:
        self.peer = peer
        self.id = conversation_id
        self.group: Group | None = None
        """The dialogues that were opened together with this one."""
        self.goal: Any = None
        """What the opener wants of it, as JSON. It is journaled, and never sent."""
        self.error: str | None = None
        self.objections: list[str] = []
        """The reasons that the other side gave for not understanding our messages."""
        self.progress = progress
        self.log = log
        self.mailbox: list[Message | None] = []
        self.worker: asyncio.Task[None] | None = None
        self._outboxes: dict[str, Outbox] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._timer = Timer()
        self._closed = False

    @property
    def state(self) -> str:
        return self.progress.view.name

    @property
    def outcome(self) -> str | None:
        """None while it is open. Then a final state, or `past_deadline`, `turn_limit` or `error`."""
        return self.progress.outcome

    @property
    def moves(self) -> list[Label]:
        """What this side may send now."""
        return self.progress.moves

    @property
    def messages(self) -> list[Message]:
        """The moves so far, sent and received."""
        return self.progress.messages

    @property
    def cast(self) -> dict[str, str]:
        return self.progress.cast

    @property
    def partner(self) -> str:
        """The other agent; with more than two roles, the last that this side dealt with."""
        last = self.messages[-1]
        return last.sender_id if last.sender_id != self.peer.name else str(last.receiver_id)

    def __repr__(self) -> str:
        protocol = self.progress.binding.protocol.name
        return f"<{protocol} {self.id} of {self.peer.name} in {self.outcome or self.state}>"

    async def send(
        self, performative: str, content: Any = None, *, to: str | None = None, concept: str | None = None
    ) -> Message:
        """Make a move, or raise `IllegalMove` and change nothing. It does not wait for the other side."""
        if self._closed and not self.outcome:
            raise IllegalMove(f"{self.peer.name} has stopped, so it can send nothing.")
        label, content = self.progress.choose(performative, content, to, concept)
        message = self._compose(label, content)
        frame = self.peer.frame_of(message)
        self.progress.note_sent(message, self.progress.view.sends[label])
        if self.log:
            self.log.add(ev.DialogueSent(message=message.to_dict(), state=self.state))
        self._after_step()
        receiver, transport = self.cast[label.receiver], self.peer.transport
        at_once = transport.immediate and not self.log and receiver not in self._outboxes
        if not (at_once and await transport.send(self.peer.name, receiver, frame)):
            self.post(receiver, frame)
            await self.commit()
        self._close_if_done()
        return message

    async def receive(self) -> Message | None:
        """The next arrival, in a role without a handler. None after a timeout, or once it has ended."""
        if self.progress.binding.handler:
            raise IllegalMove("This role's handler gets the arrivals, so there are none to receive.")
        await self.until(lambda: bool(self.mailbox))
        return self.mailbox.pop(0) if self.mailbox else None

    async def ended(self) -> str:
        """Wait for the outcome."""
        await self.until(lambda: False)
        assert self.outcome
        return self.outcome

    async def ask(self, question: Any) -> Message | None:
        """Put a question to the partner in a side dialogue. This dialogue's clock keeps running."""
        side_id = self.side_id(self.peer.new_id())
        side = await self.peer.open("query", "query", question, to=self.partner, conversation_id=side_id)
        await side.ended()
        return side.messages[-1] if len(side.messages) > 1 else None

    def side_id(self, name: str) -> str:
        """The id of a side dialogue. What stands before its last `~` is this dialogue's."""
        return f"{self.id[:200]}~{name}"

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds or the dialogue has ended."""
        while not (self.progress.outcome or condition()):
            if self._closed:
                raise RetinueError(f"{self.peer.name} has stopped with the dialogue {self.id} still open.")
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter

    def _compose(self, label: Label, content: Any) -> Message:
        progress, protocol = self.progress, self.progress.binding.protocol
        receiver = progress.cast[label.receiver]
        sequence, reply_to = progress.sent.get(receiver, 0) + 1, progress.last_from.get(receiver)
        return Message(
            message_id=self.peer.new_id(),
            sender_id=self.peer.name,
            receiver_id=receiver,
            performative=label.performative,
            conversation_id=self.id,
            reply_to=reply_to,
            content=content,
            sent_at=self.peer.clock(),
            sequence=sequence,
            protocol=protocol.name,
            cast=progress.cast if sequence == 1 and reply_to is None else None,
            ontology=protocol.ontology.id if protocol.ontology and label.content else None,
            concept=label.content,
        )

    # What follows is for the peer that holds the dialogue.

    def take(self, message: Message, label: Label, content: Any) -> None:
        """Apply an arrival, as `Progress.understand` has read it."""
        message.content = content
        if label.content and (ontology := self.progress.binding.protocol.ontology):
            message.ontology, message.concept = ontology.id, label.content
        self.progress.note_received(message, self.progress.view.receives[label])
        if self.log:
            self.log.add(ev.DialogueReceived(message=message.to_dict(), state=self.state))
        if (
            message.sender_id in self._outboxes
            and message.reply_to == self.progress.last_to[message.sender_id]
        ):
            self._outboxes.pop(message.sender_id).abandon()  # An answer is as good as an acknowledgement.
        self.mailbox.append(message)
        self._after_step()
        self.dispatch()

    def dispatch(self) -> None:
        """Start the handler on the mailbox. In a task of its own, it holds up no other dialogue."""
        if self.worker is None and self.mailbox and self.progress.binding.handler and not self._closed:
            self.worker = self.peer.spawn(self._work())
        self._close_if_done()

    async def _work(self) -> None:
        handler = self.progress.binding.handler
        assert handler
        try:
            while self.mailbox:
                if self.log:
                    await self.log.commit()
                try:
                    await handler(self, self.mailbox.pop(0))
                except OutOfTurn:
                    if not self.mailbox:  # Otherwise the dialogue moved on while the handler was thinking.
                        raise
                if self.log:
                    self.log.add(ev.DialogueHandled())
            if self.log and (not self.outcome or self._outboxes):
                await self.log.commit()
        except Exception as error:
            self.fail(error)
        self.worker = None
        self.dispatch()

    def post(self, receiver: str, frame: bytes) -> None:
        if receiver in self._outboxes:
            self._outboxes[receiver].frames.append(frame)
        else:
            self._outboxes[receiver] = Outbox(self.peer.transport, self.peer.name, receiver, frame, self.log)
            self.peer.spawn(self._outboxes[receiver].drain(partial(self._drained, receiver)))

    def _drained(self, receiver: str) -> None:
        del self._outboxes[receiver]
        self._close_if_done()

    @property
    def is_awaited(self) -> bool:
        return any(not waiter.done() for waiter in self._waiters)

    @property
    def is_sending(self) -> bool:
        return bool(self._outboxes)

    async def commit(self) -> None:
        try:
            if self.log:
                await self.log.commit()
        except RetinueError as error:
            self.fail(error)
            raise

    def fail(self, error: Exception) -> None:
        if self.error is None:
            reason = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
            self.error = self.peer.scrub(reason)
            self.peer.background.on_error(self, error)
        self.mailbox.clear()
        if not (self.outcome or self._closed):
            self.progress.outcome = ERROR
            self._after_step(our_fault=True)
        self._close_if_done()

    def _after_step(self, *, our_fault: bool = False) -> None:
        if self.progress.outcome:
            self._conclude(self.progress.outcome, our_fault)
        self.start_clock()
        if self._waiters:
            self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def _conclude(self, outcome: str, our_fault: bool) -> None:
        binding = self.progress.binding
        if self.log:
            self.log.add(ev.DialogueEnded(outcome=outcome, error=self.error))
        if outcome in binding.good_outcomes or (outcome in binding.bad_outcomes and not our_fault):
            self.peer.reputation.record(self.partner, good=outcome in binding.good_outcomes)
        self.peer.on_end(self)

    def start_clock(self, elapsed: float = 0) -> None:
        """Once the dialogue has ended, the clock bounds how long its handler may go on."""
        progress = self.progress
        alarms = () if progress.outcome else progress.view.alarms
        self._timer.restart(
            (alarms[-1].seconds if alarms else progress.binding.deadline) - elapsed, self._on_timer
        )

    def _on_timer(self) -> None:
        if not self.outcome:
            self._time_out()
        elif self.worker:
            self.worker.cancel()
            self.worker = None
            self.fail(RetinueError("The handler was still running long after the dialogue had ended."))

    def _time_out(self) -> None:
        self.peer.on_timeout(self)
        our_turn = self.progress.view.must_speak
        if alarms := self.progress.view.alarms:
            self.progress.enter(alarms[-1].view)
        else:
            self.progress.outcome = PAST_DEADLINE
        if self.log:
            self.log.add(ev.DialogueTimedOut(state=self.state))
        while self.outcome and self._outboxes:
            self._outboxes.popitem()[1].abandon()
        self.mailbox.append(None)
        self._after_step(our_fault=our_turn)
        self.dispatch()
        if self.log and not self.worker and not self._closed:
            self.peer.spawn(self._commit_quietly())

    def _close_if_done(self) -> None:
        if self.progress.outcome and not (self.worker or self._outboxes or self._closed):
            self.close()

    def suspend(self) -> None:
        """Stop this side and its clock, until `DialogueJournal.reopen_suspended` takes it up again."""
        if self.worker:
            self.worker.cancel()
        for outbox in self._outboxes.values():
            outbox.abandon()
        self.close("paused")

    def close(self, unless_done: Status = "interrupted") -> None:
        """Let go of the dialogue. Unless all is done, the journal has it resumed at the next start."""
        done = self.outcome and not (self.worker or self._outboxes)
        self._closed = True
        self.peer.dialogues.pop(self.id, None)
        self._timer.cancel()
        self._wake()
        if self.log:
            stopped = RunStopped(status=unless_done, agent=self.peer.name, steps=len(self.messages))
            if done:
                stopped.status = "failed" if self.error or self.outcome in RUNTIME_OUTCOMES else "completed"
                stopped.output, stopped.error = self.outcome, self.error
            self.log.add(stopped)
            self.peer.background.spawn(self._commit_quietly(), must_finish=True)

    async def _commit_quietly(self) -> None:
        with suppress(RetinueError):  # `commit` has reported it.
            await self.commit()


class Group:
    """One call to many agents. Each answers in a dialogue of its own."""

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self._dialogues: list[Dialogue] = []

    def add(self, dialogue: Dialogue) -> None:
        dialogue.group = self
        self._dialogues.append(dialogue)

    def __iter__(self) -> Iterator[Dialogue]:
        return iter(self._dialogues)

    async def replies(self, within: float | None = None) -> list[Dialogue]:
        """The dialogues that await our move, once all have answered or ended, or after `within` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                for dialogue in self._dialogues:
                    await self._answer_in(dialogue)
        return [dialogue for dialogue in self._dialogues if self._awaits_us(dialogue)]

    async def _answer_in(self, dialogue: Dialogue) -> None:
        await dialogue.until(lambda: self._awaits_us(dialogue))

    @staticmethod
    def _awaits_us(dialogue: Dialogue) -> bool:
        return bool(dialogue.moves) and any(
            last.sender_id != dialogue.peer.name for last in dialogue.messages[-1:]
        )
