"""A finished trial, as scorers and reports see it."""

from dataclasses import dataclass
from typing import Any

from retinue.config.schema import TeamConfig
from retinue.experiments.cases import Case, as_text
from retinue.journal.events import CallEnded, CallStarted, Event
from retinue.run.core.result import Result


@dataclass(frozen=True, slots=True)
class Trial:
    case: Case
    team: TeamConfig
    result: Result
    events: list[Event]

    @property
    def text(self) -> str:
        return as_text(self.result.output)

    @property
    def failure(self) -> str | None:
        """Why there is no answer. Nobody attends a trial, so one that waits for a person has none."""
        if self.result.status == "completed":
            return None
        if self.result.pending:
            return f"The run waits for a person to decide on {self.result.pending[0].tool}."
        return self.result.error or f"The run was {self.result.status}."

    @property
    def calls(self) -> list[dict[str, Any]]:
        """Every call, a delegate's too. `arguments` is None for one that the gate did not let start."""
        arguments = {event.call: event.arguments for event in self.events if isinstance(event, CallStarted)}
        return [
            {
                "agent": event.agent,
                "tool": event.tool,
                "arguments": arguments.get(event.call),
                "result": event.content,
                "outcome": event.outcome,
                "handoff": event.handoff,
            }
            for event in self.events
            if isinstance(event, CallEnded)
        ]

    @property
    def usage(self) -> dict[str, float | None]:
        """What is recorded of every trial, whatever the scorers."""
        usage = self.result.usage
        return {
            "failed": float(self.failure is not None),
            "tokens": usage.input_tokens + usage.output_tokens,
            "cost": usage.cost,
            "seconds": usage.seconds,
            "steps": usage.steps,
            "refused_calls": sum(call["outcome"] in ("refused", "denied") for call in self.calls),
        }


USAGE_METRICS = ("failed", "tokens", "cost", "seconds", "steps", "refused_calls")
