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
    if not (given := body.get("usage") or (body.get("x_groq") or {}).get("usage")):
        return
    usage = _numbers(given)
    _read_details(reply, usage)
    reply.input_tokens = _count(usage, "prompt_tokens", "input_tokens") or reply.input_tokens
    reply.output_tokens = _count(usage, "completion_tokens", "output_tokens") or reply.output_tokens
    unlisted = _count(usage, "total_tokens") - reply.input_tokens - reply.output_tokens
    if unlisted == reply.cached_tokens + reply.cache_write_tokens:  # A gateway that counts as Anthropic does.
        reply.input_tokens += unlisted
    elif unlisted > 0 and reply.input_tokens:  # Gemini and xAI count thinking only in the total.
        reply.output_tokens += unlisted
    if (charged := _charged(usage, bool(given.get("is_byok")))) is not None:
        reply.cost = charged


def read_anthropic_usage(reply: Reply, given: dict[str, Any]) -> None:
    """Takes a message's whole usage so far, in place of any that was read before."""
    reply.cached_tokens, reply.cache_write_tokens, reply.billing = 0, 0, {}
    _read_tier(reply, given)
    _read_details(reply, usage := _numbers(given))
    reply.input_tokens = _count(usage, "input_tokens") + reply.cached_tokens + reply.cache_write_tokens
    reply.output_tokens = _count(usage, "output_tokens")
    reply.also_billed = []
    for step in given.get("iterations") or ():
        if step.get("type") in ("compaction", "advisor_message"):  # The totals leave these out.
            reply.also_billed.append(Reply(model=str(step.get("model") or reply.model)))
            read_anthropic_usage(reply.also_billed[-1], step)


def _read_tier(reply: Reply, fields: dict[str, Any]) -> None:
    reply.billing |= {
        key: fields[key] for key in ("service_tier", "speed") if isinstance(fields.get(key), str)
    }


def _read_details(reply: Reply, usage: dict[str, float]) -> None:
    reply.cached_tokens = _count(usage, *_CACHED) or reply.cached_tokens
    reply.cache_write_tokens = _count(usage, *_CACHE_WRITES) or reply.cache_write_tokens
    reply.billing |= {
        unit: count for unit, path in _PRICED_APART.items() if (count := int(usage.get(path, 0)))
    }


def _charged(usage: dict[str, float], has_own_key: bool) -> float | None:
    """The dollars that the server says it charged: OpenRouter, Perplexity and xAI do."""
    if (cost := usage.get("cost")) is not None:
        # With the user's own key, OpenRouter charges only its fee and the vendor charges the rest.
        upstream = usage.get("cost_details.upstream_inference_cost") if has_own_key else None
        return cost + (upstream or 0)
    if (ticks := usage.get("cost_in_usd_ticks")) is not None:
        return ticks / 1e10
    return usage.get("cost.total_cost")


def _count(usage: dict[str, float], *paths: str) -> int:
    return int(next(filter(None, map(usage.get, paths)), 0))


def _numbers(usage: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """Every plausible count or price in it, by its dotted path."""
    numbers: dict[str, float] = {}
    for key, value in usage.items():
        if isinstance(value, dict):
            numbers |= _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, (int, float)) and 0 <= value < 2**53:
            numbers[prefix + key] = value
    return numbers
