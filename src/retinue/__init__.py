"""Teams of AI agents, declared in a YAML file."""

from typing import TYPE_CHECKING

from retinue.errors import InputError, ModelError, Refusal, RetinueError, Retry, ToolError, UserLimitReached
from retinue.lazy import on_first_use

if TYPE_CHECKING:
    from retinue.config.schema import Agent
    from retinue.run.core.result import Result, RunFailed, Source
    from retinue.run.flows.rounds import Discussion
    from retinue.run.flows.workflow.branches import StepError
    from retinue.run.flows.workflow.steps import Workflow
    from retinue.team import Team
    from retinue.tools.base import Context, ToolResult

__all__ = [
    "Agent",
    "Context",
    "Discussion",
    "InputError",
    "ModelError",
    "Refusal",
    "Result",
    "RetinueError",
    "Retry",
    "RunFailed",
    "Source",
    "StepError",
    "Team",
    "ToolError",
    "ToolResult",
    "UserLimitReached",
    "Workflow",
]

_HOMES = {
    "Agent": ".config.schema",
    "Context": ".tools.base",
    "Discussion": ".run.flows.rounds",
    "Result": ".run.core.result",
    "RunFailed": ".run.core.result",
    "Source": ".run.core.result",
    "StepError": ".run.flows.workflow.branches",
    "Team": ".team",
    "ToolResult": ".tools.base",
    "Workflow": ".run.flows.workflow.steps",
}

__getattr__ = on_first_use(__name__, _HOMES)
