"""OpenAI's Responses API. The server stores nothing: reasoning comes back encrypted and is carried over."""

from collections.abc import Iterator
from typing import Any

from retinue.models.base import Message, Request
from retinue.models.history import Content, in_role_order, text_of
from retinue.models.names import Aliases
from retinue.models.wire.draft import Draft, DraftCall, as_json, is_trouble
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.refusals import reported
from retinue.models.wire.usage import read_openai_usage

Item = dict[str, Any]
_BILLED_BY_USE = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}


def body(request: Request, history: list[Message], endpoint: Endpoint, aliases: Aliases) -> dict[str, Any]:
    if endpoint.quirks.reasoning_content == "refused":
        for message in history:  # The ids of messages and calls hold only beside their reasoning.
            for holder in (message, *message.get("tool_calls", ())):
                holder.pop("vendor", None)
    items = [item for message in in_role_order(history, endpoint.quirks) for item in _items(message)]
    fields: dict[str, Any] = {"input": items, "store": False}
    if request.prefill:
        items += _items({"role": "assistant", "content": request.prefill})
    if endpoint.quirks.reasoning_content != "refused":
        fields["include"] = ["reasoning.encrypted_content"]
    if endpoint.llm.max_tokens:
        fields["max_output_tokens"] = endpoint.llm.max_tokens
    if request.tools:
        fields["tools"] = [
            {
                "type": "function",
                "name": aliases.sent(tool.name),
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,  # Strict mode would make every optional parameter required.
            }
            for tool in request.tools
        ]
        if choice := request.tool_choice:
            named = {"type": "function", "name": aliases.sent(choice)}
            fields["tool_choice"] = choice if choice in ("auto", "none", "required") else named
    if schema := request.output_schema:
        fields["text"] = {
            "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
        }
    return fields


def from_chat_fields(extra: dict[str, Any]) -> dict[str, Any]:
    """Renames fields that the user wrote for chat completions, where Retinue chose this API."""
    fields = dict(extra)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in fields:
            fields["max_output_tokens"] = fields.pop(name)
    if schema := fields.pop("response_format", None):
        form = {"type": schema.get("type")}
        form |= {"strict": False, **schema["json_schema"]} if "json_schema" in schema else {}
        fields["text"] = fields.get("text", {}) | {"format": form}
    for name, group, key in (("reasoning_effort", "reasoning", "effort"), ("verbosity", "text", "verbosity")):
        if name in fields:
            fields[group] = fields.get(group, {}) | {key: fields.pop(name)}
    return fields


def _items(message: Message) -> Iterator[Item]:
    role, content = message["role"], message["content"]
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _input(content)}
    elif role != "assistant":
        yield {"role": role, "content": _input(content)}
    else:
        own = message.get("vendor", {})
        yield from own.get("reasoning", ())
        if text := text_of(content):
            parts = [{"type": "output_text", "text": text, "annotations": []}]
            yield {
                "type": "message",
                "role": role,
                "status": "completed",
                "content": parts,
                **own.get("message", {}),
            }
        for call in message.get("tool_calls", ()):
            yield {
                "type": "function_call",
                "call_id": call["id"],
                **call["function"],
                **call.get("vendor", {}),
            }


def _input(content: Content) -> Content:
    return content if isinstance(content, str) else [_input_part(part) for part in content]


def _input_part(part: Item) -> Item:
    if image := part.get("image_url"):
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._streamed_items: list[Item] = []
        self._is_commentary = False

    def whole(self, body: dict[str, Any]) -> None:
        draft = self._draft
        draft.reply.model = str(body.get("model") or draft.reply.model)
        read_openai_usage(draft.reply, body)
        if body.get("error"):
            raise reported(body["error"])
        items = self._streamed_items or body["output"]
        if not any(draft.text):
            self._take_text([item for item in items if item["type"] == "message"])
        for item in items:
            self._take(item)
        for kind, unit in _BILLED_BY_USE.items():
            if uses := sum(item["type"] == kind for item in items):
                draft.reply.billing[unit] = uses
        status = body.get("status") or "completed"
        if status == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason") or "length"
            draft.end(reason if is_trouble(reason) else f"incomplete: {reason}")
        else:
            draft.end(status if status.startswith("complete") else f"failed: {status}")

    def event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "response.output_text.delta" if not self._is_commentary:
                self._draft.write(event["delta"])
            case "response.refusal.delta":
                self._draft.write_refusal(event["delta"])
            case "response.output_item.added":
                self._is_commentary = event["item"].get("phase") == "commentary"
                if event["item"]["type"] == "reasoning":
                    self._draft.reasons_apart()
            case "response.output_item.done":
                self._streamed_items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" if (
                not self._draft.finish_reason
            ):
                self.whole({"status": event["type"].removeprefix("response."), **event["response"]})
            case "error":
                raise reported(event)

    def done(self) -> None:
        """This API has its own last event."""

    def close(self) -> None:
        """Items arrive whole, so nothing is left to join."""

    def _take_text(self, messages: list[Item]) -> None:
        """Commentary on the way to an answer is no part of it, and would spoil a typed one."""
        answers = [message for message in messages if message.get("phase") != "commentary"]
        for part in (part for message in answers or messages for part in message["content"]):
            if part.get("refusal"):
                self._draft.write_refusal(part["refusal"])
            else:
                self._draft.write(part.get("text") or "")

    def _take(self, item: Item) -> None:
        draft = self._draft
        # The server ties reasoning to the item after it by that item's id.
        keys = ("id", "phase") if "reasoning" in draft.vendor else ("phase",)
        marks = {key: item[key] for key in keys if item.get(key)}
        match item["type"]:
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                kept = {key: value for key, value in item.items() if key != "status" and value is not None}
                draft.vendor.setdefault("reasoning", []).append(kept)
            case "message" if marks:
                draft.vendor["message"] = marks
            case "function_call":
                arguments = [as_json(item.get("arguments"))]
                draft.calls.append(DraftCall(item["name"], str(item.get("call_id") or ""), arguments, marks))
