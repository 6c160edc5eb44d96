"""Reads what a reply was billed for, under each of the names that vendors give to it."""

from typing import Any

from retinue.models.base import Reply

_CACHED = (
    "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "prompt_cache_hit_tokens",
    "num_cached_tokens", "cached_tokens", "cache_read_input_tokens",
)  # fmt: skip
_CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)  # fmt: skip
_PRICED_APART = {
    "cache_write_1h_tokens": "cache_creation.ephemeral_1h_input_tokens",
    "input_audio_tokens": "prompt_tokens_details.audio_tokens",
    "output_audio_tokens": "completion_tokens_details.audio_tokens",
    "web_searches": "server_tool_use.web_search_requests",
}
"""By their names in genai-prices."""


def read_openai_usage(reply: Reply, body: dict[str, Any]) -> None:
    """Takes the usage of a chat completion, a chunk of one, or a response.

    Streams repeat running totals, so counts replace each other and are never added.
    """
    _read_tier(reply, body)
    if not (usage := body.get("usage") or _at(body, "x_groq.usage")):
        return
    _read_details(reply, usage)
    reply.input_tokens = _count(usage, "prompt_tokens", "input_tokens") or reply.input_tokens
    reply.output_tokens = _count(usage, "completion_tokens", "output_tokens") or reply.output_tokens
    unlisted = _count(usage, "total_tokens") - reply.input_tokens - reply.output_tokens
    if unlisted == reply.cached_tokens + reply.cache_write_tokens:  # A gateway that counts as Anthropic does.
        reply.input_tokens += unlisted
    elif unlisted > 0 and reply.input_tokens:  # Gemini and xAI count thinking only in the total.
        reply.output_tokens += unlisted
    if (charged := _charged(usage)) is not None:
        reply.cost = charged


def read_anthropic_usage(reply: Reply, usage: dict[str, Any]) -> None:
    """Takes a message's whole usage so far, in place of any that was read before."""
    reply.cached_tokens, reply.cache_write_tokens, reply.billing = 0, 0, {}
    _read_tier(reply, usage)
    _read_details(reply, usage)
    reply.input_tokens = _count(usage, "input_tokens") + reply.cached_tokens + reply.cache_write_tokens
    reply.output_tokens = _count(usage, "output_tokens")
    reply.also_billed = []
    for step in usage.get("iterations") or ():
        if step.get("type") in ("compaction", "advisor_message"):  # The totals leave these out.
            reply.also_billed.append(Reply(model=str(step.get("model") or reply.model)))
            read_anthropic_usage(reply.also_billed[-1], step)


def _read_tier(reply: Reply, fields: dict[str, Any]) -> None:
    reply.billing |= {
        key: fields[key] for key in ("service_tier", "speed") if isinstance(fields.get(key), str)
    }


def _read_details(reply: Reply, usage: dict[str, Any]) -> None:
    reply.cached_tokens = _count(usage, *_CACHED) or reply.cached_tokens
    reply.cache_write_tokens = _count(usage, *_CACHE_WRITES) or reply.cache_write_tokens
    reply.billing |= {unit: count for unit, path in _PRICED_APART.items() if (count := _count(usage, path))}


def _charged(usage: dict[str, Any]) -> float | None:
    """The dollars that the server says it charged: OpenRouter, Perplexity and xAI do."""
    if (cost := _number(usage, "cost")) is not None:
        # With the user's own key, OpenRouter charges only its fee and the vendor charges the rest.
        upstream = _number(usage, "cost_details.upstream_inference_cost") if usage.get("is_byok") else None
        return cost + (upstream or 0)
    if (ticks := _number(usage, "cost_in_usd_ticks")) is not None:
        return ticks / 1e10
    return _number(usage, "cost.total_cost")


def _count(usage: dict[str, Any], *paths: str) -> int:
    return next((int(number) for path in paths if (number := _number(usage, path))), 0)


def _number(usage: dict[str, Any], path: str) -> float | None:
    value = _at(usage, path)
    return value if isinstance(value, int | float) and 0 <= value < 2**53 else None


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
