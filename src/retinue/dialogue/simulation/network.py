"""A transport that delays, loses, repeats and reorders frames, and can be cut in two."""

import asyncio
from random import Random

from retinue.dialogue.simulation.plan import Faults
from retinue.dialogue.simulation.trace import Trace
from retinue.dialogue.transports.base import Receipt
from retinue.dialogue.transports.local import InProcess


class FaultyNetwork(InProcess):
    immediate = False

    def __init__(self, faults: Faults, random: Random, trace: Trace) -> None:
        super().__init__()
        self.cuts: list[frozenset[str]] = []
        """Each is one side of a partition."""
        self._faults, self._random, self._trace = faults, random, trace
        self._ack_seconds = 2 * max(faults.min_delay, faults.max_delay) + 0.1
        self._deliveries: set[asyncio.Task[None]] = set()

    async def send(self, sender: str, receiver: str, frame: bytes) -> Receipt:
        loop = asyncio.get_running_loop()
        acknowledged: asyncio.Future[Receipt] = loop.create_future()
        self._launch(sender, receiver, frame, acknowledged)
        timer = loop.call_later(self._ack_seconds, _answer, acknowledged, False)
        try:
            return await acknowledged
        finally:
            timer.cancel()

    async def publish(self, sender: str, topic: str, frame: bytes) -> None:
        for name, member in self.members.items():
            if topic in member.topics:
                self._launch(sender, name, frame, None)

    def _launch(self, sender: str, receiver: str, frame: bytes, ack: asyncio.Future[Receipt] | None) -> None:
        for _ in range(2 if self._random.random() < self._faults.duplication else 1):
            if (delay := self._passage(sender, receiver)) is None:
                self._trace.add("lost", frame)
            else:
                asyncio.get_running_loop().call_later(delay, self._arrive, sender, receiver, frame, ack)

    def _passage(self, sender: str, receiver: str) -> float | None:
        """How long this frame takes, or None if it never arrives."""
        faults, random = self._faults, self._random
        if random.random() < faults.loss or any((sender in side) != (receiver in side) for side in self.cuts):
            return None
        held_back = random.uniform(1, 10) * self._ack_seconds if random.random() < faults.reordering else 0
        return random.uniform(faults.min_delay, faults.max_delay) + held_back

    def _arrive(self, sender: str, receiver: str, frame: bytes, ack: asyncio.Future[Receipt] | None) -> None:
        task = asyncio.create_task(self._deliver(sender, receiver, frame, ack))
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)

    async def _deliver(
        self, sender: str, receiver: str, frame: bytes, ack: asyncio.Future[Receipt] | None
    ) -> None:
        if receiver not in self.members:
            self._trace.add("nobody there for", frame)
            return
        self._trace.add("delivered", frame)
        accepted = await self.members[receiver].receive(frame)
        if ack and (delay := self._passage(receiver, sender)) is not None:
            asyncio.get_running_loop().call_later(delay, _answer, ack, accepted)


def _answer(acknowledged: asyncio.Future[Receipt], accepted: Receipt) -> None:
    if not acknowledged.done():
        acknowledged.set_result(accepted)
