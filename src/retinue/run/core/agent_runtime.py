"""An agent made ready to work: its model, instructions and own tools."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from retinue.config.code import resolve
from retinue.config.schema import LLM, Agent, FunctionTool, TeamConfig
from retinue.config.templates import render
from retinue.models.base import Model
from retinue.run.core.handoffs import handoff_tool
from retinue.run.core.hooks import call_user_code
from retinue.run.core.output import OutputShape
from retinue.tools.base import Tool
from retinue.tools.functions import function_tool

ASSUMED_WINDOW = 128_000


class AgentRuntime:
    def __init__(self, agent: Agent, team: TeamConfig) -> None:
        self.config = agent
        self.name = agent.name
        self.scopes = frozenset(agent.oauth_scopes)
        self.output = None if agent.output_schema in (None, {}) else OutputShape(agent.output_schema)
        self._team = team
        self._given, self.llm = _model_and_settings(agent.llm, team.llm)
        self.tools = {tool.name: tool for tool in self._own_tools()}
        self.refused_window: int | None = None
        """A smaller window, learned from a server that refused a prompt as too long."""

    @cached_property
    def model(self) -> Model:
        if self._given is not None and not self.llm.model_fields_set:
            return self._given
        from retinue.models.connect import open_model

        return open_model(self.llm, needs_price=self._team.limits.counts_cost, given=self._given)

    @property
    def has_small_model(self) -> bool:
        return self._given is None and (
            self.llm.is_embedded or self.llm.tool_calling in ("text", "constrained", "stepwise")
        )

    @property
    def window(self) -> int:
        known: int | None = self.llm.context_window or getattr(self.model, "context_window", None)
        return self.refused_window or known or ASSUMED_WINDOW

    async def instructions(self, variables: dict[str, Any], output: OutputShape | None = None) -> str:
        prompt: str | Callable[..., str] = self.config.system_prompt
        if self.config.prompt_function:
            prompt = resolve(self.config.prompt_function)
        text = (
            render(prompt, variables)
            if isinstance(prompt, str)
            else str(await call_user_code(prompt, variables))
        )
        parts = [text or self.config.role]
        if self.config.is_saboteur:
            parts.append(self._team.session.saboteur_brief)
        if output:
            parts.append(f"Give your final answer as JSON alone, in this schema: {json.dumps(output.schema)}")
        return "\n\n".join(filter(None, parts))

    def _own_tools(self) -> list[Tool]:
        tools = []
        for name, listed in zip(self.config.tool_names, self.config.tools, strict=True):
            declared = self._team.tools.get(name)
            if callable(listed) and not (declared and resolve(declared.function) == listed):
                declared = FunctionTool(function=listed)
            if declared:
                tools.append(function_tool(name, declared))
        agents = {agent.name: agent for agent in self._team.agents}
        return tools + [handoff_tool(agents[name]) for name in self.config.handoffs if name in agents]


def _model_and_settings(own: LLM | Model | None, default: LLM | Model) -> tuple[Model | None, LLM]:
    """The model if it was given as an object, and the settings in effect."""
    if not isinstance(own, LLM | None):
        return own, LLM()
    if isinstance(default, LLM):
        return None, own.over(default) if own else default
    return (None, own) if own and own.names_a_model else (default, own or LLM())
