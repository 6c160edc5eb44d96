"""Agents in processes that connect straight to each other, with no server in between."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import aiohttp
from aiohttp import web

from retinue.dialogue.message import MAX_MESSAGE_BYTES
from retinue.dialogue.transports.base import ACK_SECONDS, Receipt, Receiver, Refused
from retinue.dialogue.transports.local import InProcess
from retinue.errors import InputError
from retinue.net import http

MAX_PACKET_BYTES = 8 * MAX_MESSAGE_BYTES
"""A frame travels as a JSON string, in which it can grow."""
MAX_REQUESTS_IN_FLIGHT = 256
MAX_ERROR_LENGTH = 1000

Packet = dict[str, Any]


class WebSocket:
    """Listens for its peers' requests, and opens a connection to each of them for its own."""

    leaves_process = True
    immediate = False

    def __init__(self, listen: int | str, peers: Iterable[str] = ()) -> None:
        host, _, port = str(listen).rpartition(":")
        self._host, self._port = host.strip("[]") or "127.0.0.1", int(port)
        self._links = [_Link(url) for url in peers]
        self._routes: dict[str, _Link] = {}
        self._here = InProcess()
        self._server: web.ServerRunner | None = None
        self._sockets: set[web.WebSocketResponse] = set()

    async def join(self, name: str, card: bytes, topics: Sequence[str], receive: Receiver) -> None:
        if self._server is None:
            await self._listen()
        await self._here.join(name, card, topics, receive)

    async def _listen(self) -> None:
        server = self._server = web.ServerRunner(web.Server(self._serve, access_log=None), shutdown_timeout=1)
        await server.setup()
        try:
            await web.TCPSite(server, self._host, self._port).start()
        except (OSError, OverflowError) as error:
            self._server = None
            await server.cleanup()
            raise InputError(
                f"Cannot listen on {self._host}:{self._port}: {error}. Choose another port."
            ) from None

    async def leave(self, name: str) -> None:
        await self._here.leave(name)
        if self._server and not self._here.members:
            server, self._server = self._server, None
            await asyncio.gather(*(link.close() for link in self._links))
            await asyncio.gather(*(socket.close() for socket in self._sockets))
            await server.cleanup()

    async def send(self, sender: str, receiver: str, frame: bytes) -> Receipt:
        if receiver in self._here.members:
            return await self._here.send(sender, receiver, frame)
        if receiver not in self._routes:
            await self._ask_for_cards(until=receiver)
        if (link := self._routes.get(receiver)) is None:
            return False
        answer = await link.request({"op": "send", "to": receiver, "frame": frame.decode()})
        if isinstance(error := answer.get("error"), str):
            return Refused(error[:MAX_ERROR_LENGTH])
        if answer.get("accepted") is not True:
            self._routes.pop(receiver, None)  # It may have moved.
        return answer.get("accepted") is True

    async def publish(self, sender: str, topic: str, frame: bytes) -> None:
        await self._here.publish(sender, topic, frame)
        packet = {"op": "publish", "topic": topic, "frame": frame.decode()}
        await asyncio.gather(*(link.request(packet) for link in self._links))

    async def cards(self) -> list[bytes]:
        return [*await self._here.cards(), *await self._ask_for_cards()]

    async def _ask_for_cards(self, until: str | None = None) -> list[bytes]:
        """Also learns who lives where. A slow peer does not hold up the search for `until`."""
        asking = [asyncio.create_task(self._cards_at(link)) for link in self._links]
        cards: list[bytes] = []
        try:
            for answer in asyncio.as_completed(asking):
                cards += await answer
                if until in self._routes:
                    break
        finally:
            for task in asking:
                task.cancel()
        return cards

    async def _cards_at(self, link: "_Link") -> list[bytes]:
        cards = (await link.request({"op": "cards"})).get("cards")
        if not isinstance(cards, dict):
            return []
        for name in cards:
            self._routes.setdefault(name, link)
        return [str(card).encode(errors="replace") for card in cards.values()]

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if "Origin" in request.headers:
            return web.Response(status=403, text="This port is for agents, not for web pages.")
        socket = web.WebSocketResponse(max_msg_size=MAX_PACKET_BYTES, compress=False, timeout=1)
        await socket.prepare(request)
        self._sockets.add(socket)
        room = asyncio.Semaphore(MAX_REQUESTS_IN_FLIGHT)
        try:
            async with asyncio.TaskGroup() as answering:
                async for message in socket:
                    await room.acquire()
                    answering.create_task(self._answer(socket, _packet(message), room))
        finally:
            self._sockets.discard(socket)
        return socket

    async def _answer(self, socket: web.WebSocketResponse, packet: Packet, room: asyncio.Semaphore) -> None:
        answer: Packet = {"id": packet.get("id")}
        match packet:
            case {"op": "send", "to": str(receiver), "frame": str(frame)}:
                receipt = await self._here.send("", receiver, frame.encode(errors="replace"))
                answer["accepted"] = receipt is True
                if isinstance(receipt, Refused):
                    answer["error"] = receipt.error
            case {"op": "publish", "topic": str(topic), "frame": str(frame)}:
                await self._here.publish("", topic, frame.encode(errors="replace"))
            case {"op": "cards"}:
                answer["cards"] = {name: member.card.decode() for name, member in self._here.members.items()}
            case {"op": "send"}:
                answer |= {"accepted": False, "error": "A send needs `to` and `frame`, both as text."}
            case _:
                answer["error"] = "Expected a JSON object whose `op` is send, publish or cards."
        with suppress(ConnectionError):
            await socket.send_json(answer)
        room.release()


class _Link:
    """Our connection to one peer. It is made again whenever a request finds it broken."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._ids = count(1)
        self._answers: dict[int, asyncio.Future[Packet]] = {}
        self._connecting: asyncio.Future[aiohttp.ClientWebSocketResponse | None] | None = None
        self._reader: asyncio.Task[None] | None = None

    async def request(self, packet: Packet) -> Packet:
        """The peer's answer, which is empty if there was none in time."""
        loop, number = asyncio.get_running_loop(), next(self._ids)
        if self._connecting is None or self._reader is None or self._reader.done():
            self._connecting = loop.create_future()
            self._reader = asyncio.create_task(self._read(self._connecting))
        self._answers[number] = loop.create_future()
        try:
            async with asyncio.timeout(ACK_SECONDS):
                if socket := await asyncio.shield(self._connecting):
                    await socket.send_json({"id": number, **packet})
                    return await self._answers[number]
        except (TimeoutError, OSError, aiohttp.ClientError):
            pass
        finally:
            del self._answers[number]
        return {}

    async def _read(self, connected: asyncio.Future[aiohttp.ClientWebSocketResponse | None]) -> None:
        try:
            async with asyncio.timeout(ACK_SECONDS):
                socket = await (await http()).ws_connect(
                    self._url,
                    heartbeat=2 * ACK_SECONDS,
                    max_msg_size=MAX_PACKET_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )
            async with socket:
                connected.set_result(socket)
                async for message in socket:
                    self._answered(_packet(message))
        except (TimeoutError, OSError, aiohttp.ClientError):
            pass  # The requests go unanswered, and their senders try again.
        finally:
            self._disconnected(connected)

    def _answered(self, packet: Packet) -> None:
        number = packet.get("id")
        if isinstance(number, int) and (answer := self._answers.get(number)) and not answer.done():
            answer.set_result(packet)

    def _disconnected(self, connected: asyncio.Future[aiohttp.ClientWebSocketResponse | None]) -> None:
        if not connected.done():
            connected.set_result(None)
        for number in self._answers:
            self._answered({"id": number})

    async def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.cancel()
            await asyncio.wait([reader])


def _packet(message: aiohttp.WSMessage) -> Packet:
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(packet := json.loads(message.data), dict):
            return packet
    return {}
