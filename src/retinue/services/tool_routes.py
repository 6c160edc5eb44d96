"""Tools over HTTP: each call's token and scopes are checked here, whatever the caller's gate did."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from retinue.auth.verifier import Verifier
from retinue.errors import InputError, ToolError
from retinue.services.web import failure, json_object, reply
from retinue.tools.base import Context, Tool, ToolResult


@dataclass(frozen=True)
class ServedTool:
    tool: Tool
    path: str
    verifier: Verifier
    prefix: str = ""
    """The path of the service's own address."""


def tool_routes(served: Sequence[ServedTool]) -> list[web.RouteDef]:
    async def describe(prefix: str, _: web.Request) -> web.Response:
        return reply(_openapi([item for item in served if item.prefix == prefix]))

    prefixes = {item.prefix for item in served}
    return [
        *(web.post(item.prefix + item.path, partial(_call, item)) for item in served),
        *(web.get(f"{prefix}/openapi.json", partial(describe, prefix)) for prefix in prefixes),
    ]


async def _call(served: ServedTool, request: web.Request) -> web.Response:
    tool, context = served.tool, await _context(served, request)
    try:
        arguments = tool.check(await json_object(request))
    except ToolError as error:
        raise InputError(error) from None
    try:
        async with asyncio.timeout(tool.timeout):
            result = await tool.run(arguments, context)
    except ToolError as error:
        return failure(error, 200)  # The request was sound, and this is the tool's answer to it.
    except TimeoutError:
        return failure(f"{tool.name} did not finish in time.", 504)
    return reply(
        {
            "success": True,
            "result": result.content if isinstance(result, ToolResult) else result,
            "error": None,
        }
    )


async def _context(served: ServedTool, request: web.Request) -> Context:
    run_id, _, call_id = unquote(request.headers.get("Idempotency-Key", "")).partition(":")
    context = Context(run_id=run_id or uuid.uuid4().hex, call_id=call_id)
    if served.tool.scopes:
        caller = await served.verifier.verify(request.headers.get("Authorization"), served.tool.scopes)
        context.agent, context.scopes, context.delegators = caller.name, caller.scopes, caller.delegators
        context.user, context.caller = caller.user, caller.user_caller
    return context


def _openapi(served: Sequence[ServedTool]) -> dict[str, Any]:
    def operation(tool: Tool) -> dict[str, Any]:
        return {
            "operationId": tool.name,
            "description": tool.description,
            "requestBody": {"required": True, "content": {"application/json": {"schema": tool.parameters}}},
            "responses": {"200": {"description": "An object with success, result and error."}},
            "security": [{"bearer": sorted(tool.scopes)}] if tool.scopes else [],
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": ", ".join(item.tool.name for item in served), "version": "1"},
        "paths": {item.path: {"post": operation(item.tool)} for item in served},
        "components": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
