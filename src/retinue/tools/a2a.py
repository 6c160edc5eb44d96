"""Asks an A2A agent, with the official client on top of Retinue's own HTTP."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from uuid import NAMESPACE_URL, uuid5

import httpx
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToJson, ParseError
from yarl import URL

from retinue.config.schema.serving import RemoteAgent
from retinue.errors import Refusal, ToolError
from retinue.tools.base import Context
from retinue.tools.http import Bearer, send
from retinue.tools.sources.base import TokenFor

CARD_SECONDS = 10
CARD_FRESH_SECONDS = 60
CANCEL_SECONDS = 2
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 2
MAX_DESCRIPTION_CHARACTERS = 1000

_UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


@dataclass(frozen=True, slots=True)
class RemoteReply:
    text: str
    context_id: str
    """The remote agent's name for the conversation, which a follow-up must carry."""
    open_task: str = ""
    """The task's id, if the text asks for more input."""


class A2AAgent:
    def __init__(self, name: str, settings: RemoteAgent, token_for: TokenFor) -> None:
        self._name = name
        self._settings = settings
        has_own_key = "authorization" in map(str.lower, settings.headers)
        self._token_for = token_for if settings.oauth_scopes and not has_own_key else None
        self._card = types.AgentCard()
        self._card_due = -math.inf
        self._last_try = -math.inf

    async def description(self, context: Context) -> str:
        """Needed for every prompt, so an agent that is away is not waited for each time."""
        if time.monotonic() > self._last_try + CARD_FRESH_SECONDS:
            try:
                with self._explained():
                    await self._refresh_card(self._http(context))
            finally:
                self._last_try = time.monotonic()
        return str(self._card.description)[:MAX_DESCRIPTION_CHARACTERS]

    async def ask(
        self, request: str, context: Context, task_id: str = "", context_id: str = ""
    ) -> RemoteReply:
        message = types.Message(
            message_id=str(uuid5(NAMESPACE_URL, context.idempotency_key)),
            task_id=task_id,
            context_id=context_id,
            role=types.Role.ROLE_USER,
            parts=[types.Part(text=request)],
        )
        with self._explained():
            client = await self._client(context)
            [response] = [
                each async for each in client.send_message(types.SendMessageRequest(message=message))
            ]
            if response.HasField("message"):
                return RemoteReply(_text_of(response.message.parts), response.message.context_id)
            return self._reply(await _settled(client, response.task))

    def _reply(self, task: types.Task) -> RemoteReply:
        note = _text_of(task.status.message.parts)
        if task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
            return RemoteReply(note, task.context_id, task.id)
        if task.status.state != TaskState.TASK_STATE_COMPLETED:
            state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
            raise ToolError(f"The task of {self._name} ended as {state}. {note}".strip())
        made = "\n\n".join(_text_of(artifact.parts) for artifact in task.artifacts)
        said = [_text_of(message.parts) for message in task.history if message.role == types.Role.ROLE_AGENT]
        return RemoteReply(made or note or "".join(said[-1:]), task.context_id)

    async def _client(self, context: Context) -> Client:
        http = self._http(context)
        await self._refresh_card(http)
        config = ClientConfig(
            streaming=False,
            polling=True,  # the task's id is then known at once, which cancelling needs
            httpx_client=http,
            supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
        )
        return ClientFactory(config).create(self._card)

    async def _refresh_card(self, http: httpx.AsyncClient) -> None:
        if time.monotonic() > self._card_due:
            url = self._settings.url
            resolver = A2ACardResolver(http, url, "") if url.endswith(".json") else A2ACardResolver(http, url)
            async with asyncio.timeout(CARD_SECONDS):
                self._card = await resolver.get_agent_card()
            self._card_due = time.monotonic() + CARD_FRESH_SECONDS

    def _http(self, context: Context) -> httpx.AsyncClient:
        url, scopes = self._settings.url, frozenset(self._settings.oauth_scopes)
        bearer = partial(self._token_for, context, url.rstrip("/"), scopes) if self._token_for else None
        return httpx.AsyncClient(transport=_Transport(URL(url), bearer), headers=self._settings.headers)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (A2AError, ParseError, ValueError, TypeError, AttributeError, TimeoutError) as error:
            # The SDK raises the built-in ones on JSON of the wrong shape.
            cause = str(error).partition("\n")[0][:MAX_DESCRIPTION_CHARACTERS] or "it did not answer in time"
            raise ToolError(f"The A2A agent {self._name} at {self._settings.url} failed: {cause}") from None


async def _settled(client: Client, task: types.Task) -> types.Task:
    pause = FIRST_PAUSE
    try:
        while task.status.state in _UNDER_WAY:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE)
            task = await client.get_task(types.GetTaskRequest(id=task.id))
    except asyncio.CancelledError:
        with suppress(A2AError, ToolError, Refusal, TimeoutError):
            async with asyncio.timeout(CANCEL_SECONDS):
                await client.cancel_task(types.CancelTaskRequest(id=task.id))
        raise
    return task


def _text_of(parts: Iterable[types.Part]) -> str:
    return "".join(map(_part_as_text, parts))


def _part_as_text(part: types.Part) -> str:
    match part.WhichOneof("content"):
        case "text":
            return str(part.text)
        case "data":
            return f"{MessageToJson(part.data, indent=None, ensure_ascii=False)}\n"
    return f"[A file: {part.url or part.filename or part.media_type}]\n"


class _Transport(httpx.AsyncBaseTransport):
    """Whatever host a card names, requests and their credentials go only to the one in the team file."""

    def __init__(self, url: URL, bearer: Bearer | None) -> None:
        self._origin = url.origin()
        self._bearer = bearer

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = URL(f"{self._origin}{request.url.raw_path.decode()}", encoded=True)
        headers = {
            name: text for name, text in request.headers.items() if name not in ("host", "accept-encoding")
        }
        body = await request.aread() or None
        answer = await send(request.method, url, bearer=self._bearer, headers=headers, data=body)
        return httpx.Response(answer.status, text=answer.text)
