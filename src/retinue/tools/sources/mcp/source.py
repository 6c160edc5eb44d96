"""An MCP server as a source of tools."""

import json
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from mcp import Client, types

from retinue.config.schema.discovery import MCPServer
from retinue.errors import ToolError
from retinue.tools.base import Content, Context, Entry
from retinue.tools.schemas import arguments_schema
from retinue.tools.sources.base import kept
from retinue.tools.sources.credentials import Authenticator, Credentials
from retinue.tools.sources.mcp.connection import Connection, may_change
from retinue.tools.sources.mcp.pool import Pool
from retinue.tools.sources.remote import RemoteSource

MAX_PAGES = 10_000


class MCPSource(RemoteSource):
    trust = "until changed"

    def __init__(self, name: str, settings: MCPServer, authenticator: Authenticator) -> None:
        super().__init__(name, settings, authenticator)
        self._server = settings
        self._pool = Pool()
        self._of_users: dict[Hashable, MCPSource] = {}

    async def seen_by(self, context: Context) -> "MCPSource":
        """A server that knows its users may offer each of them other tools."""
        if not (personal := await self.authenticator.personal(context)):
            return self
        source = kept(
            self._of_users, personal, lambda: MCPSource(self.name, self._server, self.authenticator)
        )
        source.owner, source._pool = personal[0].prefix, self._pool
        return source

    async def refresh(self, context: Context) -> None:
        await self._pool.prune()
        await super().refresh(context)

    async def aclose(self) -> None:
        await self._pool.aclose()
        for source in (self, *self._of_users.values()):
            source.mark_stale()

    async def _list(self, context: Context) -> tuple[dict[str, Entry], list[str]]:
        connection = await self._connection(context)
        entries: dict[str, Entry] = {}
        faults = []
        for tool in await connection.ask(_all_tools, self._server.startup_timeout):
            try:
                parameters = arguments_schema(tool.input_schema)
            except ValueError as error:
                faults.append(f"The tool '{tool.name}' of the MCP server '{self.name}' is left out: {error}")
                continue
            description = connection.credentials.redact(tool.description or tool.title or "")
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            entries.setdefault(
                tool.name, Entry(tool.name, description, parameters, self.scopes, read_only=read_only)
            )
        return entries, faults

    async def _call(self, name: str, arguments: dict[str, Any], context: Context) -> Content:
        async def call(client: Client) -> types.CallToolResult:
            result = await client.call_tool(name, arguments)
            if may_change(client):  # The news of a change that this call made may come after it.
                self.mark_stale()
            return result

        connection = await self._connection(context)
        result = await connection.ask(call, self._server.timeout)
        text = connection.credentials.redact(_text_of(result))
        if result.is_error:
            raise ToolError(text or f"{name} failed and gave no reason.")
        images = [
            {"type": "image_url", "image_url": {"url": f"data:{block.mime_type};base64,{block.data}"}}
            for block in result.content
            if block.type == "image"
        ]
        return [{"type": "text", "text": text or "An image."}, *images] if images else text

    async def _connection(self, context: Context) -> Connection:
        """Agents and users that send their own credentials never share a session."""
        url = self._server.url
        credentials = await self.authenticator.credentials(context, url) if url else Credentials()
        await self._pool.prune()
        return self._pool.get(
            credentials.session,
            lambda: Connection(
                self.name, self._server, credentials, on_change=self.mark_stale, on_end=self._ended
            ),
        )

    def _ended(self) -> None:
        """A server that starts again may describe its tools anew, and that must be seen before a call."""
        if not self.faults:
            self.mark_stale()


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor: str | None = None
    followed: set[str | None] = set()
    while cursor not in followed and len(followed) < MAX_PAGES:
        followed.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
    return tools


def _text_of(result: types.CallToolResult) -> str:
    """The result's text, and then its structured content unless the text only repeats that."""
    texts = [_as_text(block) for block in result.content if block.type != "image"]
    data = result.structured_content
    if data is not None and not _repeats(texts, data):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _repeats(texts: list[str], data: Any) -> bool:
    """The SDKs wrap a value that is no object under one key, and write a list as a block for each item."""
    values: list[Any] = list(texts)
    for position, text in enumerate(texts):
        with suppress(ValueError, RecursionError):
            values[position] = json.loads(text)
    wrapped = data.values() if isinstance(data, dict) and data.keys() <= {"result", "content"} else ()
    return bool(texts) and any(each in (texts, values, *texts, *values) for each in (data, *wrapped))


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
        case _:
            return f"[{block.type} content, which cannot be shown as text]"
