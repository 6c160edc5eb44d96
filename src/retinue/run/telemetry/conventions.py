"""Models and messages in the terms of OpenTelemetry's GenAI conventions."""

import json
from typing import Any
from urllib.parse import urlsplit

from retinue.config.schema import LLM
from retinue.models.base import Message

PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
"""Presets that the conventions know by another name."""


def request_attributes(llm: LLM) -> dict[str, Any]:
    provider = llm.provider or llm.preset or ("anthropic" if llm.api == "anthropic" else "openai")
    server = urlsplit(llm.base_url or "")
    return {
        "gen_ai.provider.name": "retinue" if llm.is_embedded else PROVIDERS.get(provider, provider),
        "gen_ai.request.model": llm.embedded or llm.model,
        "gen_ai.request.temperature": llm.temperature,
        "gen_ai.request.max_tokens": llm.max_tokens,
        "server.address": server.hostname,
        "server.port": server.port,
    }


def finish_reason(reply: Message) -> str:
    if reply.get("truncated"):
        return "length"
    return "tool_call" if reply.get("tool_calls") else "stop"


def input_messages(messages: list[Message]) -> list[dict[str, Any]]:
    return [{"role": message["role"], "parts": _parts(message)} for message in messages]


def output_messages(reply: Message) -> list[dict[str, Any]]:
    return [{"role": "assistant", "parts": _parts(reply), "finish_reason": finish_reason(reply)}]


def _parts(message: Message) -> list[dict[str, Any]]:
    texts = texts_of(message.get("content"))
    if message["role"] == "tool":
        return [
            {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": "\n".join(texts)}
        ]
    calls = map(_call_part, message.get("tool_calls") or ())
    return [*({"type": "text", "content": text} for text in texts), *calls]


def _call_part(call: dict[str, Any]) -> dict[str, Any]:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    try:
        arguments = json.loads(arguments)
    except ValueError:  # a history that the caller supplied may hold anything
        arguments = str(arguments)
    return {"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments}


def texts_of(content: Any) -> list[str]:
    """Pictures are too large for a span, so only their place is marked."""
    if isinstance(content, list):
        return [part.get("text", "[image]") for part in content]
    return [content] if content else []
