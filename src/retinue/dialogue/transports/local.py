"""Agents in one process."""

from collections.abc import Sequence
from typing import NamedTuple

from retinue.dialogue.transports.base import Receipt, Receiver
from retinue.errors import InputError


class Member(NamedTuple):
    card: bytes
    topics: Sequence[str]
    receive: Receiver


class InProcess:
    leaves_process = False
    immediate = True

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}

    async def join(self, name: str, card: bytes, topics: Sequence[str], receive: Receiver) -> None:
        if name in self.members:
            raise InputError(f"An agent named '{name}' is already here. Give each its own name.")
        self.members[name] = Member(card, topics, receive)

    async def leave(self, name: str) -> None:
        self.members.pop(name, None)

    async def send(self, sender: str, receiver: str, frame: bytes) -> Receipt:
        member = self.members.get(receiver)
        return member is not None and await member.receive(frame)

    async def publish(self, sender: str, topic: str, frame: bytes) -> None:
        for member in list(self.members.values()):
            if topic in member.topics:
                await member.receive(frame)

    async def cards(self) -> list[bytes]:
        return [member.card for member in self.members.values()]
