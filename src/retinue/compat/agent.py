"""One agent, driven a call at a time. Each call is a journaled run that passes the gate."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from retinue.auth.client import Tokens
from retinue.auth.grants import Grants
from retinue.compat.config_loader import AgentConfig
from retinue.journal.events import Answered, TurnBegan
from retinue.run.blocking import run_blocking
from retinue.run.core.executor import Executor
from retinue.run.core.gate import pass_gate
from retinue.run.core.halt import Halt
from retinue.run.core.result import RunFailed
from retinue.run.core.run import Run
from retinue.run.core.state import CallState
from retinue.run.runner import Runner
from retinue.tools.base import Context, Tool


class DynamicAgent:
    """Get these from `DynamicAgentSystem.agents`."""

    def __init__(self, config: AgentConfig, runner: Runner, tokens: Tokens) -> None:
        self.config = config
        self._runner = runner
        self._tokens = tokens

    @property
    def oauth_token(self) -> str | None:
        """A current token for the first service that the agent's scopes open. None without scopes."""
        held = self._runner.team.agent(self.config.name).scopes
        if not held:
            return None
        audience = next(iter(Grants.of(self._runner.config).audiences_using(held)), None)
        return run_blocking(self._tokens.own(self.config.name, audience))

    def respond(
        self, context: str | Mapping[str, Any] | Sequence[Mapping[str, Any] | str] | None = ""
    ) -> str:
        """The agent's answer to some text, or to entries like those of `conversation_history`."""
        entries = [context] if context and isinstance(context, str | Mapping) else context or ()
        text = "\n\n".join(map(_spoken, entries))
        return run_blocking(self._respond(text or f"Begin, {self.config.name}."))

    def use_tool(self, name: str, /, **arguments: Any) -> dict[str, Any]:
        """`{success, result, error}`. A refusal is an `error` too."""
        return run_blocking(self._use_tool(name.removesuffix(":use"), arguments))

    async def _respond(self, text: str) -> str:
        run = await self._begin(text)
        result = await self._runner.drive(run)
        if (answer := run.state.turns["main"].answer) is None:
            raise RunFailed(result)
        return answer.text

    async def _use_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        async with self._runner.team.at_work(with_models=False):
            run = await self._begin(f"use_tool: {name}")
            run.executor = executor = _NotingText()
            call = run.state.calls["direct"] = CallState("direct", name, arguments)
            try:
                ended = await pass_gate(run, run.state.turns["main"], call)
            except Halt as halt:
                error = halt.reason or f"{name} needs a person's approval, so call it from a run."
                await run.stop("cancelled", error=error)
                return {"success": False, "result": None, "error": error}
        await run.stop("completed", answer=Answered(agent=self.config.name, text=str(ended.content)))
        if ended.outcome != "ok":
            return {"success": False, "result": None, "error": ended.content}
        result = ended.content
        if not executor.returned_text:  # The gate turns every result into text for a model.
            with suppress(ValueError, TypeError):
                result = json.loads(result)
        return {"success": True, "result": result, "error": None}

    async def _begin(self, text: str) -> Run:
        run = await self._runner.begin(text)
        request = {"role": "user", "content": run.state.started.input}
        run.record(TurnBegan(turn="main", agent=self.config.name, messages=[request]))
        return run


class _NotingText(Executor):
    returned_text = False

    async def invoke(self, tool: Tool, arguments: dict[str, Any], context: Context) -> Any:
        value = await super().invoke(tool, arguments, context)
        self.returned_text = isinstance(value, str)
        return value


def _spoken(entry: Mapping[str, Any] | str) -> str:
    if isinstance(entry, str):
        return entry
    if not entry.keys() & {"message", "content"}:
        return json.dumps(dict(entry), ensure_ascii=False, default=str)
    speaker = entry.get("agent") or entry.get("role") or "user"
    return f"{speaker}: " + str(entry.get("message", entry.get("content", ""))).replace("\n", "\n  ")
