"""Reads a server's quirks from its refusals, so that a server or model that no preset knows works too."""

import re
from collections.abc import Iterator
from typing import Any

from retinue.models.presets import COMMON_IMAGES

_UNWANTED = r"(not (support|permit|allow)|unsupported|unrecognized|unknown|unexpected|extra.?(forbid|input))"
_UNKNOWN_FIELD = (
    r"(unknown|unsupported|unrecognized) (request )?(field|parameter|argument)( supplied)?\W+{}\b"
)

_RULES: list[tuple[str, Any, str]] = [
    ("roles", "alternating",
        r"(must|should|have to) alternate|alternating (roles|user)|only user and assistant roles"),
    ("roles", "ordered", r"expected last role|unexpected role|system message must be (at the begin|first)"),
    ("system_role", False,
        r"system role (is )?not supported|developer instruction is not enabled|not support \W*system"),
    ("short_call_ids", True, r"call.?id.{0,120}(\b9\b|nine)"),
    ("default_max_tokens", int, r"max_tokens: \d+ > (\d+)"),
    ("max_tokens_field", "max_completion_tokens", rf"max_completion_tokens|max_tokens\W+(is )?{_UNWANTED}"),
    ("max_tokens_field", "max_tokens", r"max_completion_tokens"),
    ("stream_usage", False, r"stream_options|include_usage"),
    ("streaming", False,
        rf"verified to stream|\bstream(ing)?\W+(is |does )?{_UNWANTED}|{_UNWANTED}.{{0,20}}\bstream"),
    ("temperature", False,
        rf"temperature.{{0,60}}(deprecated|{_UNWANTED}|\bonly\b|cannot both)"
        rf"|{_UNWANTED}.{{0,40}}temperature"),
    ("forced_calls", False, r"tool.choice|forced (tool|function)"),
    ("reasoning_content", "same_prompt", r"bound to a different conversation"),
    ("reasoning_content", "refused",
        rf"(reasoning_|encrypted.)content.{{0,80}}({_UNWANTED}|could not be)"
        rf"|{_UNWANTED}.{{0,120}}reasoning_content"
        r"|invalid \W?(signature|data)\W? in \W?(redacted_)?thinking"
        r"|thinking\W? blocks .{0,60}cannot be modified|provided without its required"),
    ("omit", ["include"], _UNKNOWN_FIELD.format("include")),
    ("omit", ["store"], _UNKNOWN_FIELD.format("store")),
    ("omit", ["include", "store"], _UNKNOWN_FIELD.format("(include|store)")),
    ("reasoning_content", "required",
        r"missing\W+reasoning_content|reasoning_content.{0,60}(must be|missing)"),
    ("thought_signatures", True, r"missing.{0,20}thought.?signature"),
    ("prompt_cache", False, r"cache_control|prompt caching"),
    ("max_description", int, r"description.{0,60}too long.{0,60}maximum length (\d+)"),
    ("schemas", "anthropic",
        r"input_schema|property keys should match|additionalProperties\W+ must be explicitly"),
    ("schemas", "gemini", r"function_?declarations|response_schema"),
    ("schemas", "openai", r"invalid (json )?schema for|invalid.function.parameters"),
    ("response_format", "never",
        r"response.(format|schema|mime)|json.(schema|mode)|output.(config|format)|text\.format"
        r"|structured output|grammar is too large|schema is too complex|schemas contains? too many"),
    ("image_types", COMMON_IMAGES, r"media_type|mime.?type|unsupported image|image.(format|type)"),
    ("images", False,
        r"image.{0,40}(not|only) supported|(not|no endpoints.*) support.{0,20}(image|vision)"
        r"|unknown variant \W?image_url|content\W* must be a string"),
    ("null_content", True, r"(content|text)\b.{0,80}(blank|empty|at least 1 char)|empty.{0,30}content"),
]  # fmt: skip
"""A quirk, its value, and the pattern in a refusal that calls for it. `int` stands for the number matched."""

_TOOL_MESSAGES_REFUSED = ("roles", "alternating", r"role|tool|template|alternat")

NEEDS_RESPONSES = re.compile(
    r"(use|only supported in|supported only in) (the )?\W?(/?v1/responses|responses api)", re.I
)
BAD_IMAGE = re.compile(
    r"(process|invalid|unsupported|download\w*).{0,30}image|image.{0,60}(exceed|invalid|too large)", re.I
)


def suggested_quirks(said: str, *, tool_messages_on_trial: bool) -> Iterator[tuple[str, Any]]:
    """The quirks, with their values, that might answer this refusal; the likeliest first."""
    for quirk, value, pattern in [*_RULES, _TOOL_MESSAGES_REFUSED] if tool_messages_on_trial else _RULES:
        if found := re.search(pattern, said, re.IGNORECASE):
            yield quirk, int(found[1]) if value is int else value
