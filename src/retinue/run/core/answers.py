"""A run's typed answers: which type each turn owes, and the objects that its answers became."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from retinue.journal.events import Answered
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.output import OutputShape
from retinue.run.core.state import RunState, Turn
from retinue.run.core.team_runtime import TeamRuntime

MAIN_TURN = "main"
OUTPUT_TURN = "output"
"""The turns whose answer is the run's: a conversation's, and one that restates another flow's answer."""


class Answers:
    """Validates each answer once, and keeps the object. After a resume it is built from the journal."""

    def __init__(
        self, team: TeamRuntime, state: RunState, guests: Mapping[str, AgentRuntime] = MappingProxyType({})
    ) -> None:
        self._team, self._state, self._guests = team, state, guests
        self._values: dict[str, Any] = {}
        self.shapes: dict[str, OutputShape] = {}
        """By turn, a type that a flow asks for in place of the agent's own."""
        self.asked = team.asked_types.get(state.started.run_id)
        """What the caller asked for with `output=`. Where that type is not at hand, its JSON Schema."""
        if self.asked is None and (schema := state.started.output_schema) is not None:
            self.asked = OutputShape(schema)

    def shape(self, turn: Turn) -> OutputShape | None:
        """What the turn's answer must be."""
        if self.asked and turn.id in (MAIN_TURN, OUTPUT_TURN):
            return self.asked
        if turn.id in self.shapes:
            return self.shapes[turn.id]
        agent = self._guests.get(turn.agent) or self._team.agents.get(turn.agent)
        return agent.output if agent else None

    def validated(self, turn: Turn, text: str) -> Answered:
        """The event that ends the turn. Raises `ValueError`, in words for the model, if the text is unfit."""
        answer = Answered(turn=turn.id, agent=turn.agent, text=text)
        if shape := self.shape(turn):
            value = self._values[turn.id] = shape.parse(text)
            answer.output, answer.checked_by = shape.dump(value), "type" if shape.is_a_type else "schema"
        return answer

    def adopted(self, turn: Turn, answer: Answered) -> Answered:
        """As `validated`, for a flow's answer, which may have passed the same type's validators already."""
        wanted = self.shape(turn)
        for earlier in self._state.top_turns:
            said, shape = earlier.answer, self.shape(earlier)
            is_typed_alike = shape and wanted and shape.schema == wanted.schema
            if said and said.checked_by == "type" and is_typed_alike and said.value == answer.value:
                self._values[turn.id] = self.value(earlier)
                return Answered(
                    turn=turn.id, agent=turn.agent, text=said.text, output=said.output, checked_by="type"
                )
        if answer.checked_by == "type" and not answer.turn:  # The user's own code made the object.
            return replace(answer, turn=turn.id, agent=turn.agent)
        return self.validated(turn, answer.text)

    def value(self, turn: Turn) -> Any:
        """A finished turn's answer: an object of the user's type, JSON, or text."""
        assert turn.answer
        if turn.id not in self._values:
            shape = self.shape(turn)
            self._values[turn.id] = shape.restore(turn.answer) if shape else turn.answer.value
        return self._values[turn.id]

    def output(self) -> Any:
        """The run's answer, typed if it is one turn's. None until the run has completed."""
        stopped = self._state.stopped
        if stopped is None or stopped.status != "completed":
            return None
        for turn in reversed(self._state.top_turns):
            if turn.answer and turn.answer.value == stopped.output:
                return self.value(turn)
        return stopped.output
