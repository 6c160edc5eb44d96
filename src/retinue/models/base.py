"""The interface between a run and a model."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, Any]
"""A message in the form of OpenAI's chat completions, which is how all history is kept.

`content` is text or a list of `text` and `image_url` parts. A tool call's `arguments` is always a
string that holds a JSON object, and its id is unique in the history. These keys are Retinue's own
and are never sent as they are: `sender` (the agent), `tool_name`, `remote_context`, `truncated`,
`nudge` (the cause, on a user message that Retinue wrote to send the model back), and `vendor` (on an
assistant message or one of its calls: whatever the adapter put in `Reply.vendor` or `Call.vendor`).
"""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model is told of it. Adapters alias names that a server would refuse."""

    name: str
    description: str
    parameters: dict[str, Any]
    examples: tuple[str, ...] = ()
    """Typical requests that call for this tool."""
    is_handoff: bool = False
    read_only: bool = False
    """Declared to change nothing, so that a call needs no order from the user."""


@dataclass(slots=True)
class Request:
    """What a model is asked."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str | None = None
    """auto, none, required or a tool's name."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that an answer must fit."""
    agent: str = ""
    seconds_left: float = float("inf")
    """Until the run's time limit. Waiting to retry past it is pointless."""
    on_text: Callable[[str], None] | None = field(default=None, repr=False)
    """Receives the visible answer piece by piece. None when nobody is watching."""
    extra: dict[str, Any] | None = None
    """More fields for this one request's body, such as a grammar."""
    prefill: str = ""
    """The start of the reply, for a server that continues a last assistant message."""
    on_wait: Callable[[str], Awaitable[None]] | None = field(default=None, repr=False)
    """Is told why, before a wait for another attempt that is long enough to be noticed."""


@dataclass(slots=True)
class Call:
    """A model's request to run a tool."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    """The server's id. The run replaces one that is empty or already used."""
    vendor: dict[str, Any] | None = None


@dataclass(slots=True)
class Reply:
    """A whole, sound reply. For a broken one a model retries, and in the end raises `ModelError`."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """US dollars, where the price is known."""
    truncated: bool = False
    """The text was cut short, as by `max_tokens`."""
    model: str = ""
    vendor: dict[str, Any] | None = None
    """JSON that the same endpoint wants back later, such as its reasoning."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as a fallback taken or a prompt that the server cut."""
    cached_tokens: int = 0
    """How many of `input_tokens` the server read from its cache."""
    cache_write_tokens: int = 0
    """How many of `input_tokens` the server wrote to its cache."""
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    """One entry for each token, where `Request.extra` asked for them."""
    billing: dict[str, Any] = field(default_factory=dict)
    """What else decides the price, such as the service tier or the number of web searches."""
    is_free: bool = False
    """Nobody bills for this model, so it needs no price."""
    also_billed: list["Reply"] = field(default_factory=list)
    """The counts and costs of other requests behind this reply, such as one before a fallback."""


class Model(Protocol):
    """Anything that can answer a request. It may also have a `context_window`, in tokens."""

    async def complete(self, request: Request) -> Reply: ...
