"""The two ways of prompting for calls that work on any server: as free text, and under a JSON Schema."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from retinue.models.base import Message, Model, Reply, Request, ToolSpec
from retinue.models.failures import BadCall, BrokenReply
from retinue.models.history import images_after_results, in_turn, without_tool_role
from retinue.models.prompted.signatures import describe_tools
from retinue.models.textcalls import split_calls
from retinue.models.visible import VisibleText
from retinue.models.wrapper import Wrapper

_AS_TEXT = (
    "To call a tool, write this and stop:\n"
    '<tool_call>{"name": "tool_name", "arguments": {"argument": "value"}}</tool_call>'
)
_AS_JSON = (
    'Reply with one JSON object: {"tool_calls": [{"name": "tool_name", "arguments": {"argument": "value"}}]} '
    'to call tools, or {"answer": ...} to answer.'
)
_FREE = (
    "If no tool is needed, just answer. Once you have a tool's result, answer from it: never repeat a call."
)
_FORCED = "You must call a tool now."
_ANSWER_OPENS = re.compile(r'\s*\{\s*"answer"\s*:\s*(?=[\[{])')


def with_prompted_tools(model: Model, mode: Literal["text", "constrained"]) -> Model:
    return _PromptedTools(model, constrained=mode == "constrained")


def legal_tools(request: Request) -> Sequence[ToolSpec]:
    """The tools that `tool_choice` leaves."""
    if request.tool_choice == "none":
        return ()
    return [tool for tool in request.tools if tool.name == request.tool_choice] or request.tools


def must_call(request: Request) -> bool:
    return bool(request.tools) and request.tool_choice not in (None, "auto", "none")


class _PromptedTools(Wrapper):
    def __init__(self, model: Model, *, constrained: bool) -> None:
        super().__init__(model)
        self._constrained = constrained

    async def complete(self, request: Request) -> Reply:
        tools = legal_tools(request)
        plain = replace(request, messages=_as_turns(request.messages), tools=(), tool_choice=None)
        if not tools:
            return await self.model.complete(plain)
        forced = must_call(request)
        rules = [
            describe_tools(tools),
            _AS_JSON if self._constrained else _AS_TEXT,
            _FORCED if forced else _FREE,
        ]
        if request.output_schema:
            rules.append(f"Your final answer is JSON in this schema: {json.dumps(request.output_schema)}")
        plain.messages = in_turn([*plain.messages, {"role": "system", "content": "\n\n".join(rules)}])
        if self._constrained:
            return await self._under_schema(plain, tools, forced)
        return await self._as_text(plain, tools, forced)

    async def _as_text(self, request: Request, tools: Sequence[ToolSpec], forced: bool) -> Reply:
        names = [tool.name for tool in tools if request.output_schema]
        visible = request.on_text and VisibleText(
            request.on_text, calls=True, brackets=True, json_unless_calling=names
        )
        on_text = visible.feed if visible else None
        reply = await self.model.complete(replace(request, output_schema=None, on_text=on_text))
        try:
            _take_calls(reply, tools)
            if forced and not reply.calls:
                raise BadCall("it calls no tool, and one is required")
        except BadCall as fault:
            if visible:
                visible.abandon()
            raise _unusable(fault, reply) from None
        if visible:
            visible.finish(reply.text)
        return reply

    async def _under_schema(self, request: Request, tools: Sequence[ToolSpec], forced: bool) -> Reply:
        schema = _reply_schema(tools, None if forced else request.output_schema or {"type": "string"})
        constraint = {
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        }
        extra = constraint | (request.extra or {})
        visible = request.on_text and VisibleText(request.on_text, calls=False)
        on_text = _TypedAnswer(visible.feed).feed if visible and request.output_schema else None
        reply = await self.model.complete(replace(request, output_schema=None, on_text=on_text, extra=extra))
        try:
            _take_calls_or_answer(reply, tools)
        except BrokenReply as fault:
            if visible:
                visible.abandon()
            raise _unusable(fault, reply) from None
        if visible:
            visible.finish(reply.text)
        return reply


class _TypedAnswer:
    """Passes on the object or list in `{"answer": ...}` as it is written."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._held, self._has_begun = show, "", False

    def feed(self, piece: str) -> None:
        self._held += piece
        if not self._has_begun and (opening := _ANSWER_OPENS.match(self._held)):
            self._held, self._has_begun = self._held[opening.end() :], True
        if self._has_begun and (sure := self._held.rstrip("} \n\r\t")):  # The last brace is not the answer's.
            self._held = self._held[len(sure) :]
            self._show(sure)


def _as_turns(messages: Sequence[Message]) -> list[Message]:
    """Calls as the assistant's text and results as the user's, in strict alternation."""
    filled = [{**message, "content": message.get("content") or ""} for message in messages]
    turns = without_tool_role(list(images_after_results(filled)))
    return in_turn([turn for turn in turns if turn["content"]])


def _take_calls(reply: Reply, tools: Sequence[ToolSpec]) -> None:
    reply.text, written = split_calls(reply.text, tools, brackets=True)
    reply.calls = reply.calls or written
    if reply.calls and reply.truncated:
        raise BadCall("the token limit cut a call short; raise llm.max_tokens")


def _take_calls_or_answer(reply: Reply, tools: Sequence[ToolSpec]) -> None:
    """A server that ignores the schema lets the model write anything, which is then read as text."""
    if reply.truncated and reply.text.lstrip().startswith("{"):
        raise BrokenReply("the token limit cut it short; raise llm.max_tokens")
    try:
        written = json.loads(reply.text, strict=False)
    except (ValueError, RecursionError):
        written = None
    match written:
        case {"answer": answer} if not written.get("tool_calls"):
            if len(written) == 1 and (opening := _ANSWER_OPENS.match(reply.text)):
                reply.text = reply.text[opening.end() :].rstrip()[:-1].rstrip()  # as it was streamed
            else:
                reply.text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        case {"tool_calls": list(calls)}:
            reply.text = f"<tool_call>{json.dumps(calls)}</tool_call>"
            _take_calls(reply, tools)
            if not reply.calls:
                raise BadCall("it announces a call and holds none")
        case _:
            _take_calls(reply, tools)
            if not reply.calls and reply.text.lstrip().startswith(('{"tool_calls"', '{"answer"')):
                raise BadCall("it is cut short or is not valid JSON")


def _unusable(fault: BrokenReply, reply: Reply) -> BrokenReply:
    failure = type(fault)(f"The reply of {reply.model or 'the model'} cannot be used: {fault}.")
    failure.billed = [reply]
    return failure


def _reply_schema(tools: Sequence[ToolSpec], answer: dict[str, Any] | None) -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def placed(schema: dict[str, Any]) -> dict[str, str]:
        place = f"#/$defs/s{len(definitions)}"
        definitions[place.rpartition("/")[2]] = _moved_to(place, schema)
        return {"$ref": place}

    calls = [
        _object(name={"const": tool.name}, arguments=placed({"type": "object"} | tool.parameters))
        for tool in tools
    ]
    replies = [_object(answer=placed(answer))] if answer else []
    replies.append(_object(tool_calls={"type": "array", "minItems": 1, "items": {"anyOf": calls}}))
    return {"anyOf": replies, "$defs": definitions}


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _moved_to(place: str, node: Any) -> Any:
    """A schema whose references to its own parts still hold once it stands at `place` in another."""
    if isinstance(node, list):
        return [_moved_to(place, item) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _moved_to(place, value) for key, value in node.items()}
    if isinstance(reference := node.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = place + reference[1:]
    return moved
