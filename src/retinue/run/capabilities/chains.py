"""Lets an agent with `chain_tools` call several tools in one step, each through the gate."""

from functools import partial
from typing import Any

from retinue.config.schema.discovery import SCRIPT_TOOL
from retinue.errors import Refusal
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Content, Context, Tool, one_text_argument

_DESCRIPTION = (
    "Use several tools in one step, with a short Python script. Call a tool as a function with named "
    'arguments, or as call("tool-name", key=value). JSON results arrive as Python values. '
    "You get back what the script prints and its last expression. It has no files or network."
)
_PARAMETERS = one_text_argument("script")


class Chains(Capability):
    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        agent = run.agent(turn)
        if not agent.config.chain_tools:
            return []
        # Running a script again is safe: calls that had ended give their journaled results.
        return [
            Tool(SCRIPT_TOOL, _DESCRIPTION, _PARAMETERS, partial(_run, agent), idempotent=True, timeout=None)
        ]


async def _run(agent: AgentRuntime, arguments: dict[str, Any], context: Context) -> str:
    from retinue.tools.chains import run_script

    async def call_tool(name: str, named: dict[str, Any]) -> Content:
        if name == SCRIPT_TOOL or (name in agent.tools and agent.tools[name].is_handoff):
            raise Refusal("A script cannot call this. Call it directly.")
        assert context.call
        return await context.call(name, named)

    return await run_script(arguments["script"], call_tool, seed=context.idempotency_key)
