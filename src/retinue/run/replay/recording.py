"""A stored run, indexed by what was asked and what came back."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from retinue.journal import events as ev
from retinue.models.base import Message
from retinue.run.core.state import Earlier, fold


@dataclass(slots=True)
class Step:
    """One model call."""

    preamble: list[Message]
    tools: list[dict[str, Any]]
    first_new: int
    """The first of the turn's messages that the step before did not see."""
    message_count: int
    reply: ev.ModelReplied
    added_by_person: list[str] = field(default_factory=list)
    """Messages that came after the reply."""


class Recording:
    def __init__(self, events: list[ev.Event], earlier: Earlier | None = None) -> None:
        self.state = fold(events[:1], earlier)
        self.steps: dict[str, list[Step]] = defaultdict(list)
        self.arguments: dict[str, dict[str, Any]] = {}
        self.decisions: dict[str, ev.CallDecided] = {}
        self.context_changes: dict[str, list[ev.ContextChanged]] = defaultdict(list)
        """By the model's call, with those of the calls that its tool made."""
        self.failures: dict[str, str] = {}
        """By turn, why a workflow's step failed."""
        self.failed_passes = 0
        """How often a workflow was resumed to try failed steps again."""
        self._last_turn: dict[str, str] = {}
        self._has_reopened = False
        for previous, event in pairwise(events):
            self._index(event, previous)
            self.state.apply(event)

    def _index(self, event: ev.Event, previous: ev.Event) -> None:
        match event:
            case ev.ModelReplied() if not self.state.turns[
                event.turn
            ].is_within_move:  # The outcome stands in.
                turn, steps = self.state.turns[event.turn], self.steps[event.turn]
                first_new = steps[-1].message_count if steps else 0
                steps.append(
                    Step(turn.preamble or [], turn.tools or [], first_new, len(turn.messages), event)
                )
            case ev.MessageAdded(source="person") if self.steps[event.turn]:
                self.steps[event.turn][-1].added_by_person.append(event.message["content"])
            case ev.TurnBegan(parent=None):
                self._last_turn[event.step] = event.turn
            case ev.StepFailed() if event.step in self._last_turn:
                self.failures[self._last_turn[event.step]] = event.error
            case ev.StepEnded() if isinstance(previous, ev.ContextChanged):
                self.context_changes[event.step].append(previous)
            case ev.StepReopened():
                self._has_reopened = True
            case ev.RunResumed():
                self.failed_passes += self._has_reopened
                self._has_reopened = False
            case ev.CallStarted():
                self.arguments[event.call] = event.arguments
            case ev.CallDecided():
                self.decisions[event.call] = event
            case ev.CallEnded() if isinstance(previous, ev.ContextChanged):
                whole = {path[0]: self.state.context[path[0]] for _, path, _ in previous.edits}
                change = replace(previous, values=previous.values | whole)
                self.context_changes[event.call.partition(".")[0]].append(change)
