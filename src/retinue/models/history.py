"""Reshapes stored history for one request, into what this server takes. What is stored never changes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from retinue.config.schema.llm import Quirks
from retinue.models.base import Message
from retinue.models.names import Aliases, call_id

Content = str | list[dict[str, Any]]

_USER_BRIDGE = {"role": "user", "content": "Continue."}
_ASSISTANT_BRIDGE = {"role": "assistant", "content": "Noted."}


def portable(messages: Sequence[Message], aliases: Aliases, quirks: Quirks, origin: str) -> list[Message]:
    """Copies with only what may be sent, and under `vendor` only what came from this endpoint."""
    copies = []
    for message in messages:
        role, content = message["role"], message.get("content") or ""
        if not isinstance(content, str):
            content = _plain_content(content, quirks.images and role != "assistant")
        if quirks.null_content and role != "assistant" and isinstance(content, str) and not content.strip():
            content = "(empty)"
        copy = {"role": "system" if role == "developer" else role, "content": content}
        if role == "tool":
            copy["tool_call_id"] = call_id(message["tool_call_id"], short=quirks.short_call_ids)
        elif role == "assistant":
            if calls := message.get("tool_calls"):
                copy["tool_calls"] = [_portable_call(call, aliases, quirks, origin) for call in calls]
            elif not text_of(content).strip():
                continue
            _copy_vendor_fields(message, copy, origin)
        copies.append(copy)
    return copies


def _portable_call(call: Message, aliases: Aliases, quirks: Quirks, origin: str) -> Message:
    function = call["function"]
    copy = {
        "id": call_id(call["id"], short=quirks.short_call_ids),
        "type": "function",
        "function": {
            "name": aliases.sent(function["name"]),
            "arguments": _as_json_object(function.get("arguments")),
        },
    }
    _copy_vendor_fields(call, copy, origin)
    return copy


def _copy_vendor_fields(stored: Message, copy: Message, origin: str) -> None:
    if (vendor := stored.get("vendor")) and origin in vendor:
        copy["vendor"] = vendor[origin]


def _as_json_object(arguments: Any) -> str:
    """History that a program handed in may hold what no server would parse."""
    try:
        return arguments if isinstance(from_json(arguments), dict) else "{}"
    except (ValueError, TypeError):
        return "{}"


def _plain_content(parts: list[dict[str, Any]], images: bool) -> Content:
    """Plain text where there is nothing else, since some servers take no list."""
    if images and any(part.get("type") != "text" for part in parts):
        return [part for part in parts if part.get("text", "image").strip()]
    return "\n".join(part.get("text", "[An image was left out: this model takes none.]") for part in parts)


def text_of(content: Content) -> str:
    return (
        content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
    )


def parts_of(content: Content) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return content


def in_role_order(messages: Iterable[Message], quirks: Quirks) -> list[Message]:
    if quirks.roles == "alternating":
        messages = without_tool_role(images_after_results(messages))
    if quirks.roles == "any" and quirks.system_role:
        return list(messages)
    return in_turn(list(messages), system_role=quirks.system_role)


def images_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """In chat completions a result holds only text, so its images follow in a user message."""
    images: list[dict[str, Any]] = []
    for message in messages:
        if images and message["role"] != "tool":
            yield _shown(images)
            images = []
        if message["role"] == "tool" and not isinstance(message["content"], str):
            images += [part for part in message["content"] if "text" not in part]
            message = {**message, "content": text_of(message["content"]) or "The image follows."}
        yield message
    if images:
        yield _shown(images)


def _shown(images: list[dict[str, Any]]) -> Message:
    return {"role": "user", "content": [{"type": "text", "text": "From the tool's result:"}, *images]}


def in_turn(
    messages: list[Message], *, system_role: bool = True, bridge_results: bool = True
) -> list[Message]:
    """One system message, then a user's, never two from one side together, and not the assistant's last."""
    system = [message for message in messages if message["role"] == "system"]
    if not system_role:
        system = [{**message, "role": "user"} for message in system]
    groups: list[list[Message]] = []
    for message in (*system, *(message for message in messages if message["role"] != "system")):
        role, last = message["role"], groups[-1][-1]["role"] if groups else "system"
        if groups and role == last and role != "tool":
            groups[-1].append(message)
            continue
        if role == "assistant" and last == "system":
            groups.append([_USER_BRIDGE])
        elif role == "user" and last == "tool" and bridge_results:
            groups.append([_ASSISTANT_BRIDGE])
        groups.append([message])
    if not groups or groups[-1][-1]["role"] not in ("user", "tool"):
        groups.append([_USER_BRIDGE])
    return [_merged(group) for group in groups]


def _merged(group: list[Message]) -> Message:
    contents = [message["content"] for message in group]
    if all(isinstance(content, str) for content in contents):
        return {**group[-1], "content": "\n\n".join(filter(None, contents))}
    return {**group[-1], "content": [part for content in contents for part in parts_of(content)]}


def without_tool_role(messages: Iterable[Message]) -> Iterator[Message]:
    """Calls as the assistant's text and results as the user's, for a template that knows neither."""
    names: dict[str, str] = {}
    for message in messages:
        if message["role"] == "tool":
            name = names.get(message["tool_call_id"], "the tool")
            yield {"role": "user", "content": f"Result of {name}:\n{message['content']}"}
        elif calls := message.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in calls}
            lines = [text_of(message["content"]), *(_written(**call["function"]) for call in calls)]
            yield {"role": "assistant", "content": "\n".join(filter(None, lines))}
        else:
            yield message


def _written(name: str, arguments: str) -> str:
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'
