"""Sends one dialogue's frames to one agent, in order, each until it is acknowledged."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from retinue.dialogue.log import Log
from retinue.dialogue.transports.base import Refused, Transport
from retinue.errors import RetinueError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0
GIVE_UP_AFTER = 300.0

logger = logging.getLogger("retinue.dialogue")


class Outbox:
    """It holds no more than the dialogue's turn limit."""

    def __init__(
        self, transport: Transport, sender: str, receiver: str, first: bytes, log: Log | None
    ) -> None:
        self._transport, self._sender, self._receiver, self._log = transport, sender, receiver, log
        self.frames = deque([first])
        self._abandoned = False

    def abandon(self) -> None:
        """Stop after the present attempt, and do not report back."""
        self._abandoned = True

    async def drain(self, then: Callable[[], None]) -> None:
        with suppress(RetinueError):  # The dialogue reports a journal that cannot be written.
            while self.frames and not self._abandoned:
                if self._log:
                    await self._log.commit()  # Nothing leaves that a restart would not remember.
                if not await self._deliver(self.frames.popleft()):
                    logger.warning("%s gave up on reaching %s.", self._sender, self._receiver)
                    break
        if not self._abandoned:
            then()

    async def _deliver(self, frame: bytes) -> bool:
        now = asyncio.get_running_loop().time
        give_up, pause = now() + GIVE_UP_AFTER, FIRST_PAUSE
        while not self._abandoned:
            receipt = await self._transport.send(self._sender, self._receiver, frame)
            if isinstance(receipt, Refused):
                logger.warning("%s refused a message of %s: %r", self._receiver, self._sender, receipt.error)
            if receipt:
                break
            if now() + pause > give_up:
                return False
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        return True
