"""One HTTP exchange with a model server."""

import asyncio
import json
from codecs import BOM_UTF8
from functools import partial
from typing import Any, Protocol

import aiohttp
from pydantic_core import from_json, to_json

from retinue import net
from retinue.errors import ModelError
from retinue.models.failures import BrokenReply, Transient
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.refusals import explanation, refusal, reported
from retinue.models.wire.sse import Event, EventStream

MAX_REPLY_BYTES = 64 * 2**20
CONNECT_SECONDS = 4
BUSY_CONNECT_SECONDS = 35
LINGER_SECONDS = 0.25


class Reader(Protocol):
    """Takes in a reply in the form of one API."""

    def whole(self, body: dict[str, Any]) -> None: ...

    def event(self, event: dict[str, Any]) -> None: ...

    def done(self) -> None:
        """The stream said `[DONE]`."""

    def close(self) -> None:
        """Nothing more is coming."""


async def exchange(endpoint: Endpoint, body: dict[str, Any], reader: Reader, url: str = "") -> None:
    """Send a request and hand its reply to the reader, in whichever form the server chose to send it."""
    seconds = endpoint.llm.timeout
    try:
        async with await _post(endpoint, url or endpoint.url, _encode(body)) as response:
            endpoint.has_answered = True
            endpoint.is_llama_cpp = response.headers.get("server") == "llama.cpp"
            if response.status >= 300:
                raise refusal(endpoint, response, _parsed(await _read(response)))
            await _read_reply(response, reader)
            reader.close()
    except aiohttp.ClientHttpProxyError as error:
        raise (Transient if error.status >= 500 else ModelError)(_unreachable(endpoint, error)) from None
    except aiohttp.ClientSSLError as error:
        raise ModelError(_unreachable(endpoint, error)) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise Transient(_unreachable(endpoint, error)) from None
    except TimeoutError:
        raise Transient(
            f"{endpoint.label} timed out after {seconds:g} s. If it is just slow, raise llm.timeout."
        ) from None
    except aiohttp.ClientError as error:
        raise BrokenReply(f"the connection broke ({type(error).__name__})") from None


async def _post(endpoint: Endpoint, url: str, data: bytes) -> aiohttp.ClientResponse:
    # A server that has answered before is there, and may only have more callers than it can let in.
    to_connect = BUSY_CONNECT_SECONDS if endpoint.has_answered else CONNECT_SECONDS
    send = partial(
        (await net.http()).post,
        url,
        data=data,
        headers=endpoint.headers,
        timeout=aiohttp.ClientTimeout(total=endpoint.llm.timeout, sock_connect=to_connect),
        allow_redirects=False,
    )
    try:
        return await send()
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
        return await send()  # The server had closed a pooled connection, as llama.cpp does after a stream.


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return to_json(body)
    except ValueError:  # Half of a surrogate pair, as in a file name that is not UTF-8.
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


async def _read(response: aiohttp.ClientResponse, start: bytes = b"") -> bytes:
    body = bytearray(start)
    while piece := await response.content.readany():
        body += piece
        _check_size(len(body))
    return bytes(body)


async def _read_reply(response: aiohttp.ClientResponse, reader: Reader) -> None:
    """The content type says which form it has, unless the first bytes plainly say the other."""
    start = (await response.content.readany()).removeprefix(BOM_UTF8)
    _check_size(len(start))
    labelled_stream = "event-stream" in response.headers.get("content-type", "")
    if start.startswith((b"data:", b"event:", b":")) or (labelled_stream and not start.startswith(b"{")):
        await _read_stream(response, start, reader)
    else:
        reader.whole(_decode(await _read(response, start)))


async def _read_stream(response: aiohttp.ClientResponse, piece: bytes, reader: Reader) -> None:
    stream, size, done = EventStream(), 0, False
    while True:
        for event in stream.feed(piece):
            done |= _deliver(event, reader)
        if not (piece := await (_read_trailing(response) if done else response.content.readany())):
            break
        _check_size(size := size + len(piece))
    for event in stream.close():
        _deliver(event, reader)


async def _read_trailing(response: aiohttp.ClientResponse) -> bytes:
    """Reading on frees the connection for reuse and finds a late error, but the server may never close."""
    try:
        async with asyncio.timeout(LINGER_SECONDS):
            return await response.content.readany()
    except (TimeoutError, aiohttp.ClientError):
        return b""


def _deliver(event: Event, reader: Reader) -> bool:
    """Returns whether this event ends the stream."""
    name, data = event
    if name == b"error":
        raise reported(_parsed(data))
    if data == b"[DONE]":
        reader.done()
        return True
    if name not in (b"ping", b"keepalive"):
        reader.event(_decode(data))
    return False


def _decode(data: bytes) -> dict[str, Any]:
    value = _parsed(data)
    if isinstance(value, dict) and not value.get("error") and value.get("object") != "error":
        return value
    if isinstance(value, str):
        raise BrokenReply(f"it is not JSON, or is cut short: {explanation(value)!r}")
    raise reported(value)


def _parsed(data: bytes) -> Any:
    """The JSON value, or else the text."""
    try:
        return from_json(data)
    except ValueError:
        text = data.decode(errors="replace")
    try:  # The slower parser also takes half of a surrogate pair, and a raw line break in a string.
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ModelError(f"The model's reply is over {MAX_REPLY_BYTES >> 20} MiB. Set llm.max_tokens.")


def _unreachable(endpoint: Endpoint, error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        cause = "TLS failed. Check whether the address should start with http://, or set SSL_CERT_FILE."
    else:
        found = "no answer" if isinstance(error, TimeoutError) else "nothing accepts the connection"
        cause = f"{found}. Start the server, or correct llm.base_url."
    return f"Cannot reach the model server at {endpoint.address}: {net.proxy_fault(error) or cause}"
