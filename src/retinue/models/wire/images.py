"""Keeps from a model the images that it would refuse, and tells it that they were left out."""

import base64
import binascii
from collections.abc import Collection, Sequence
from typing import Any

from retinue.models.base import Message

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def with_image_types(messages: Sequence[Message], types: Collection[str]) -> tuple[list[Message], set[str]]:
    """The messages with only images of these types, and the types left out since the model last spoke."""
    copies, left_out = [], set[str]()
    for message in messages:
        if message["role"] == "assistant":
            left_out.clear()
        elif isinstance(message.get("content"), list):
            message = message | {
                "content": [_allowed_part(part, types, left_out) for part in message["content"]]
            }
        copies.append(message)
    return copies, left_out


def without_result_images(messages: Sequence[Message]) -> list[Message]:
    remark = _placeholder("the server refused it")
    return [
        message | {"content": [remark if "image_url" in part else part for part in message["content"]]}
        if message["role"] == "tool" and isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def _allowed_part(part: dict[str, Any], types: Collection[str], left_out: set[str]) -> dict[str, Any]:
    if "image_url" not in part or not (url := part["image_url"]["url"]).startswith("data:"):
        return part
    header, _, data = url.partition(",")
    declared = header.removeprefix("data:").partition(";")[0]
    kind = _real_type(data) or declared.lower().replace("/jpg", "/jpeg")
    if kind not in types:
        left_out.add(kind)
        return _placeholder(f"this model does not take {kind}")
    if kind == declared:
        return part
    return part | {"image_url": part["image_url"] | {"url": f"data:{kind};base64,{data}"}}


def _real_type(data: str) -> str | None:
    """Tools mislabel images, and Anthropic refuses one whose bytes are of another type than its label."""
    try:
        start = base64.b64decode(data[:16])
    except (binascii.Error, ValueError):
        return None
    if start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)


def _placeholder(reason: str) -> dict[str, Any]:
    return {"type": "text", "text": f"[An image was left out: {reason}.]"}
