"""One Swarm run as its program sees it: the active agent, message dicts and context variables."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from retinue.swarm.caller_thread import Chunks
from retinue.swarm.types import Agent, ChatCompletionMessageToolCall, Function, Response
from retinue.swarm.util import debug_print, merge_chunk

VARIABLES = "context_variables"


@dataclass
class Conversation:
    get_chat_completion: Callable[..., Any]
    """The client's method, which a subclass may have replaced; so too `handle_tool_calls`."""
    handle_tool_calls: Callable[..., Response]
    agent: Agent
    earlier: list[Any]
    variables: dict[Any, Any]
    model_override: str | None
    stream: bool
    debug: bool
    max_turns: float
    execute_tools: bool
    added: list[dict[str, Any]] = field(default_factory=list)
    _outcomes: list[Response] = field(default_factory=list)

    def instructions(self) -> str:
        return instructions_of(self.agent, self.variables)

    def complete(self, instructions: str) -> Any:
        """The client's completion, or its stream."""
        agent = self.agent.model_copy(update={"instructions": instructions})  # they are worked out only once
        history = self.earlier + self.added
        return self.get_chat_completion(
            agent=agent,
            history=history,
            context_variables=self.variables,
            model_override=self.model_override,
            stream=self.stream,
            debug=self.debug,
        )

    def receive(self, completion: Any) -> Chunks[dict[str, Any]]:
        if self.stream:
            message = yield from self._receive_stream(completion)
        else:
            message = json.loads(completion.choices[0].message.model_dump_json())
        self.added.append(message | {"sender": self.agent.name})
        debug_print(self.debug, "Received completion:", message)
        return self.added[-1]

    def _receive_stream(self, chunks: Any) -> Chunks[dict[str, Any]]:
        calls: dict[int, Any] = defaultdict(
            lambda: {"id": "", "type": "", "function": {"name": "", "arguments": ""}}
        )
        message = {"role": "assistant", "content": "", "function_call": None, "tool_calls": calls}
        yield {"delim": "start"}
        for chunk in chunks:
            if chunk.choices and (piece := chunk.choices[0].delta):
                delta = json.loads(
                    piece.model_dump_json() if hasattr(piece, "model_fields_set") else piece.json()
                )
                merge_chunk(message, delta)
                yield delta | {"sender": self.agent.name} if delta.get("role") == "assistant" else delta
        yield {"delim": "end"}
        return message | {"tool_calls": list(calls.values()) or None}

    def call(self, asked: dict[str, Any]) -> Response:
        """Its handoff and variables take effect at `settle`, after the reply's other calls."""
        function = Function.model_construct(**asked["function"])
        call = ChatCompletionMessageToolCall.model_construct(
            id=asked["id"], type="function", function=function
        )
        outcome = self.handle_tool_calls([call], self.agent.functions, self.variables, self.debug)
        self._outcomes.append(outcome)
        return outcome

    def settle(self) -> None:
        for outcome in self._outcomes:
            self.added += outcome.messages
            self.variables.update(outcome.context_variables)
            self.agent = outcome.agent or self.agent
        self._outcomes.clear()

    def response(self) -> Response:
        return Response(messages=self.added, agent=self.agent, context_variables=self.variables)


def instructions_of(agent: Agent, variables: dict[Any, Any]) -> str:
    if callable(agent.instructions):
        return agent.instructions(defaultdict(str, variables))
    return agent.instructions
