"""What every tool looks like to the gate, whatever its source."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from retinue.models.base import ToolSpec
from retinue.tools.arguments import ArgumentChecker

Content = str | list[dict[str, Any]]
"""Text, or a list of `text` and `image_url` parts."""

Deps = TypeVar("Deps", default=Any)


def one_text_argument(name: str) -> dict[str, Any]:
    """The parameters of a tool that takes nothing else."""
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


@dataclass(slots=True)
class ToolResult:
    """What a tool returns when a plain value does not say enough."""

    content: Content = ""
    handoff: str | None = None
    """The agent who takes over."""
    load: tuple[str, ...] = ()
    """Tools to offer this agent from its next request on."""


@dataclass(slots=True)
class Context(Generic[Deps]):
    """What a tool or hook may know of the run. Indexing it reads and writes the context variables."""

    variables: dict[str, Any] = field(default_factory=dict)
    """The context variables, which are JSON and are journaled."""
    deps: Deps = None  # type: ignore[assignment]
    """The run's live objects, which are never stored. `Context[MyDeps]` gives them a type."""
    agent: str = ""
    """The name of the agent who made the call."""
    run_id: str = ""
    call_id: str = ""
    scopes: frozenset[str] = frozenset()
    """What the agent holds now: under delegation, only what everyone in the chain holds."""
    delegators: tuple[str, ...] = ()
    """The agents on whose behalf it acts, the first asker first."""
    approved: bool = False
    """Whether a person approved this very call."""
    call: "Callable[[str, dict[str, Any]], Awaitable[Content]] | None" = None
    """Calls another tool through the gate. Raises `ToolError` or `Refusal` as the model would be told."""
    user: str | None = None
    """The end user whom the run is for. Neither the model nor the context variables can change it."""
    caller: str | None = None
    """The client that named the user, when the team is served. A user is known by both."""

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, across crashes and workers."""
        return f"{self.run_id}:{self.call_id}"

    def __getitem__(self, name: str) -> Any:
        return self.variables[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.variables[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def get(self, name: str, default: Any = None) -> Any:
        return self.variables.get(name, default)


@dataclass(frozen=True, slots=True)
class Entry:
    """What search knows of a tool. Making one runs none of the tool's code."""

    name: str
    description: str
    parameters: dict[str, Any]
    scopes: frozenset[str] = frozenset()
    cost: float = 0
    """US dollars for one call."""
    read_only: bool = False


@dataclass(frozen=True)
class Tool:
    """A tool, ready to be called through the gate."""

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any], Context], Awaitable[Any]]
    """Takes checked arguments. Returns text, JSON or a `ToolResult`; raises `ToolError` or `Refusal`."""
    scopes: frozenset[str] = frozenset()
    approval: bool | str | Callable[..., Any] = False
    """Whether a person must approve a call, or the condition under which they must."""
    approval_note: str = ""
    """What the person should know before approving."""
    version: str = ""
    """An approval holds only while this stays the same, such as a hash of the tool's code."""
    idempotent: bool = False
    timeout: float | None = 120
    fallback: str | None = None
    examples: tuple[str, ...] = ()
    is_handoff: bool = False
    hidden: bool = False
    """Callable by name, but not offered to the model."""
    read_only: bool = False
    """It changes nothing, as with MCP's `readOnlyHint`. False means only that nobody has said so."""
    sequential: bool = False
    """It never runs beside another call of its reply."""
    preview: "Callable[[dict[str, Any]], Awaitable[Tool]] | None" = None
    """Gives the tool with the `approval_note` and `version` of one call, such as its diff."""

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(
            self.name, self.description, self.parameters, self.examples, self.is_handoff, self.read_only
        )

    @cached_property
    def check(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """Returns the arguments as the tool should get them, or raises `ToolError`."""
        return ArgumentChecker(self.parameters)
