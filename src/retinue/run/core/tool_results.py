"""Reads whatever a tool returned as a result for the model."""

from typing import Any

from pydantic_core import to_json

from retinue.config.schema import Agent
from retinue.errors import ToolError
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.handoffs import handoff_to
from retinue.run.core.run import Run
from retinue.tools.base import Content, ToolResult


def as_result(run: Run, value: Any) -> ToolResult:
    if isinstance(value, Agent):
        if value.name not in run.team.agents:
            run.guests[value.name] = AgentRuntime(value, run.team.config)
        return handoff_to(value.name)
    if not isinstance(value, ToolResult):
        return ToolResult(as_content(value))
    if value.handoff and value.handoff not in run.team.agents and value.handoff not in run.guests:
        raise ToolError(f"The tool handed off to '{value.handoff}', but the team has no such agent.")
    content = value.content or (handoff_to(value.handoff).content if value.handoff else "")
    return ToolResult(as_content(content), value.handoff, value.load)


def as_content(value: Any) -> Content:
    if isinstance(value, str) or _has_an_image(value):
        content: Content = value
        return content
    try:
        return to_json(value, fallback=str, inf_nan_mode="strings").decode()
    except ValueError:
        return repr(value)


def _has_an_image(value: Any) -> bool:
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        return False
    types = {str(part.get("type")) for part in value}
    return "image_url" in types and types <= {"text", "image_url"}
