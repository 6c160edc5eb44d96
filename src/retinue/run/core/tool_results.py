"""Reads whatever a tool returned as a result for the model."""

from typing import Any

from retinue.config.schema import Agent
from retinue.errors import ToolError
from retinue.run.core.guests import admit_guest
from retinue.run.core.handoffs import handoff_to
from retinue.run.core.run import Run
from retinue.tools.base import ToolResult
from retinue.tools.results import as_content


def as_result(run: Run, value: Any) -> ToolResult:
    if isinstance(value, Agent):
        admit_guest(run, value)
        return handoff_to(value.name)
    if not isinstance(value, ToolResult):
        return ToolResult(as_content(value))
    if value.handoff and value.handoff not in run.team.agents and value.handoff not in run.guests:
        raise ToolError(f"The tool handed off to '{value.handoff}', but the team has no such agent.")
    content = value.content
    if content in ("", None):
        content = handoff_to(value.handoff).content if value.handoff else ""
    return ToolResult(as_content(content), value.handoff, value.load)
