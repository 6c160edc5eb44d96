"""Follows a turn's tool calls for signs that the model is getting nowhere. It is part of a run's state."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from retinue.journal.events import CallEnded

_VARIES = object()
_canonical = json.JSONEncoder(sort_keys=True).encode


@dataclass(slots=True)
class Progress:
    called: set[tuple[str, str]] = field(default_factory=set)
    """Each agent and tool that has been in a call."""
    repeats: list[list[CallEnded]] = field(default_factory=list)
    """The results of the latest replies in a row that only repeated calls and got the same results."""
    retries: Counter[str] = field(default_factory=Counter)
    """By tool, in how many replies it has raised `Retry` since it last succeeded."""
    last_results: list[CallEnded] = field(default_factory=list)
    _context: object = None
    _results: dict[tuple[str, str, str], object] = field(default_factory=dict)

    def add(self, calls: Sequence[tuple[dict[str, Any], CallEnded]], context: object) -> None:
        """Takes the arguments and the result of each call in one reply, and the context that they left."""
        results = self.last_results = [result for _, result in calls]
        self.called.update((result.agent, result.tool) for result in results)
        are_repeats = [self._is_repeat(arguments, result) for arguments, result in calls]
        before, self._context = self._context, context
        if all(are_repeats) and context is before:
            self.repeats.append(results)
        else:
            self.repeats = []
        for result in results:
            if result.outcome == "ok":
                del self.retries[result.tool]
        self.retries.update({result.tool for result in results if result.retry})

    def restart(self) -> None:
        """A person has spoken, and may have asked for the same again."""
        self.repeats, self.retries, self._results = [], Counter(), {}

    def _is_repeat(self, arguments: dict[str, Any], result: CallEnded) -> bool:
        """A call that has ever given another result, such as a roll of dice, is never one."""
        key = result.agent, result.tool, _canonical(arguments)
        is_repeat = self._results.get(key) == result.content
        self._results[key] = result.content if is_repeat or key not in self._results else _VARIES
        return is_repeat and not result.handoff and not result.retry
