"""Agents that meet at a NATS server, whose JetStream keeps their messages while they are away."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from retinue.dialogue.transports.base import ACK_SECONDS, Receiver
from retinue.dialogue.validation import MAX_AGE
from retinue.errors import InputError, RetinueError, needs_extra

with needs_extra("cluster", "The NATS transport"):
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription
    from nats.errors import Error as NatsError
    from nats.js import api

INBOXES = "RETINUE_INBOXES"
CARDS = "RETINUE_CARDS"
MAX_WAITING = 10_000
"""Messages that the server keeps for one agent. Past this it refuses them, and their senders try again."""
MAX_UNACKNOWLEDGED = 256
RETRY_SECONDS = 0.2

logger = logging.getLogger("retinue.dialogue")


def token(name: str) -> str:
    """A name as one token of a subject: other than letters, digits, - and _, each byte becomes =XX."""
    return re.sub(rb"[^A-Za-z0-9_-]", lambda byte: b"=%02X" % ord(byte[0]), name.encode()).decode()


@dataclass
class _Member:
    receive: Receiver
    subscriptions: list[Subscription] = field(default_factory=list)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    async def take_broadcast(self, message: Msg) -> None:
        await self.receive(message.data)

    async def take(self, message: Msg) -> None:
        task = asyncio.create_task(self._acknowledge(message))  # So that their journal writes share a commit.
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _acknowledge(self, message: Msg) -> None:
        with suppress(NatsError):  # Without an answer the server delivers it again.
            await (message.ack() if await self.receive(message.data) else message.nak(delay=RETRY_SECONDS))


class Nats:
    leaves_process = True
    immediate = False

    def __init__(self, url: str) -> None:
        self._url = url
        self._client: Client | None = None
        self._members: dict[str, _Member] = {}

    @property
    def _place(self) -> str:
        return urlsplit(self._url if "//" in self._url else f"//{self._url}").netloc.rpartition("@")[2]

    async def join(self, name: str, card: bytes, topics: Sequence[str], receive: Receiver) -> None:
        if name in self._members:
            raise InputError(f"An agent named '{name}' is already here. Give each its own name.")
        member = self._members[name] = _Member(receive)
        try:
            self._client = self._client or await self._connect()
            await self._subscribe(self._client, name, topics, member)
            await self._client.jetstream().publish(f"retinue.card.{token(name)}", card)
        except (NatsError, OSError, ValueError) as error:
            await self._let_go(name)
            raise RetinueError(
                f"{name} cannot join NATS at {self._place}: {str(error) or 'no answer'}. Check that "
                "`nats-server -js` runs there, and that no other process has an agent of this name."
            ) from None

    async def _connect(self) -> Client:
        client = Client()
        try:
            async with asyncio.timeout(ACK_SECONDS):  # It would otherwise try for ever, as it does later.
                await client.connect(
                    self._url, max_reconnect_attempts=-1, reconnect_time_wait=1, error_cb=_log
                )
        except BaseException:
            with suppress(Exception):
                await client.close()
            raise
        self._client = client
        await client.jetstream().add_stream(
            name=INBOXES,
            subjects=["retinue.inbox.*"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            max_age=MAX_AGE,
            max_msgs_per_subject=MAX_WAITING,
            discard=api.DiscardPolicy.NEW,
            discard_new_per_subject=True,
        )
        await client.jetstream().add_stream(name=CARDS, subjects=["retinue.card.*"], max_msgs_per_subject=1)
        return client

    @staticmethod
    async def _subscribe(client: Client, name: str, topics: Sequence[str], member: _Member) -> None:
        for topic in topics:
            subject = f"retinue.topic.{token(topic)}"
            member.subscriptions.append(await client.subscribe(subject, cb=member.take_broadcast))
        inbox = await client.jetstream().subscribe(
            f"retinue.inbox.{token(name)}",
            durable=token(name),
            stream=INBOXES,
            cb=member.take,
            manual_ack=True,
            config=api.ConsumerConfig(ack_wait=ACK_SECONDS, max_ack_pending=MAX_UNACKNOWLEDGED),
        )
        member.subscriptions.append(inbox)

    async def leave(self, name: str) -> None:
        if self._client and self._client.is_connected:
            with suppress(NatsError):
                await self._client.jetstream().purge_stream(CARDS, subject=f"retinue.card.{token(name)}")
        await self._let_go(name)

    async def _let_go(self, name: str) -> None:
        member = self._members.pop(name)
        for subscription in member.subscriptions:
            with suppress(NatsError):
                await subscription.unsubscribe()
        await asyncio.gather(*member.tasks)
        if self._client and not self._members:
            client, self._client = self._client, None
            with suppress(NatsError, OSError):
                await client.close()

    async def send(self, sender: str, receiver: str, frame: bytes) -> bool:
        if self._client and self._client.is_connected:
            with suppress(NatsError):
                await self._client.jetstream().publish(f"retinue.inbox.{token(receiver)}", frame, ACK_SECONDS)
                return True
        return False

    async def publish(self, sender: str, topic: str, frame: bytes) -> None:
        if self._client:
            with suppress(NatsError):
                await self._client.publish(f"retinue.topic.{token(topic)}", frame)

    async def cards(self) -> list[bytes]:
        if self._client is None:
            return []
        streams = self._client.jetstream()
        try:
            subjects = (await streams.stream_info(CARDS, subjects_filter=">")).state.subjects or {}
        except NatsError as error:
            raise RetinueError(
                f"NATS at {self._place} did not list the agents: {error}. Try again."
            ) from None
        found = await asyncio.gather(
            *(streams.get_last_msg(CARDS, each) for each in subjects), return_exceptions=True
        )
        return [card.data for card in found if not isinstance(card, BaseException) and card.data]


async def _log(error: Exception) -> None:
    logger.info("NATS: %s", error)
