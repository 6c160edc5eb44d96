"""A finished trial, as scorers and reports see it."""

from dataclasses import dataclass
from typing import Any

from retinue.config.schema import TeamConfig
from retinue.experiments.cases import Case, as_text
from retinue.journal.events import CallEnded, CallStarted, Event
from retinue.models.base import Message
from retinue.run.core.result import Result

USAGE_METRICS = ("failed", "tokens", "cost", "seconds", "steps", "refused_calls")


@dataclass(frozen=True, slots=True)
class Trial:
    case: Case
    team: TeamConfig
    results: list[Result]
    """One for each turn of the conversation."""
    events: list[Event]
    deps: Any = None
    simulator_error: str | None = None

    @property
    def result(self) -> Result:
        return self.results[-1]

    @property
    def text(self) -> str:
        return as_text(self.result.output)

    @property
    def said(self) -> str:
        """The last answer, or all of them for a simulated user, to whom the last is often a goodbye."""
        return "\n\n".join(as_text(each.output) for each in self.results) if self.case.brief else self.text

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, with the calls and their results."""
        histories = [turn.history for turn in self.case.turns]
        return [
            message
            for index, result in enumerate(self.results)
            for message in (*(histories[index] if index < len(histories) else ()), *result.messages)
        ]

    @property
    def failure(self) -> str | None:
        """Why there is no answer."""
        if self.simulator_error or self.result.status == "completed":
            return self.simulator_error
        if self.result.pending:
            tool = self.result.pending[0].tool
            return f"The run waits for a person to decide on {tool}. Say what they decide with `approve`."
        return self.result.error or f"The run was {self.result.status}."

    @property
    def calls(self) -> list[dict[str, Any]]:
        """Every call, a delegate's too. `arguments` is None for one that the gate did not let start."""
        calls, arguments = [], {}
        for event in self.events:
            if isinstance(event, CallStarted):
                arguments[event.call] = event.arguments
            elif isinstance(event, CallEnded):
                calls.append(
                    {
                        "agent": event.agent,
                        "tool": event.tool,
                        "arguments": arguments.pop(event.call, None),
                        "result": event.content,
                        "outcome": event.outcome,
                        "handoff": event.handoff,
                    }
                )
        return calls

    @property
    def usage(self) -> dict[str, float | None]:
        """What is recorded of every trial, whatever the scorers."""
        used = [result.usage for result in self.results]
        costs = [usage.cost for usage in used if usage.cost is not None]
        return {
            "failed": float(self.failure is not None),
            "tokens": sum(usage.input_tokens + usage.output_tokens for usage in used),
            "cost": sum(costs) if costs and not any(usage.unpriced for usage in used) else None,
            "seconds": sum(usage.seconds for usage in used),
            "steps": sum(usage.steps for usage in used),
            "refused_calls": sum(call["outcome"] in ("refused", "denied") for call in self.calls),
        }
