"""One session with an MCP server, held open by a task of its own."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import ToolListChangedNotification
from yarl import URL

from retinue.config.schema.discovery import MCPServer
from retinue.errors import Refusal, ToolError
from retinue.net import proxy_for
from retinue.tools.http import Bearer
from retinue.tools.sources.credentials import Credentials
from retinue.tools.sources.mcp.stdio import MAX_LINE_BYTES, ServerProcess

Result = TypeVar("Result")

# The SDK logs a traceback for faults that it also raises, and that are reported here in words.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """The SDK's client must be entered and left by one task, whereas calls come from many."""

    def __init__(
        self,
        name: str,
        settings: MCPServer,
        credentials: Credentials,
        *,
        on_change: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self.credentials = credentials
        self.on_end = on_end
        self.requests = 0
        """How many are under way."""
        self._name = name
        self._settings = settings
        self._auth = _AgentAuth(credentials.bearer)
        self._on_change = on_change
        self._process = ServerProcess(settings) if settings.command else None
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._closing = False
        self._holder = asyncio.create_task(self._hold())

    @property
    def usable(self) -> bool:
        return not (self._closing or self._holder.done() or (self._process and self._process.fate))

    async def ask(self, request: Callable[[Client], Awaitable[Result]], seconds: float) -> Result:
        """A request that runs out of time is cancelled at the server too."""
        self.requests += 1
        try:
            await self._wait_until_connected()
            return await self._ask(request, seconds)
        finally:
            self.requests -= 1

    async def _ask(self, request: Callable[[Client], Awaitable[Result]], seconds: float) -> Result:
        try:
            if self._client is None:
                raise self._failure or ConnectionError("the connection was closed")
            async with asyncio.timeout(seconds):
                return await request(self._client)
        except TimeoutError:
            raise self._error(f"did not answer in {seconds:g} seconds, so the request timed out") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                await self.aclose()
            raise self._explain(self._failure or error) from None

    async def aclose(self) -> None:
        if not self._closing:
            self._closing = True
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _wait_until_connected(self) -> None:
        seconds = self._settings.startup_timeout
        try:
            await asyncio.wait_for(self._settled.wait(), seconds)
        except TimeoutError:
            error = self._error(
                f"did not answer in {seconds:g} seconds. If it starts slowly, raise `startup_timeout`"
            )
            await self.aclose()
            raise error from None

    async def _hold(self) -> None:
        """Tries `initialize` first: the 2026 protocol's opening makes older servers hang or crash."""
        try:
            try:
                await self._stay_connected("legacy")
            except Exception as error:
                cause = _first(error)
                is_declined = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
                if not is_declined or self._settled.is_set() or self._auth.refused_with:
                    raise
                self._process = self._process and ServerProcess(self._settings)
                await self._stay_connected("auto")
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self._settled.set()

    async def _stay_connected(self, mode: str) -> None:
        async with Client(
            self._process.streams() if self._process else self._http_streams(),
            mode=mode,
            message_handler=self._hear,
            cache=None,
            validate_tool_results=False,
            middleware=[_complete_schemas],
        ) as client:
            self._client = client
            self._settled.set()
            await self._listen(client)
            await asyncio.Future()

    @asynccontextmanager
    async def _http_streams(self) -> AsyncIterator[Any]:
        url, headers = str(self._settings.url), self.credentials.headers
        if self._settings.type == "sse":
            async with sse_client(
                url,
                headers,
                auth=self._auth,
                httpx_client_factory=self._http_client,
                max_sse_event_size=MAX_LINE_BYTES,
            ) as streams:
                yield streams
            return
        async with (
            self._http_client(headers, auth=self._auth) as http,
            streamable_http_client(url, http_client=http, max_sse_event_size=MAX_LINE_BYTES) as streams,
        ):
            yield streams

    def _http_client(
        self, headers: dict[str, str] | None = None, timeout: Any = None, auth: Any = None
    ) -> httpx2.AsyncClient:
        proxy = proxy_for(URL(str(self._settings.url)))
        transport = httpx2.AsyncHTTPTransport(proxy=str(proxy) if proxy else None)
        return httpx2.AsyncClient(headers=headers, timeout=timeout, auth=auth, transport=transport)

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._on_change()

    async def _listen(self, client: Client) -> None:
        """Since the protocol's 2026 version, a server tells of changes only those who subscribe."""
        if _announces_changes(client):
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_change()

    def _explain(self, error: BaseException) -> ToolError | Refusal:
        error = _first(error)
        if isinstance(error, Refusal):
            return Refusal(f"The MCP server '{self._name}' was not called: {error}")
        if self._auth.refused_with:
            return Refusal(
                f"The MCP server '{self._name}' refused the request ({self._auth.refused_with}). "
                f"{self.credentials.remedy}"
            )
        if self._process and self._process.fate:
            return self._error(self._process.fate)
        if isinstance(error, httpx2.ProxyError):
            return self._error(f"was not reached: the proxy answered {error}. Check HTTPS_PROXY and NO_PROXY")
        if isinstance(error, httpx2.HTTPStatusError):  # Its text quotes the URL, which may hold a key.
            return self._error(f"answered {error.response.status_code}")
        cause = self.credentials.redact(str(error))[:1000] or type(error).__name__
        return ToolError(f"The MCP server '{self._name}' failed: {cause}")

    def _error(self, what: str) -> ToolError:
        last_words = self._process.last_words if self._process else ""
        return ToolError(f"The MCP server '{self._name}' {what}.{last_words}")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _complete_schemas(
    message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Some servers give a tool without arguments no schema, and the SDK would refuse their whole list."""
    result = await call_next(message)
    if message.method == "tools/list":
        for tool in result.get("tools", ()):
            tool["inputSchema"] = {"type": "object", **(tool.get("inputSchema") or {})}
    return result


def may_change(client: Client) -> bool:
    """A server that also speaks the 2026 protocol may announce its changes only in that one."""
    return _announces_changes(client) or client.protocol_version >= "2025-11-25"


def _announces_changes(client: Client) -> bool:
    tools = client.server_capabilities.tools
    return bool(tools and tools.list_changed)


class _AgentAuth(httpx2.Auth):
    """Gets the token for each request, and a new one once after a 401."""

    def __init__(self, bearer: Bearer | None) -> None:
        self._bearer = bearer
        self.refused_with: int | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        for fresh in (False, True):
            if self._bearer:
                request.headers["Authorization"] = f"Bearer {await self._bearer(fresh=fresh)}"
            status = (yield request).status_code
            if status != 401 or not self._bearer:
                break
        self.refused_with = status if status in (401, 403) else None
