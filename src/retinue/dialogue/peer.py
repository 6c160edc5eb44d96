"""An agent as other agents meet it: a name, a key, the roles that it plays and its open dialogues."""

import asyncio
import inspect
import secrets
import time
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Self

from retinue.config.schema.dialogue import DEFAULT_DEADLINE, DEFAULT_MAX_TURNS, Trust
from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.broadcasts import CARD_TOPIC, Directory, Listener, Topics
from retinue.dialogue.dialogue import Dialogue, Group, Handler
from retinue.dialogue.inbox import MAX_OPEN_DIALOGUES, Inbox
from retinue.dialogue.keys import Keys
from retinue.dialogue.log import Storage
from retinue.dialogue.message import IllegalMove, Message, check_name
from retinue.dialogue.persistence import DialogueJournal
from retinue.dialogue.progress import Progress
from retinue.dialogue.protocol import Protocol, Source
from retinue.dialogue.reputation import Reputation
from retinue.dialogue.tasks import BackgroundTasks
from retinue.dialogue.transports.base import Transport
from retinue.dialogue.validation import FrameValidator
from retinue.errors import InputError

FEEDBACK_TOPIC = "retinue.feedback"
CLOSING_SECONDS = 5.0
"""How long a closing agent waits for its last messages to be acknowledged."""
LINGER_SECONDS = 0.1
"""How long it waits, if it has open dialogues, for a move that another agent has already made."""


class Peer:
    """An agent that takes part in dialogues. Declare its roles with `play`, then use it with `async with`."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        *,
        keys: Keys | None = None,
        store: Storage | None = None,
        capabilities: Iterable[str] = (),
        trust: Trust | None = None,
        team: str = "",
        clock: Callable[[], float] = time.time,
        id_prefix: str | None = None,
    ) -> None:
        if (keys or transport.leaves_process) and not (keys and keys.can_sign(name)):
            raise InputError(
                f"{name} has no key to sign with. Make one: retinue protocol keygen FOLDER {name}"
            )
        self.name = check_name(name)
        self.transport = transport
        self.capabilities = list(capabilities)
        self.clock = clock
        self.dialogues: dict[str, Dialogue] = {}
        """Those that are open, or still finishing, by conversation id."""
        self.bindings: dict[tuple[str, str], RoleBinding] = {}
        self.reputation = Reputation(name, trust, store=store, team=team, clock=clock)
        self.journal = DialogueJournal(self, store, team) if store else None
        self.background = BackgroundTasks(name)
        self.topics = Topics(self.background)
        self.scrub: Callable[[str], str] = str
        """Takes secrets out of an error before it is journaled."""
        self.on_timeout: Callable[[Dialogue], None] = lambda dialogue: None
        self.on_end: Callable[[Dialogue], None] = lambda dialogue: None
        self._id_prefix, self._ids = id_prefix or secrets.token_hex(6), count(1)
        self._keys = keys
        self._validator = FrameValidator(name, keys)
        self._protocols: dict[Source, Protocol] = {}
        self._directory = Directory(transport, self._validator)
        self._started = False
        if self.reputation.trust.share:
            self.listen(FEEDBACK_TOPIC, self._hear_feedback)
            self.reputation.on_bad_evidence = lambda peer: self.spawn(self.give_feedback(peer, good=False))

    def play(
        self,
        protocol: Source,
        role: str,
        handler: Handler | None = None,
        *,
        deadline: float = DEFAULT_DEADLINE,
        max_turns: int = DEFAULT_MAX_TURNS,
        good_outcomes: Collection[str] = (),
        bad_outcomes: Collection[str] = (),
    ) -> RoleBinding:
        """Take on a role. Only with a handler does the agent answer dialogues that others open."""
        if handler and not (
            inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)
        ):
            raise InputError(f"The handler for {role} must be `async def handler(dialogue, message)`.")
        loaded = self._load(protocol)
        binding = RoleBinding(
            loaded, loaded.role(role), handler, deadline, max_turns, good_outcomes, bad_outcomes
        )
        self.bindings[loaded.name, role] = binding
        return binding

    def listen(self, topic: str, listener: Listener) -> None:
        if self._started:
            raise InputError(f"{self.name} has started. Call `listen` before `async with`.")
        self.topics.listeners[check_name(topic)] = listener

    async def __aenter__(self) -> Self:
        await self.reputation.load()
        self._started = True
        inbox = Inbox(self, self._validator, self.topics, self.journal, self._add_dialogue)
        answered = [
            f"{protocol}.{role}" for (protocol, role), binding in self.bindings.items() if binding.handler
        ]
        card = self._broadcast(CARD_TOPIC, {"capabilities": [*self.capabilities, *answered]})
        try:
            reopened = await self.journal.reopen(MAX_OPEN_DIALOGUES) if self.journal else []
            await self.transport.join(self.name, card, list(self.topics.listeners), inbox.receive)
        except BaseException:
            self.halt()
            await self.background.finished()
            raise
        for each in reopened:
            each.resume()
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                if any(not each.outcome for each in self.dialogues.values()):
                    await asyncio.sleep(LINGER_SECONDS)
                while any(each.outcome or each.is_sending for each in self.dialogues.values()):
                    await asyncio.sleep(0.01)
        await self.transport.leave(self.name)
        self.halt()
        await self.background.finished()
        await self.reputation.saved()
        if self.journal:
            await self.journal.aclose()

    def halt(self) -> None:
        """Stop at once. Open dialogues stay in the journal for the next start."""
        self._started = False
        for dialogue in list(self.dialogues.values()):
            dialogue.close()
        self.background.cancel()

    async def open(
        self,
        protocol: Source,
        performative: str,
        content: Any = None,
        *,
        to: str | Mapping[str, str],
        conversation_id: str | None = None,
        goal: Any = None,
    ) -> Dialogue:
        """Start a dialogue with its first move. With more than two roles, `to` maps the others to agents."""
        binding = self._opening_binding(protocol, performative, to)
        conversation_id = check_name(conversation_id) if conversation_id else self.new_id()
        cast = binding.cast(self.name, to)
        self._check_room([conversation_id])
        dialogue = self._add_dialogue(conversation_id, Progress(binding, cast), goal=goal)
        await self._make_first_move([dialogue], performative, content)
        return dialogue

    async def open_many(
        self,
        protocol: Source,
        performative: str,
        content: Any = None,
        *,
        to: Iterable[str | Mapping[str, str]],
        conversation_id: str | None = None,
        goal: Any = None,
    ) -> Group:
        """Make the same first move to each agent that is to play the protocol's `many` role."""
        if not self._load(protocol).table.many:
            raise IllegalMove(
                f"{self._load(protocol).name} has no role for several agents. Mark one with `many`."
            )
        group, sides = Group(check_name(conversation_id or self.new_id())), {}
        for number, each in enumerate([to] if isinstance(to, str) else to, 1):
            binding = self._opening_binding(protocol, performative, each)
            sides[f"{group.id}.{number}"] = Progress(binding, binding.cast(self.name, each))
        self._check_room(sides)
        for side_id, progress in sides.items():  # The group is whole before anyone can answer.
            group.add(self._add_dialogue(side_id, progress, group.id, goal))
        await self._make_first_move(list(group), performative, content)
        return group

    async def find(self, capability: str) -> list[str]:
        """The other agents that offer a capability: the most trusted first, and none that is blacklisted.

        Each role that an agent has a handler for is a capability too, named PROTOCOL.ROLE.
        """
        offering = await self._directory.offering(capability)
        return self.reputation.rank(sorted(offering - {self.name}))

    async def broadcast(self, topic: str, content: Any) -> None:
        await self.transport.publish(self.name, topic, self._broadcast(check_name(topic), content))

    async def give_feedback(self, peer: str, good: bool) -> None:
        """Tell the agents that share trust how dealing with a peer turned out."""
        await self.broadcast(FEEDBACK_TOPIC, {"peer": peer, "good": good})

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background for as long as the agent lives."""
        return self.background.spawn(work)

    # What follows is for the agent's dialogues and inbox.

    def new_id(self) -> str:
        return f"{self._id_prefix}-{next(self._ids)}"

    def frame_of(self, message: Message) -> bytes:
        return self._keys.sign(self.name, message.encode()) if self._keys else message.encode()

    def _add_dialogue(
        self, conversation_id: str, progress: Progress, group: str | None = None, goal: Any = None
    ) -> Dialogue:
        log = self.journal.begin(conversation_id, progress, group, goal) if self.journal else None
        dialogue = self.dialogues[conversation_id] = Dialogue(self, conversation_id, progress, log)
        dialogue.goal = goal
        return dialogue

    def _load(self, source: Source) -> Protocol:
        if source not in self._protocols:
            self._protocols[source] = Protocol.load(source)
        return self._protocols[source]

    def _opening_binding(self, source: Source, performative: str, to: str | Mapping[str, str]) -> RoleBinding:
        protocol = self._load(source)
        able = [
            role for role in protocol.openers.get(performative, ()) if isinstance(to, str) or role not in to
        ]
        for role in able:
            if binding := self.bindings.get((protocol.name, role)):
                if binding.protocol is not protocol and not binding.protocol.is_same_as(protocol):
                    raise IllegalMove(
                        f"{self.name} plays {role} in {protocol.name} by {binding.protocol.source}, and "
                        f"{protocol.source} differs. Give it another `name`."
                    )
                return binding
        if not able:
            first_moves = "; ".join(str(label) for label, _ in protocol.table.moves[protocol.table.start])
            raise IllegalMove(
                f"{self.name} cannot open {protocol.name} with {performative}. First, {first_moves}."
            )
        return self.play(protocol, able[0])

    def _check_room(self, conversation_ids: Collection[str]) -> None:
        if not self._started:
            raise IllegalMove(f"{self.name} has not started. Use it with `async with`.")
        if not self.dialogues.keys().isdisjoint(conversation_ids):
            raise IllegalMove(f"{self.name} already has a dialogue with that id. Choose another.")
        if len(self.dialogues) + len(conversation_ids) > MAX_OPEN_DIALOGUES:
            raise IllegalMove(f"{self.name} can have {MAX_OPEN_DIALOGUES:,} dialogues open. Let some end.")

    async def _make_first_move(self, dialogues: list[Dialogue], performative: str, content: Any) -> None:
        try:
            for dialogue in dialogues:
                await dialogue.send(performative, content)
        except BaseException:
            for dialogue in dialogues:
                if not dialogue.messages:
                    self.dialogues.pop(dialogue.id, None)
            raise

    def _broadcast(self, topic: str, content: Any) -> bytes:
        message = Message(
            message_id=self.new_id(), sender_id=self.name, performative="inform", topic=topic, content=content
        )
        message.sent_at = self.clock()
        return self.frame_of(message)

    async def _hear_feedback(self, message: Message) -> None:
        match message.content:
            case {"peer": str(peer), "good": bool(good)} if not self._keys or self._keys.knows(peer):
                self.reputation.hear(message.sender_id, peer, good)
