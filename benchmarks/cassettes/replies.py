"""What a recorded reply says, read in the plainest way that its API's reference allows."""

import json
from dataclasses import dataclass, field


@dataclass
class Reading:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    tokens: int = 0
    """Input and output together."""
    is_error: bool = False


def read_reply(exchange):
    parts = exchange.events if exchange.is_stream else [json.loads(exchange.body)]
    if any(part.get("error") for part in parts):
        return Reading(is_error=True)
    reading = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[exchange.api](parts)
    reading.calls = [(name, json.loads(arguments or "{}")) for name, arguments in reading.calls]
    return reading


def _chat(parts):
    reading, calls = Reading(), {}
    for part in parts:
        if usage := part.get("usage") or (part.get("x_groq") or {}).get("usage"):
            reading.tokens = usage["total_tokens"]
        for choice in (part.get("choices") or ())[:1]:
            message = choice.get("delta") or choice.get("message") or {}
            content = message.get("content") or message.get("refusal") or ""
            reading.text += content if isinstance(content, str) else _texts(content)
            for position, call in enumerate(message.get("tool_calls") or ()):
                whole = calls.setdefault(call["index"] if "delta" in choice else position, ["", ""])
                whole[0] += call["function"].get("name") or ""
                whole[1] += call["function"].get("arguments") or ""
    reading.calls = list(calls.values())
    return reading


def _responses(parts):
    response = parts[-1].get("response", parts[-1])
    if response.get("status") in ("queued", "in_progress", "failed") or "output" not in response:
        return Reading(is_error=True)
    items = response["output"]
    return Reading(
        "".join(_texts(item["content"]) for item in items if item["type"] == "message"),
        [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"],
        (response.get("usage") or {}).get("total_tokens", 0),
    )


def _anthropic(parts):
    message = parts[0].get("message", parts[0])
    blocks, usage = dict(enumerate(message["content"])), message["usage"]
    for event in parts[1:]:
        usage |= {name: count for name, count in event.get("usage", {}).items() if count is not None}
        if "content_block" in event:
            blocks[event["index"]] = event["content_block"]
        for key in event.get("delta", {}).keys() & {"text", "partial_json"}:
            blocks[event["index"]][key] = blocks[event["index"]].get(key, "") + event["delta"][key]
    calls = [
        (block["name"], block.get("partial_json") or json.dumps(block["input"]))
        for block in blocks.values()
        if block["type"] == "tool_use"
    ]
    counts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    tokens = sum(step.get(name) or 0 for step in usage.get("iterations") or [usage] for name in counts)
    return Reading(_texts(blocks.values()), calls, tokens)


def _texts(parts):
    kinds = ("text", "output_text", "refusal")
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts if part["type"] in kinds)
