"""Fits a conversation into a model's window, and assembles the prompt."""

from collections.abc import Sequence
from itertools import takewhile

from retinue.models.base import Message

BYTES_PER_TOKEN = 3.5
TOKENS_PER_MESSAGE = 4
TOKENS_PER_IMAGE = 1000
TOKENS_WORTH_CLEARING = 60

TRIM_MARK = {
    "role": "system",
    "content": "[Older messages are left out to save room. Do not guess what they said: look again, or ask.]",
}


def tokens_in_text(text: str) -> float:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) / BYTES_PER_TOKEN


def tokens_in(message: Message) -> float:
    content = message.get("content") or ""
    if isinstance(content, str):
        tokens = tokens_in_text(content)
    else:
        tokens = sum(tokens_in_text(part["text"]) if "text" in part else TOKENS_PER_IMAGE for part in content)
    for call in message.get("tool_calls") or ():
        tokens += TOKENS_PER_MESSAGE + tokens_in_text(call["function"]["arguments"])
    return tokens + TOKENS_PER_MESSAGE


def last_request_in(messages: Sequence[Message]) -> int:
    """Where the user's latest message stands. A nudge is not one."""
    asked = (i for i in reversed(range(len(messages))) if messages[i]["role"] == "user")
    return next((i for i in asked if "nudge" not in messages[i]), 0)


def ranges_to_leave_out(
    messages: Sequence[Message], request: int, budget: float, earliest: int = 0
) -> list[list[int]]:
    """The oldest messages go first. The latest request, at index `request`, and the latest step always stay.

    A call is never parted from its results, and what is left starts with a user's message.
    """
    spent, start = tokens_in(messages[request]) if messages else 0, len(messages)
    for index in reversed(range(earliest, len(messages))):
        spent += 0 if index == request else tokens_in(messages[index])
        role = messages[index]["role"]
        if role == "user" or index in (0, earliest) or (role == "assistant" and index > request):
            if spent > budget and start < len(messages):
                break
            start = index
    return ranges_before(start, request)


def ranges_before(start: int, request: int) -> list[list[int]]:
    """All messages before `start` but the latest request."""
    ranges = [[0, min(start, request)], [request + 1, start]]
    return [[first, end] for first, end in ranges if first < end]


def cleared(message: Message) -> Message:
    """A long tool result without its content. Any other message stays as it is."""
    if message["role"] != "tool" or tokens_in(message) < TOKENS_WORTH_CLEARING:
        return message
    content = message["content"]
    start = f" It began: {content[:80]}" if isinstance(content, str) else ""
    return message | {"content": f"[This old result is cleared to save room.{start}]"}


def assemble(preamble: list[Message], messages: list[Message], left_out: list[list[int]]) -> list[Message]:
    """The prompt as it is sent, with at most one system message at its head."""
    system = list(takewhile(lambda message: message["role"] == "system", preamble))
    text = "\n\n".join(message["content"] for message in system if message["content"])
    prompt = [{"role": "system", "content": text}] if text else []
    prompt += preamble[len(system) :]
    position = 0
    for first, end in left_out:
        prompt += messages[position:first]
        position = end
    return prompt + messages[position:]
