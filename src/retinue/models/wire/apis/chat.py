"""OpenAI's chat completions, as the many servers that imitate it really speak it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from retinue.config.schema.llm import Quirks
from retinue.models.base import Message, Request
from retinue.models.failures import BrokenReply
from retinue.models.history import images_after_results, in_role_order
from retinue.models.names import Aliases
from retinue.models.wire.apis.fragments import CallFragments
from retinue.models.wire.draft import Draft, DraftCall, as_json, is_trouble
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.refusals import reported
from retinue.models.wire.usage import read_openai_usage

_FOREIGN_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def body(request: Request, history: list[Message], endpoint: Endpoint, aliases: Aliases) -> dict[str, Any]:
    llm, quirks = endpoint.llm, endpoint.quirks
    fields: dict[str, Any] = {"messages": _messages(history, quirks)}
    if request.prefill:
        fields["messages"].append({"role": "assistant", "content": request.prefill})
    if llm.max_tokens:
        fields[quirks.max_tokens_field] = llm.max_tokens
    if request.tools:
        fields |= tool_fields(request, aliases)
    if request.output_schema:
        schema = {"name": "answer", "schema": request.output_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def tool_fields(request: Request, aliases: Aliases) -> dict[str, Any]:
    functions = [
        {"name": aliases.sent(tool.name), "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    fields: dict[str, Any] = {"tools": [{"type": "function", "function": function} for function in functions]}
    if choice := request.tool_choice:
        named = {"type": "function", "function": {"name": aliases.sent(choice)}}
        fields["tool_choice"] = choice if choice in ("auto", "none", "required") else named
    return fields


def _messages(history: list[Message], quirks: Quirks) -> list[Message]:
    messages = in_role_order(images_after_results(history), quirks)
    for message in messages:
        if message["role"] == "assistant":
            _restore_vendor_fields(message, quirks)
            if quirks.null_content and not message["content"]:
                message["content"] = None
    return messages


def _restore_vendor_fields(message: Message, quirks: Quirks) -> None:
    message.update(message.pop("vendor", ()))
    if quirks.reasoning_content == "required":
        message.setdefault("reasoning_content", "")
    elif quirks.reasoning_content == "refused":
        message.pop("reasoning_content", None)
        message.pop("reasoning_details", None)
    calls = message.get("tool_calls", ())
    for call in calls:
        call.update(call.pop("vendor", ()))
    if quirks.thought_signatures and calls and not any("extra_content" in call for call in calls):
        calls[0]["extra_content"] = _FOREIGN_CALL


def _joined_reasoning(details: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """OpenRouter streams a block of reasoning in pieces, and its signature holds only for the whole."""
    for (kind, _), group in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        pieces = list(group)
        if kind == "reasoning.text":
            whole = {
                key: value for piece in pieces for key, value in piece.items() if value not in (None, "")
            }
            pieces = [whole | {"text": "".join(piece.get("text") or "" for piece in pieces)}]
        yield from pieces


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._fragments = CallFragments(draft.calls, draft.request.tools)
        self._reasoning: list[str] = []
        self._details: list[dict[str, Any]] = []
        self._has_choice = False

    def whole(self, body: dict[str, Any]) -> None:
        choice = self._choice(body)
        self._take_finish_reason(choice)
        if not isinstance(choice.get("message"), dict) and not is_trouble(self._draft.finish_reason):
            raise BrokenReply("it holds no message")
        for _, call_id, name, arguments, vendor in self._take(choice.get("message") or {}):
            self._draft.calls.append(DraftCall(name, call_id, [arguments], vendor))
        self._draft.end(self._draft.finish_reason or "stop")

    def event(self, event: dict[str, Any]) -> None:
        choice = self._choice(event)
        # A whole message inside a stream counts only where nothing came in pieces.
        whole = None if self._draft.text or self._draft.calls else choice.get("message")
        for index, call_id, name, piece, vendor in self._take(choice.get("delta") or whole or {}):
            if call_id or name or piece or vendor:
                self._fragments.add(index, call_id, name, piece).vendor.update(vendor)
        self._take_finish_reason(choice)

    def done(self) -> None:
        if self._has_choice:
            self._draft.end(self._draft.finish_reason or "stop")

    def close(self) -> None:
        if self._reasoning:
            self._draft.vendor["reasoning_content"] = "".join(self._reasoning)
        if self._details:
            self._draft.vendor["reasoning_details"] = list(_joined_reasoning(self._details))

    def _choice(self, body: dict[str, Any]) -> dict[str, Any]:
        reply = self._draft.reply
        reply.model = str(body.get("model") or reply.model)
        read_openai_usage(reply, body)
        choice: dict[str, Any] = (body.get("choices") or [{}])[0]
        if choice.get("error"):
            raise reported(choice["error"])
        if logprobs := choice.get("logprobs"):
            reply.logprobs += logprobs.get("content") or ()
        self._has_choice |= bool(choice)
        return choice

    def _take_finish_reason(self, choice: dict[str, Any]) -> None:
        if reason := choice.get("finish_reason"):
            self._draft.end(reason)
            # OpenRouter says `stop` for a reason that it does not know, and gives the vendor's beside it.
            if is_trouble(native := str(choice.get("native_finish_reason"))):
                self._draft.end(native)

    def _take(self, message: Message) -> Iterator[tuple[Any, str, str, str, dict[str, Any]]]:
        """Takes in the text and reasoning of a message or a delta, and yields its calls."""
        self._take_reasoning(message)
        content = message.get("content") or ""
        if not content and (refusal := message.get("refusal")):
            self._draft.write_refusal(refusal)
        for part in content if isinstance(content, list) else [content]:
            if not isinstance(part, str):
                part = part.get("text") if part.get("type", "text") in ("text", "output_text") else ""
            if part:
                self._draft.write(part)
        legacy = message.get("function_call") or {}
        legacy = legacy if any(legacy.values()) else None  # Snowflake puts an empty one on every answer.
        calls = message.get("tool_calls") or ([{"function": legacy}] if legacy else ())
        for call in [calls] if isinstance(calls, dict) else calls:
            function = call.get("function") or call
            arguments = as_json(function.get("arguments"))
            vendor = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}
            yield call.get("index"), str(call.get("id") or ""), function.get("name") or "", arguments, vendor

    def _take_reasoning(self, message: Message) -> None:
        draft, reasoning = self._draft, message.get("reasoning_content")
        if isinstance(reasoning, str):
            self._reasoning.append(reasoning)
        if reasoning or message.get("reasoning"):
            draft.reasons_apart()
        if details := message.get("reasoning_details"):
            self._details += details
        if extra := message.get("extra_content"):
            draft.vendor["extra_content"] = extra
