"""How a worker lets others watch a run: a nudge when the journal has grown, and text as it is written."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from retinue.journal.events import Event, ModelAsked, ModelReplied, RunResumed, TextStreamed
from retinue.queue.jetstream import WorkQueue

STORED, STOPPED, TEXT, ALL = "stored", "stopped", "text", "*"
POLL_SECONDS = 3
"""A notification can be lost, so a watcher looks at the journal this often in any case."""


@dataclass(slots=True)
class _Reply:
    """A reply being written: its request's `seq`, and how many of its pieces have gone by."""

    asked: int
    pieces: int = 0


@dataclass
class Reporter:
    """A run's listener, on the worker."""

    queue: WorkQueue
    run_id: str
    _replies: dict[str, _Reply] = field(default_factory=dict)
    _unsent: list[tuple[str, bytes]] = field(default_factory=list)
    _sending: asyncio.Task[None] | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, ModelAsked):
            self._replies[event.turn] = _Reply(event.seq)
        if isinstance(event, TextStreamed):
            if reply := self._replies.get(event.turn):
                self._send(TEXT, json.dumps([reply.asked, reply.pieces, vars(event)]).encode())
                reply.pieces += 1
        elif (STORED, b"") not in self._unsent:
            self._send(STORED)

    async def sign_off(self) -> None:
        await self._send(STOPPED)

    def _send(self, topic: str, data: bytes = b"") -> asyncio.Task[None]:
        self._unsent.append((topic, data))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return self._sending

    async def _send_all(self) -> None:
        while self._unsent:
            await self.queue.announce(self.run_id, *self._unsent.pop(0))


class Watcher:
    """The other end. It gives out a reply's pieces only from the first, and only up to a gap."""

    def __init__(self) -> None:
        self._heard = asyncio.Event()
        self._journal_has_grown = False
        self._replies: dict[str, _Reply] = {}
        self._pieces: dict[tuple[int, int], TextStreamed] = {}

    async def hear(self, data: bytes) -> None:
        if data:
            asked, number, piece = json.loads(data)
            self._pieces[asked, number] = TextStreamed(**piece)
        else:
            self._journal_has_grown = True
        self._heard.set()

    async def wait(self) -> bool:
        """Whether to look at the journal; if not, there is only more text."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._heard.wait()
        should_look = self._journal_has_grown or not self._heard.is_set()
        self._journal_has_grown = False
        self._heard.clear()
        return should_look

    def among_text(self, events: list[Event]) -> Iterator[Event]:
        """These stored events, with the pieces that have been heard each in its place."""
        yield from self._text()
        for event in events:
            match event:
                case ModelAsked():
                    self._replies[event.turn] = _Reply(event.seq)
                case ModelReplied():
                    self._replies.pop(event.turn, None)
                case RunResumed():
                    self._replies.clear()
            yield event
            yield from self._text()

    def _text(self) -> Iterator[TextStreamed]:
        for reply in self._replies.values():
            while piece := self._pieces.pop((reply.asked, reply.pieces), None):
                reply.pieces += 1
                yield piece
