"""The `Swarm` client. Programs subclass it, so its steps keep Swarm's names and arguments."""

import inspect
import json
from copy import deepcopy
from typing import Any

from retinue.swarm.bridge import Bridge
from retinue.swarm.caller_thread import CallerThread, Chunks
from retinue.swarm.conversation import VARIABLES, Conversation, instructions_of
from retinue.swarm.types import Agent, AgentFunction, ChatCompletionMessageToolCall, Response, Result
from retinue.swarm.util import debug_print, function_to_json


class Swarm:
    def __init__(self, client: Any = None) -> None:
        if not client:
            from openai import OpenAI

            client = OpenAI()
        self.client = client

    def run(
        self,
        agent: Agent,
        messages: list[Any],
        context_variables: dict[Any, Any] | None = None,
        model_override: str | None = None,
        stream: bool = False,
        debug: bool = False,
        max_turns: float = float("inf"),
        execute_tools: bool = True,
    ) -> Any:
        """A `Response`, or with `stream` the chunks, of which the last holds the `response`."""
        earlier, variables = deepcopy((messages, context_variables or {}))
        chunks = _converse(
            Conversation(
                self.get_chat_completion,
                self.handle_tool_calls,
                agent,
                earlier,
                variables,
                model_override,
                stream,
                debug,
                max_turns,
                execute_tools,
            )
        )
        return chunks if stream else list(chunks)[-1]["response"]

    def run_and_stream(
        self,
        agent: Agent,
        messages: list[Any],
        context_variables: dict[Any, Any] | None = None,
        model_override: str | None = None,
        debug: bool = False,
        max_turns: float = float("inf"),
        execute_tools: bool = True,
    ) -> Any:
        return self.run(
            agent, messages, context_variables, model_override, True, debug, max_turns, execute_tools
        )

    def get_chat_completion(
        self,
        agent: Agent,
        history: list[Any],
        context_variables: dict[Any, Any],
        model_override: str | None,
        stream: bool,
        debug: bool,
    ) -> Any:
        prompt = [{"role": "system", "content": instructions_of(agent, context_variables)}, *history]
        debug_print(debug, "Getting chat completion for...:", prompt)
        tools = [_without_variables(function_to_json(function)) for function in agent.functions]
        request: dict[str, Any] = {
            "model": agent.model,
            "tools": tools or None,
            "tool_choice": agent.tool_choice,
        }
        request |= agent.llm_config or {}
        function_call = request.pop("function_call", None)
        if tools:
            request["parallel_tool_calls"] = agent.parallel_tool_calls
            if function_call:
                request["tool_choice"] = _tool_choice(function_call, agent, history)
        request["model"] = model_override or request["model"]
        return self.client.chat.completions.create(**request | {"messages": prompt, "stream": stream})

    def handle_tool_calls(
        self,
        tool_calls: list[ChatCompletionMessageToolCall],
        functions: list[AgentFunction],
        context_variables: dict[Any, Any],
        debug: bool,
    ) -> Response:
        by_name = {function.__name__: function for function in functions}
        outcome = Response()
        for call in tool_calls:
            name = call.function.name
            if function := by_name.get(name):
                arguments = json.loads(call.function.arguments or "{}")
                debug_print(debug, f"Processing tool call: {name} with arguments {arguments}")
                if VARIABLES in inspect.signature(function).parameters:
                    arguments[VARIABLES] = context_variables
                result = self.handle_function_result(function(**arguments), debug)
            else:
                result = Result(value=f"Error: Tool {name} not found.")
                debug_print(debug, result.value)
            outcome.messages.append(
                {"role": "tool", "tool_call_id": call.id, "tool_name": name, "content": result.value}
            )
            outcome.context_variables |= result.context_variables
            outcome.agent = result.agent or outcome.agent
        return outcome

    def handle_function_result(self, result: Any, debug: bool) -> Result:
        if isinstance(result, Agent):
            return Result(value=json.dumps({"assistant": result.name}), agent=result)
        try:
            return result if isinstance(result, Result) else Result(value=str(result))
        except Exception as error:
            raise TypeError(f"A function's result must turn into text, or be a Result: {error}") from error


def _converse(conversation: Conversation) -> Chunks[None]:
    if conversation.agent:
        caller = CallerThread()
        yield from caller.serve(Bridge(conversation, caller).drive())
    yield {"response": conversation.response()}


def _without_variables(tool: dict[str, Any]) -> dict[str, Any]:
    schema = tool["function"]["parameters"]
    schema["properties"].pop(VARIABLES, None)
    schema["required"] = [name for name in schema["required"] if name != VARIABLES]
    return tool


def _tool_choice(function_call: str | dict[str, Any], agent: Agent, history: list[Any]) -> Any:
    """A forced choice lasts one call, or the agent could never answer."""
    if function_call in ("auto", "none"):
        return function_call
    last_spoken = next((m for m in reversed(history) if isinstance(m, dict) and m["role"] != "tool"), {})
    if last_spoken.get("sender") == agent.name:
        return "auto"
    if function_call == "required":
        return function_call
    function = {"name": function_call} if isinstance(function_call, str) else function_call
    return {"type": "function", "function": function.get("function", function)}
