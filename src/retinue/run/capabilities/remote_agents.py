"""Delegation to A2A agents that run elsewhere."""

import re
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import DELEGATION_PREFIX
from retinue.errors import Refusal, ToolError, needs_extra
from retinue.journal.events import CallEnded
from retinue.run.capabilities.delegation import REQUEST
from retinue.run.capabilities.services import tokens_for
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool

with needs_extra("a2a", "`remote_agents`"):
    from retinue.tools.a2a import A2AAgent

_OPEN_TASK = re.compile(r"\[Task (\S+) needs more\. Ask again to reply\.\]")


class RemoteAgents(Capability):
    def __init__(self, config: TeamConfig) -> None:
        self._settings = config.remote_agents
        tokens = tokens_for(config)
        self._agents = {name: A2AAgent(name, entry, tokens.bearer) for name, entry in self._settings.items()}
        self._contexts: WeakKeyDictionary[Run, dict[tuple[str, str], str]] = WeakKeyDictionary()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        delegates = run.agent(turn).config.delegates
        return [await self._tool(run, turn, name) for name in delegates if name in self._agents]

    async def _tool(self, run: Run, turn: Turn, name: str) -> Tool:
        settings = self._settings[name]
        try:
            role = settings.role or await self._agents[name].description(run.context(turn))
        except (ToolError, Refusal):
            role = ""  # a call will meet the same trouble, and report it
        return Tool(
            name=DELEGATION_PREFIX + name,
            description=f"Ask {name} and get its answer. {run.team.scrub(role)}".strip(),
            parameters=REQUEST,
            run=partial(self._ask, run, turn, name),
            scopes=frozenset(settings.oauth_scopes),
            approval=settings.approval,
            idempotent=settings.idempotent,
            timeout=settings.timeout,
        )

    async def _ask(self, run: Run, turn: Turn, name: str, arguments: dict[str, Any], context: Context) -> str:
        reply = await self._agents[name].ask(arguments["request"], context, *_follow_up_ids(turn, name))
        self._contexts.setdefault(run, {})[name, turn.id] = reply.context_id
        if reply.open_task:
            return f"[Task {reply.open_task} needs more. Ask again to reply.] {reply.text}"
        return reply.text

    async def revise_result(self, run: Run, turn: Turn, result: CallEnded) -> None:
        asked = result.tool.removeprefix(DELEGATION_PREFIX), turn.id
        result.remote_context = self._contexts.get(run, {}).pop(asked, "")


def _follow_up_ids(turn: Turn, name: str) -> tuple[str, str]:
    """The task that the last answer left open, and its context.

    They are read from the conversation, so that they outlast a resume and no model has to copy an id.
    """
    for message in reversed(turn.history + turn.messages):
        if message.get("tool_name") == DELEGATION_PREFIX + name:
            found = _OPEN_TASK.match(str(message["content"]))
            return found[1] if found else "", message.get("remote_context", "")
    return "", ""
