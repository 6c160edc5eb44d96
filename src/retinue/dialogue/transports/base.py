"""What a transport must do. Order, redelivery and de-duplication are built on it, once for all."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Refused:
    """The answer to a frame that can never be accepted. It is truthy: there is no use in trying again."""

    error: str


Receipt = bool | Refused
"""True acknowledges a frame; False means that the agent cannot take it yet."""

Receiver = Callable[[bytes], Awaitable[Receipt]]

ACK_SECONDS = 5.0


class Transport(Protocol):
    """One object serves any number of agents in a process."""

    leaves_process: bool
    """Whether its agents must sign their messages and check those of others."""
    immediate: bool
    """Whether `send` just calls the receiver, so that a sender may as well wait for it."""

    async def join(self, name: str, card: bytes, topics: Sequence[str], receive: Receiver) -> None:
        """Start to take an agent's frames and the topics' broadcasts, and show its card to others."""

    async def leave(self, name: str) -> None:
        """After the last agent has left, the transport holds no connection."""

    async def send(self, sender: str, receiver: str, frame: bytes) -> Receipt:
        """One attempt, of bounded length. True once the receiver, or a broker for it, has the frame."""

    async def publish(self, sender: str, topic: str, frame: bytes) -> None:
        """Offer a frame once to all who listen to the topic now."""

    async def cards(self) -> list[bytes]:
        """The cards of all agents that can be reached."""
