"""A declared handoff, as the tool that a model calls to make it."""

from typing import Any

from retinue.config.schema import Agent
from retinue.config.schema.agent import HANDOFF_PREFIX
from retinue.tools.base import Context, Tool, ToolResult


def handoff_to(name: str) -> ToolResult:
    return ToolResult(f"The conversation is now with {name}.", handoff=name)


def handoff_tool(target: Agent) -> Tool:
    async def run(arguments: dict[str, Any], context: Context) -> ToolResult:
        return handoff_to(target.name)

    return Tool(
        name=HANDOFF_PREFIX + target.name,
        description=target.role or f"Pass the conversation to {target.name}.",
        parameters={"type": "object", "properties": {}},
        run=run,
        idempotent=True,
        timeout=None,
        examples=tuple(target.examples),
        is_handoff=True,
    )
