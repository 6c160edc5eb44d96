"""Decides in what order tools run, and what becomes of their exceptions."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from retinue.errors import Refusal, ToolError
from retinue.run.core.halt import Waiting
from retinue.tools.base import Context, Tool

Job = Callable[[], Awaitable[object]]


class Executor:
    """Runs jobs at once, and turns a tool's timeout or exception into an error for the model."""

    async def run_all(self, jobs: Sequence[Job]) -> None:
        """A job that must wait for a person lets the others finish. So does one that fails."""
        if len(jobs) == 1:
            await jobs[0]()
            return
        outcomes = await asyncio.gather(*(job() for job in jobs), return_exceptions=True)
        if raised := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise min(raised, key=lambda error: isinstance(error, Waiting))

    async def invoke(self, tool: Tool, arguments: dict[str, Any], context: Context) -> Any:
        try:
            async with asyncio.timeout(tool.timeout) as limit:
                return await tool.run(arguments, context)
        except (ToolError, Refusal):
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            if limit.expired():
                raise ToolError(
                    f"{tool.name} timed out after {tool.timeout:g} seconds. It may still have had its effect."
                ) from None
            raise ToolError(f"{type(error).__name__}: {error}") from error

    async def preview(self, tool: Tool, arguments: dict[str, Any]) -> Tool:
        """The tool with what an approver is shown of this call, such as a diff."""
        return await tool.preview(arguments) if tool.preview else tool

    async def run_code(self, step_id: str, work: Job, variables: dict[str, Any]) -> Any:
        """Run a workflow's step of plain code. A replay gives its recorded value instead."""
        return await work()


def _is_being_cancelled() -> bool:
    """As against a tool that merely awaited a cancelled task of its own."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())
