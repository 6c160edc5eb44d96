"""What is known of vendors, servers and model families, as data."""

from dataclasses import dataclass, field
from typing import Any

from retinue.config.schema.llm import ApiName, PresetName


@dataclass(frozen=True)
class Preset:
    base_url: str | None = None
    key_variable: str | None = None
    host: str | None = None
    """A hosted vendor's domain. An address in it gets this preset unasked."""
    api: ApiName = "chat"
    key_header: str | None = None
    """Where the key goes, if not in `Authorization` as a bearer token."""
    price_list: str | None = None
    """The vendor's id in genai-prices."""
    has_responses: bool = False
    """The models in `NEEDS_RESPONSES_API` are asked through that API."""
    quirks: dict[str, Any] = field(default_factory=dict)


COMMON_IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"]

_HOSTED = {"schemas": "openai", "image_types": COMMON_IMAGES}
_OPENAI = {
    **_HOSTED,
    "max_tokens_field": "max_completion_tokens",
    "max_tools": 128,
    "response_format": "always",
}
_CLAUDE = {"schemas": "anthropic", "image_types": COMMON_IMAGES}
_GEMINI = {
    "schemas": "gemini",
    "image_types": ["image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"],
}
_MISTRAL = {"roles": "ordered", "short_call_ids": True}

PRESETS: dict[PresetName, Preset] = {
    "openai": Preset(
        "https://api.openai.com/v1", "OPENAI_API_KEY", "api.openai.com", price_list="openai",
        has_responses=True, quirks=_OPENAI,
    ),
    "azure": Preset(
        None, "AZURE_OPENAI_API_KEY", "openai.azure.com", key_header="api-key", price_list="azure",
        has_responses=True, quirks=_OPENAI,
    ),
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "api.anthropic.com", api="anthropic",
        price_list="anthropic", quirks={**_CLAUDE, "response_format": "always"},
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY",
        "generativelanguage.googleapis.com", price_list="google",
        quirks={**_GEMINI, "roles": "ordered", "thought_signatures": True},
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "api.mistral.ai", price_list="mistral",
        quirks={**_HOSTED, **_MISTRAL, "stream_usage": False, "reasoning_content": "refused"},
    ),
    "deepseek": Preset(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", "api.deepseek.com", price_list="deepseek",
        quirks={**_HOSTED, "reasoning_content": "required", "response_format": "never"},
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", "api.groq.com", price_list="groq",
        quirks={**_HOSTED, "max_tokens_field": "max_completion_tokens", "max_tools": 128},
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter.ai", price_list="openrouter",
        quirks=_HOSTED,
    ),
    "ollama": Preset("http://localhost:11434/v1"),
    "lmstudio": Preset("http://localhost:1234/v1"),
    "vllm": Preset("http://localhost:8000/v1"),
    "llamacpp": Preset("http://localhost:8080/v1"),
}  # fmt: skip

_GEMMA = r"gemma(?![-_ ]?[4-9](?![\d.]*b))"  # Gemma 4 has a tool role; gemma-7b is the first Gemma.


def _claude_from(major: int, minor: int) -> str:
    """A pattern for this version of Claude and all later ones. A date is not a minor version."""
    return rf"claude-[a-z]+-({major}[-.][{minor}-9](?!\d)|[{major + 1}-9](?!\d))"


FAMILIES: dict[str, dict[str, Any]] = {
    _GEMMA: {"roles": "alternating"},
    r"(mi|mini|code|dev|magi)stral|mixtral|pixtral": _MISTRAL,
    r"^(o[134]|gpt-[5-9])\b": {"max_tokens_field": "max_completion_tokens"},
    # These reason unless told otherwise. GPT-5.1 to 5.4 do so only when asked.
    r"^(o[134]\b|gpt-5($|-(?!chat)|\.[5-9]|\.\d-(pro|chat)|\.1-codex)|gpt-[6-9]\b)": {"temperature": False},
    r"^o1-(mini|preview)": {"system_role": False},
    r"(^|[/.])claude-": _CLAUDE,
    r"claude-3-(haiku|sonnet|opus)": {"default_max_tokens": 4096},
    _claude_from(4, 7): {"temperature": False, "default_max_tokens": 20_000},  # Thinking counts against it.
    _claude_from(5, 1): {"reasoning_content": "same_prompt"},
    rf"{_claude_from(5, 5)}|claude-(fable|mythos)": {"forced_calls": False},
    r"(^|/)gemini-": _GEMINI,
    r"^deepseek-(reasoner|v[4-9])": {"forced_calls": False},
}
"""Quirks that come with a model, wherever it is served, by a pattern in its name. Later rows win."""

NEEDS_RESPONSES_API = r"^gpt-(5\.[5-9]|[6-9]\b|daybreak|rosalind)|-pro\b|codex|deep-research|computer-use"
"""OpenAI's models that chat completions does not serve, or serves only without tools."""

TEMPLATE_DROPS_TOOLS = rf"(?<!function){_GEMMA}|smollm[23]|tinyllama|phi-?3"
TEMPLATE_OPENS_REASONING = r"deepseek-r1|qwq|qwen3.*thinking"
