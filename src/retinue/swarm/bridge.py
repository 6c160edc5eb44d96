"""Presents a Swarm conversation to the loop, as its model, its tools and its executor."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from openai import APIConnectionError
from pydantic_core import to_jsonable_python

from retinue.config.load import build_team
from retinue.config.schema import Agent
from retinue.errors import RetinueError
from retinue.models.base import Call, Message, Reply, Request
from retinue.models.failures import Transient
from retinue.models.retries import Retrying
from retinue.models.wire.refusals import retry_after
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.capability import Capability
from retinue.run.core.executor import Executor, Job
from retinue.run.core.halt import Halt
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.runner import Runner
from retinue.swarm.caller_thread import CallerThread
from retinue.swarm.conversation import Conversation
from retinue.swarm.util import function_to_json
from retinue.tools.base import Context, Tool, ToolResult

RETRIES = 2
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 529)
NO_LIMITS = {"steps": sys.maxsize, "tokens": sys.maxsize, "seconds": 1e9}


class _Unchecked(Tool):
    """Swarm hands a function whatever arguments the model wrote."""

    @property
    def check(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        return dict


class Bridge(Capability, Executor):
    context_window = sys.maxsize  # Swarm never trims

    def __init__(self, conversation: Conversation, caller: CallerThread) -> None:
        self._conversation = conversation
        self._caller = caller
        self._instructions = ""
        self._calls: list[dict[str, Any]] = []
        self._attempts = 0

    async def drive(self) -> None:
        conversation = self._conversation
        model = Retrying(self, RETRIES)
        first = Agent(name=_journal_name(conversation.agent.name))
        runner = Runner(build_team(name="swarm", agents=[first], llm=model, limits=NO_LIMITS))
        runner.team.add(self)
        history = to_jsonable_python(conversation.earlier, fallback=str)
        request = history.pop()["content"] if history and _is_request(history[-1]) else ""
        async with aclosing(runner.store):
            run = await runner.begin(request, history=history, kind="swarm")
            run.executor = self
            if error := (await runner.drive(run)).error:
                raise RetinueError(error)

    async def preamble(self, run: Run, turn: Turn) -> list[Message]:
        if len(self._conversation.added) >= self._conversation.max_turns:
            raise Halt("completed")
        self._instructions = await self._caller.call(self._conversation.instructions)
        self._attempts = 0
        return [{"role": "system", "content": str(self._instructions)}]

    async def complete(self, request: Request) -> Reply:
        completion = await self._caller.call(self._attempt)
        if isinstance(completion, Transient):
            raise completion
        message = await self._caller.stream(self._conversation.receive(completion))
        self._calls = list(message.get("tool_calls") or ())
        calls = [Call(call["function"]["name"], _arguments(call), call["id"] or "") for call in self._calls]
        usage = getattr(completion, "usage", None)
        return Reply(
            text=str(message.get("content") or ""),
            calls=calls,
            input_tokens=_count(usage, "prompt_tokens"),
            output_tokens=_count(usage, "completion_tokens"),
            model=str(getattr(completion, "model", "")),
        )

    def _attempt(self) -> Any:
        """The last failure is left as the client's own exception, which programs catch."""
        self._attempts += 1
        try:
            return self._conversation.complete(self._instructions)
        except Exception as error:
            status = getattr(error, "status_code", None)
            is_transient = (
                isinstance(error, APIConnectionError | ConnectionError) or status in TRANSIENT_STATUSES
            )
            if not is_transient or self._attempts > RETRIES:
                raise
            failure = Transient(f"{type(error).__name__} {status or ''}".strip())
            failure.wait = retry_after(getattr(getattr(error, "response", None), "headers", {}))
            return failure

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        described = (
            function_to_json(function)["function"] for function in self._conversation.agent.functions
        )
        return [_Unchecked(**function, run=partial(self._call, run)) for function in described]

    async def find(self, run: Run, turn: Turn, name: str) -> Tool:
        """Swarm has its own words for a function that the agent lacks."""
        return _Unchecked(name, "", {}, partial(self._call, run))

    async def run_all(self, jobs: Sequence[Job]) -> None:
        if not self._conversation.execute_tools:
            raise Halt("completed")
        for job in jobs:
            await job()
        self._conversation.settle()

    async def invoke(self, tool: Tool, arguments: dict[str, Any], context: Context) -> Any:
        return await tool.run(arguments, context)

    async def _call(self, run: Run, arguments: dict[str, Any], context: Context) -> ToolResult:
        outcome = await self._caller.call(partial(self._conversation.call, self._calls.pop(0)))
        content = "\n".join(str(message["content"]) for message in outcome.messages)
        if outcome.agent is None:
            return ToolResult(content)
        name = _journal_name(outcome.agent.name)
        run.guests[name] = AgentRuntime(Agent(name=name), run.team.config)
        return ToolResult(content, handoff=name)


def _journal_name(name: str) -> str:
    return " ".join(name.split())[:200] or "Agent"


def _is_request(message: Any) -> bool:
    return message.get("role") == "user" and isinstance(message.get("content"), str | list)


def _arguments(call: dict[str, Any]) -> dict[str, Any]:
    """For the journal only. The function gets them as Swarm reads them, errors included."""
    try:
        return dict(json.loads(call["function"]["arguments"]))
    except (TypeError, ValueError):
        return {}


def _count(usage: Any, name: str) -> int:
    count = getattr(usage, name, 0)
    return count if isinstance(count, int) else 0  # a mock's is another mock
