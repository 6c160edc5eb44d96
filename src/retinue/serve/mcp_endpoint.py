"""The team as an MCP server. It keeps no MCP session, so any server of a cluster can take any request."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError
from starlette.types import ASGIApp

from retinue.run.core.result import Result
from retinue.serve.answers import answer_text, describe
from retinue.serve.gateway import Caller, Gateway, Order
from retinue.serve.identity import user_in
from retinue.serve.problems import problem_of
from retinue.serve.shapes import Shape
from retinue.serve.views import run_view
from retinue.serve.web import invalid

CONTINUE = "continue_run"

Context = ServerRequestContext[Any, Any]


class Ask(Shape):
    input: str
    """The request, with all that the team needs to know."""
    session: str | None = None
    """Requests with the same session share a history."""
    context: dict[str, Any] = {}
    """Context variables."""


class Continue(Shape):
    run_id: str
    answer: str | None = None
    """The answer, if the run asked a question."""


@asynccontextmanager
async def open_endpoint(gateway: Gateway) -> AsyncIterator[ASGIApp]:
    tools = _Tools(gateway)
    server = Server(
        gateway.config.name, version=version("retinue"), on_list_tools=tools.offer, on_call_tool=tools.call
    )
    # The guard has checked the host, the origin, the token and the size.
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=sys.maxsize)
    async with manager.run():
        yield manager.handle_request


class _Tools:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @property
    def _ask_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"ask_{self._gateway.config.name}")[:64]

    async def offer(self, context: Context, params: object) -> types.ListToolsResult:
        ask, later = describe(self._gateway.config), "Get the answer of a run that was waiting for a person."
        tools: list[tuple[str, str, type[Shape]]] = [(self._ask_name, ask, Ask), (CONTINUE, later, Continue)]
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=description, input_schema=shape.model_json_schema())
                for name, description, shape in tools
            ]
        )

    async def call(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in (self._ask_name, CONTINUE):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool. There are {self._ask_name} and {CONTINUE}.")
        assert context.request is not None
        caller, arguments = context.request.scope["auth"], params.arguments or {}
        try:
            # Not an argument, which the client's model would choose.
            caller = caller.acting_for(user_in(params.meta or {}))
            if params.name == CONTINUE:
                return _as_result(await self._continue(caller, Continue.model_validate(arguments)))
            return _as_result(await self._ask(caller, Ask.model_validate(arguments)))
        except Exception as error:
            problem = invalid(error) if isinstance(error, ValidationError) else problem_of(error)
            return types.CallToolResult(content=[types.TextContent(text=problem.detail)], is_error=True)

    async def _ask(self, caller: Caller, ask: Ask) -> Result:
        run_id = await self._gateway.start(caller, Order(ask.input, ask.session, ask.context))
        try:
            return await self._gateway.service.result(run_id)
        except asyncio.CancelledError:
            self._gateway.abandon(run_id)
            raise

    async def _continue(self, caller: Caller, wanted: Continue) -> Result:
        summary = await self._gateway.own(caller, wanted.run_id)
        if wanted.answer is not None:
            await self._gateway.answer(caller, summary, wanted.answer)
        return await self._gateway.service.result(wanted.run_id)


def _as_result(result: Result) -> types.CallToolResult:
    text = answer_text(result)
    if result.status == "waiting":
        text += f"\n\nThen call {CONTINUE} with the run_id {result.run_id}."
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=run_view(result, transcripts=False).model_dump(
            mode="json", include={"run_id", "status", "output", "pending", "error"}
        ),
        is_error=result.status not in ("completed", "waiting", "paused"),
    )
