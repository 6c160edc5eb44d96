"""Anthropic's Messages API, with thinking carried over and the prompt cached."""

from typing import Any

from pydantic_core import from_json, to_json

from retinue.config.schema.llm import LLM
from retinue.models.base import Message, Request
from retinue.models.history import Content, images_after_results, in_turn, parts_of, without_tool_role
from retinue.models.names import Aliases
from retinue.models.wire.draft import Draft, DraftCall
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.usage import read_anthropic_usage

Block = dict[str, Any]
_CHOICES = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}


def body(request: Request, history: list[Message], endpoint: Endpoint, aliases: Aliases) -> dict[str, Any]:
    if not request.tools:  # Calls in history are refused where the request defines no tool.
        history = list(without_tool_role(images_after_results(history)))
    llm, quirks = endpoint.llm, endpoint.quirks
    history = in_turn(history, system_role=quirks.system_role, bridge_results=False)
    fields: dict[str, Any] = {
        "max_tokens": llm.max_tokens or quirks.default_max_tokens + thinking_budget(llm)
    }
    if history[0]["role"] == "system" and (system := _blocks(history.pop(0)["content"])):
        fields["system"] = system
    messages = fields["messages"] = _messages(history, with_thinking=quirks.reasoning_content != "refused")
    if quirks.prompt_cache:
        for blocks in filter(None, (fields.get("system"), messages[-1]["content"])):
            _mark_for_cache(blocks)
    if request.prefill:
        messages.append({"role": "assistant", "content": request.prefill})
    if request.tools:
        fields["tools"] = [
            {
                "name": aliases.sent(tool.name),
                "description": tool.description,
                "input_schema": tool.parameters,
            }
            for tool in request.tools
        ]
        if choice := request.tool_choice:
            fields["tool_choice"] = _CHOICES.get(choice) or {"type": "tool", "name": aliases.sent(choice)}
    if request.output_schema:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": request.output_schema}}
    return fields


def thinking_budget(llm: LLM) -> int:
    """The tokens that the user has set aside for thinking, which `max_tokens` must exceed."""
    match llm.extra_body:
        case {"thinking": {"budget_tokens": int(budget)}}:
            return budget
    return 0


def _mark_for_cache(blocks: list[Block]) -> None:
    """Have the server keep the prompt up to here, so that the next request pays a tenth for it."""
    blocks[-1] = {**blocks[-1], "cache_control": {"type": "ephemeral"}}


def _messages(history: list[Message], with_thinking: bool) -> list[Message]:
    messages: list[Message] = []
    for message in history:
        role, blocks = message["role"], _blocks(message["content"])
        if role == "assistant":
            thinking = message.get("vendor", {}).get("thinking", ()) if with_thinking else ()
            blocks = [*thinking, *blocks, *map(_tool_use, message.get("tool_calls", ()))]
        elif role == "tool":
            content = message["content"] if isinstance(message["content"], str) else blocks
            role = "user"
            blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks or [{"type": "text", "text": "(empty)"}]})
    return messages


def _tool_use(call: Message) -> Block:
    name, arguments = call["function"]["name"], from_json(call["function"]["arguments"])
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _blocks(content: Content) -> list[Block]:
    return [_image(part["image_url"]["url"]) if "image_url" in part else part for part in parts_of(content)]


def _image(url: str) -> Block:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    kind, _, data = url.removeprefix("data:").partition(",")
    return {"type": "image", "source": {"type": "base64", "media_type": kind.partition(";")[0], "data": data}}


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: dict[int, DraftCall] = {}
        self._thoughts: dict[int, tuple[Block, list[str]]] = {}
        self._usage: dict[str, Any] = {}

    def whole(self, body: dict[str, Any]) -> None:
        for index, block in enumerate(body["content"]):
            self._begin(index, block)
        self._take_metadata(body)
        self._draft.end(self._draft.finish_reason or "end_turn")

    def event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._take_metadata(event["message"])
            case "content_block_start":
                self._begin(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._take_metadata(event | event["delta"])
            case "message_stop":
                self._draft.end(self._draft.finish_reason or "end_turn")

    def done(self) -> None:
        """This API has its own last event."""

    def close(self) -> None:
        for block, pieces in self._thoughts.values():
            if pieces:
                block["thinking"] = block.get("thinking", "") + "".join(pieces)
            self._draft.vendor.setdefault("thinking", []).append(block)

    def _begin(self, index: int, block: Block) -> None:
        match block["type"]:
            case "text":
                self._draft.write(block.get("text") or "")
            case "tool_use":
                arguments = [to_json(block["input"]).decode()] if block.get("input") else []
                self._calls[index] = DraftCall(block["name"], str(block.get("id") or ""), arguments)
                self._draft.calls.append(self._calls[index])
            case "thinking" | "redacted_thinking":
                self._thoughts[index] = block, []
                self._draft.reasons_apart()

    def _extend(self, index: int, delta: Block) -> None:
        match delta["type"]:
            case "text_delta":
                self._draft.write(delta["text"])
            case "input_json_delta" if index in self._calls:
                self._calls[index].arguments.append(delta["partial_json"])
            case "thinking_delta":
                self._thoughts[index][1].append(delta["thinking"])
            case "signature_delta":
                self._thoughts[index][0]["signature"] = delta["signature"]

    def _take_metadata(self, message: dict[str, Any]) -> None:
        draft, usage = self._draft, self._usage
        draft.reply.model = str(message.get("model") or draft.reply.model)
        latest = message.get("usage") or {}
        # Some servers end with zeros for what they gave at the start. After a compaction, the zeros are true.
        usage |= {key: count for key, count in latest.items() if count or latest.get("iterations")}
        read_anthropic_usage(draft.reply, usage)
        if reason := message.get("stop_reason"):
            draft.end(reason)
