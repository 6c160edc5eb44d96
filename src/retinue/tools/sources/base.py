"""The one interface behind which every source of tools stands."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from retinue.errors import ToolError
from retinue.tools.base import Context, Entry, Tool

SUMMARY_CHARACTERS = 160
MAX_USERS_KEPT = 500

T = TypeVar("T")


class BadCall(ToolError):
    """The fault lies in this one call, so it does not count against the tool's track record."""


class Source(ABC):
    """A changing set of tools, such as a folder or a server."""

    trust: Literal["once approved", "until changed", "always"] = "always"
    needs_approval: bool | str | Callable[..., Any] = False
    """Whether a person must approve each call of any of its tools."""
    owner = ""
    """Set if its tools are listed for one user alone: what the keys of that user's records start with."""
    is_sequential = False

    def __init__(self, name: str, scopes: Iterable[str] = ()) -> None:
        self.name = name
        self.scopes = frozenset(scopes)
        """The source is not even consulted for an agent that lacks one of these."""
        self.entries: Mapping[str, Entry] = {}
        """Replaced when anything changes and never edited, so that `is` tells whether it has."""
        self.faults: Sequence[str] = ()
        """What is broken now, each with its place and cause."""

    @abstractmethod
    async def refresh(self, context: Context) -> None:
        """Bring `entries` and `faults` up to date. Quick when nothing has changed."""

    @abstractmethod
    def tool(self, name: str) -> Tool:
        """The entry as it is at this moment, ready to call. Raises `ToolError` if it is broken."""

    async def seen_by(self, context: Context) -> "Source":
        """The source as the run's user sees it: itself, unless users may be told different things."""
        return self

    async def aclose(self) -> None:  # noqa: B027
        """Let go of processes and connections. A later `refresh` opens them again."""


class TokenFor(Protocol):
    async def __call__(
        self, context: Context, audience: str, scopes: frozenset[str], /, *, fresh: bool = False
    ) -> str:
        """The bearer token of the agent in `context`."""


def kept(recent: dict[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    """One user's entry in a cache, from which the longest unused are dropped."""
    value = recent[key] = recent.pop(key, None) or make()
    for oldest in list(recent)[:-MAX_USERS_KEPT]:
        recent.pop(oldest, None)
    return value


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def summary(description: str) -> str:
    """One short line, for a list of matches."""
    line = " ".join(description[: SUMMARY_CHARACTERS * 10].split())
    return line if len(line) <= SUMMARY_CHARACTERS else f"{line[: SUMMARY_CHARACTERS - 3]}..."
