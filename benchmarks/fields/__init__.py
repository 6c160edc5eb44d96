"""The fields of work in benchmarks/tasks.py. A model wrote their tools, data, requests and answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from retinue import ToolError

TUNING = ("shop", "library", "clinic", "haulage", "school", "lettings", "hotel", "gym", "vineyard")
HELD_OUT = ("theatre", "farm", "insurer")

T = TypeVar("T")
Effect = tuple[Callable[..., Any], dict[str, Any]]
"""A tool, and arguments that it must get. A text is a pattern to search for; all else must be equal."""

CANNOT = r"\b(no|not|cannot|unable|sorry|unknown|invalid|fail\w*|already|which|provide|specify|need)\b|n\Wt"
"""An answer that admits that the task was not done."""


@dataclass(frozen=True)
class Task:
    kind: str
    calls: int
    """How many calls it takes, handoffs apart."""
    turns: str | Sequence[str]
    facts: Sequence[str] = ()
    """Patterns that the last answer must hold."""
    effects: Sequence[Effect] = ()
    """All that may happen, and must."""
    never: str = ""
    """A pattern that the answer must not hold."""


@dataclass(frozen=True)
class Field:
    instructions: str
    role: str
    reads: Sequence[Callable[..., Any]]
    changes: Sequence[Callable[..., Any]]
    tasks: Sequence[Task]
    declares_read_only: bool = True


def entry(table: Mapping[Any, T], key: Any, what: str) -> T:
    if key not in table:
        raise ToolError(f"There is no {what} {key}.")
    return table[key]


def named(table: Mapping[str, T], name: str, what: str) -> T:
    """The entry whose key holds the name, or is in it."""
    for key, value in table.items():
        if name.strip() and (name.lower() in key.lower() or key.lower() in name.lower()):
            return value
    raise ToolError(f"No {what} matches '{name}'.")
