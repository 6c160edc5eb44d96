"""The entries under `tool_services`, as tools that the gate can call."""

from dataclasses import replace
from functools import partial
from typing import Any

from retinue.config.schema.services import ToolService
from retinue.errors import Refusal, ToolError
from retinue.journal.open import home
from retinue.services.access import Services
from retinue.services.stock import stock_tool
from retinue.tools.base import Context, Tool
from retinue.tools.http import call_service, send
from retinue.tools.schemas import arguments_schema, inline_refs, look_up

DESCRIBE_SECONDS = 5
_ANY_OBJECT = {"type": "object", "properties": {}}


def service_tool(name: str, entry: ToolService, services: Services) -> Tool:
    """The tool as far as the team file describes it."""
    audience, scopes = services.grants.audience(name) or name, entry.scopes(name)

    async def run(arguments: dict[str, Any], context: Context) -> Any:
        bearer = partial(services.tokens.bearer, context, audience, scopes) if scopes else None
        return await services.call(
            name,
            audience,
            lambda address: call_service(address + entry.path(name), arguments, context, bearer),
        )

    if entry.is_stock(name):
        tool = replace(stock_tool(name, entry, home(), names_data=services.is_here(name)), run=run)
    else:
        tool = Tool(name, entry.description or "", inline_refs(entry.parameters or _ANY_OBJECT), run, scopes)
    return replace(
        tool,
        approval=entry.approval,
        idempotent=entry.idempotent or tool.idempotent,
        sequential=entry.sequential,
        timeout=entry.timeout,
        fallback=entry.fallback,
    )


async def with_published_parameters(tool: Tool, entry: ToolService) -> Tool:
    """Fills in what the service's /openapi.json says of the endpoint, or raises `ToolError`."""
    url, path = f"{entry.url}/openapi.json", entry.path(tool.name)
    try:
        answer = await send("GET", url, seconds=DESCRIBE_SECONDS)
    except Refusal:
        raise ToolError(f"{url} is not open to read") from None
    if not answer.ok or not isinstance(document := answer.value, dict):
        raise ToolError(f"{url} holds no OpenAPI document (status {answer.status})")
    operation = _descend(document, "paths", path, "post")
    if not operation:
        raise ToolError(f"{url} does not describe POST {path}")
    schema = _descend(document, "paths", path, "post", "requestBody", "content", "application/json", "schema")
    try:
        parameters = arguments_schema(schema, document)
    except ValueError as error:
        raise ToolError(f"in {url}, {error}") from None
    published = str(operation.get("description") or operation.get("summary") or "")
    return replace(tool, description=tool.description or published, parameters=parameters)


def _descend(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    node = document
    for key in keys:
        child = node.get(key)
        node = child if isinstance(child, dict) else {}
        if isinstance(reference := node.get("$ref"), str) and key != "schema":
            node = look_up(document, reference)
    return node
