"""Messages outside any dialogue, with no acknowledgement or redelivery: topics, and agents' cards."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from retinue.dialogue.message import Message
from retinue.dialogue.tasks import BackgroundTasks
from retinue.dialogue.transports.base import Transport
from retinue.dialogue.validation import Dropped, FrameValidator

CARD_TOPIC = "retinue.card"
BACKLOG = 1000
"""Broadcasts that wait for one slow listener. Past this the oldest are lost."""

Listener = Callable[[Message], Awaitable[None]]


class Topics:
    """Hands each broadcast to its topic's listener, in order."""

    def __init__(self, background: BackgroundTasks) -> None:
        self.listeners: dict[str, Listener] = {}
        self._background = background
        self._backlogs: dict[str, deque[Message]] = {}

    def deliver(self, message: Message) -> None:
        topic = message.topic or ""
        if topic not in self.listeners:
            return
        if topic not in self._backlogs:
            self._backlogs[topic] = deque(maxlen=BACKLOG)
            self._background.spawn(self._work(topic))
        self._backlogs[topic].append(message)

    async def _work(self, topic: str) -> None:
        backlog = self._backlogs[topic]
        try:
            while backlog:
                try:
                    await self.listeners[topic](backlog.popleft())
                except Exception as error:
                    self._background.on_error(f"The listener for the topic '{topic}'", error)
        finally:
            del self._backlogs[topic]


class Directory:
    """Who offers what, read from the cards that agents show on their transport."""

    def __init__(self, transport: Transport, validator: FrameValidator) -> None:
        self._transport = transport
        self._validator = validator
        self._read: dict[bytes, Message | None] = {}

    async def offering(self, capability: str) -> set[str]:
        """Only cards with a known signature count. Each is checked once, for as long as it is shown."""
        frames = await self._transport.cards()
        self._read = {frame: self._read.get(frame) or self._card(frame) for frame in frames}
        cards = filter(None, self._read.values())
        return {card.sender_id for card in cards if capability in card.content["capabilities"]}

    def _card(self, frame: bytes) -> Message | None:
        with suppress(Dropped):
            match card := self._validator.authentic(frame):
                case Message(content={"capabilities": list()}) if card.topic == CARD_TOPIC:
                    return card
        return None
