"""A history of messages, regrouped as requests with the steps that were taken for each."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from retinue.models.base import Message
from retinue.models.history import text_of

HANDOFF_PREFIX = "transfer_to_"
VENDOR_KEY = "stepwise"

_FAILED = ("Error:", "Refused:", "Denied:")
_WAITING = re.compile(r"\b(pending|running|queued|in.progress|not (yet|ready)|try again|timed out)\b", re.I)
# The server would take <|im_start|> in a tool's result for the start of another speaker's turn.
_CONTROL_TOKEN = re.compile(r"<\|+(\w+)\|+>")


@dataclass
class Reasoning:
    """What was worked out before a move. It is journaled with the reply, as its `vendor` field."""

    weighed: list[str] | None = None
    """The tools with effects that the model was asked about, once it has been asked."""
    changes: dict[str, str] = field(default_factory=dict)
    """Those that the request asks for, each with its condition, or with an empty text."""
    checks: dict[str, list[str]] = field(default_factory=dict)
    """For each condition, the model's reason and its verdict: yes, no or unknown."""
    hint: str = ""
    """What the model was told before it chose, such as which ids are still missing."""
    is_impossible: bool = False
    """Whether the request is for a change that no tool makes."""
    was_pressed: bool = False
    """Whether it had to look something up, because its reply lacked a fact."""

    @classmethod
    def of(cls, message: Message) -> "Reasoning":
        return cls(**(message.get("vendor") or {}).get(VENDOR_KEY, {}))


@dataclass(frozen=True)
class Step:
    """A call that was made, and what came of it."""

    tool: str
    arguments: dict[str, Any]
    result: str
    reasoning: Reasoning = field(default_factory=Reasoning)

    @property
    def failed(self) -> bool:
        return self.result.startswith(_FAILED)

    @property
    def is_final(self) -> bool:
        """Whether the same call could only give the same result, unlike a poll or a transient failure."""
        return not (len(self.result) < 200 and _WAITING.search(self.result))

    @property
    def data(self) -> Any:
        """The result as JSON, if it is."""
        with suppress(ValueError, RecursionError):
            return json.loads(self.result)
        return self.result


@dataclass
class Exchange:
    """A request, the steps taken for it, and the answer if there is one yet."""

    request: str = ""
    steps: list[Step] = field(default_factory=list)
    answer: str = ""
    reasoning: Reasoning = field(default_factory=Reasoning)
    """Behind the answer or, until there is one, behind the next move."""
    corrections: list[tuple[str, str]] = field(default_factory=list)
    """Answers that the run sent back, each with its reason."""
    ways_back: set[str] = field(default_factory=set)
    """The handoffs that lead to an agent who has already passed this request on."""


@dataclass
class Conversation:
    instructions: str
    earlier: list[Exchange]
    current: Exchange

    @classmethod
    def read(cls, messages: Sequence[Message]) -> "Conversation":
        instructions, exchanges = "", [Exchange()]
        calls: dict[str, tuple[Message, Reasoning]] = {}
        for message in messages:
            role, text, last = message["role"], _text(message), exchanges[-1]
            if role in ("system", "developer"):
                instructions = paragraphs(instructions, text)
            elif role == "user" and message.get("nudge"):
                last.corrections.append((last.answer, text))
                last.answer = ""
            elif role == "user" and (last.answer or last.steps or last.ways_back):
                exchanges.append(Exchange(text))
            elif role == "user":
                last.request = paragraphs(last.request, text)
            elif role == "tool":
                call, reasoning = calls.get(message["tool_call_id"], ({"name": "tool"}, Reasoning()))
                if not call["name"].startswith(HANDOFF_PREFIX) or text.startswith(_FAILED):
                    last.steps.append(Step(call["name"], _arguments(call), text, reasoning))
            elif made := message.get("tool_calls"):
                calls |= {call["id"]: (call["function"], Reasoning.of(message)) for call in made}
                if any(call["function"]["name"].startswith(HANDOFF_PREFIX) for call in made):
                    last.ways_back.add(HANDOFF_PREFIX + message.get("sender", ""))
            else:
                last.answer, last.reasoning = paragraphs(last.answer, text), Reasoning.of(message)
        if exchanges[-1].answer:
            exchanges.append(Exchange("Continue."))
        return cls(instructions, exchanges[:-1], exchanges[-1])

    @property
    def exchanges(self) -> list[Exchange]:
        return [*self.earlier, self.current]

    @property
    def steps(self) -> list[Step]:
        return [step for exchange in self.exchanges for step in exchange.steps]

    @property
    def said(self) -> list[str]:
        return [self.instructions, *(exchange.request for exchange in self.exchanges)]

    def as_chat(self) -> list[Message]:
        """The prompt for a free answer. Results join the instructions, where the model does not echo them."""
        known = (f"{step.tool.replace('_', ' ').capitalize()}:\n{step.result}" for step in self.steps)
        system = paragraphs(*known, self.instructions)
        messages = [{"role": "system", "content": system}] if system else []
        waiting = ""
        for exchange in self.exchanges:
            waiting = paragraphs(waiting, exchange.request)
            if exchange.answer:
                messages.append({"role": "user", "content": waiting or "Begin."})
                messages.append({"role": "assistant", "content": exchange.answer})
                waiting = ""
        messages.append({"role": "user", "content": waiting or "Begin."})
        for draft, reason in self.current.corrections:
            messages += [
                {"role": "assistant", "content": draft or "..."},
                {"role": "user", "content": reason},
            ]
        return messages


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, (text.strip() for text in texts)))


def _arguments(call: Message) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # History that a program handed in may hold anything.
        return dict(json.loads(_CONTROL_TOKEN.sub(r"<\1>", call.get("arguments", ""))))
    return {}


def _text(message: Message) -> str:
    content = message.get("content") or ""
    text = _CONTROL_TOKEN.sub(r"<\1>", text_of(content))
    if isinstance(content, str) or all("text" in part for part in content):
        return text
    return paragraphs(text, "[An image was left out: this model takes none.]")
