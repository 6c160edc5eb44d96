"""What a caller gets back from a run."""

from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Generic, TypeAlias, _SpecialForm

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from retinue.errors import RetinueError
from retinue.journal.events import CallWaiting, Status
from retinue.models.base import Message
from retinue.run.core.state import RunState, Turn

WAITS = "This waits for a person."

Output = TypeVar("Output", default=Any, covariant=True)
OutputType: TypeAlias = type[Output] | TypeAdapter[Output] | dict[str, Any] | UnionType | _SpecialForm | None
"""What `output=` takes: a type, a JSON Schema, or a form such as `Literal[...]`."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run has used. A step is one model call."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """US dollars, where the price is known."""
    steps: int = 0
    seconds: float = 0
    unpriced: int = 0
    """How many model calls `cost` leaves out, since their price is not known."""


@dataclass(frozen=True)
class Source:
    """A passage of a document that an answer rests on."""

    file: str
    """The path inside the folder of documents."""
    place: str
    """Where in the file: the headings above it, a page or a line."""
    label: str
    """What stands between square brackets where the answer cites it."""
    documents: str
    """The name of the entry under `documents`."""
    cited: bool = False
    """False where the answer cites nothing, and this is merely what a search showed the agent."""


@dataclass(slots=True)
class Result(Generic[Output]):
    """How a run stands. `Result[T]` is that of a run with `output=T`."""

    run_id: str
    status: Status
    output: Output
    """The answer: text, or with an output schema its JSON or pydantic object. None until completed."""
    agent: str
    """Who answered, or was working when the run stopped."""
    messages: list[Message]
    """What this run added to the conversation, starting with the input."""
    usage: Usage
    pending: list[CallWaiting] = field(default_factory=list)
    """What a waiting run needs a person to decide."""
    error: str | None = None
    """Why the run failed."""
    context: dict[str, Any] = field(default_factory=dict)
    """The context variables, as the run left them."""
    truncated: bool = False
    """The answer ended at `max_tokens`."""
    steps: dict[str, Any] = field(default_factory=dict)
    """By name, the last value of each finished step of a workflow, as JSON. Inside `for_each`, a list."""
    stop_reason: str | None = None
    """Why the rounds ended: `max_turns`, `stop_on`, `stop_when` or `policy`."""
    sources: list[Source] = field(default_factory=list)
    """The passages that the answer cites. In rounds or a workflow, those of every contribution."""

    def to_dict(self) -> dict[str, Any]:
        """As `retinue run --json` prints it."""
        shown = ("agent", "tool", "arguments", "reason", "note")
        pending = [{"id": asked.call} | {key: getattr(asked, key) for key in shown} for asked in self.pending]
        plain: dict[str, Any] = to_jsonable_python(self, by_alias=True)
        return plain | {"pending": pending}


class RunFailed(RetinueError):
    """The run stopped without an answer. It is in the journal, and can be resumed."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"Run {result.run_id} {result.status}: {result.error}")
        self.result = result


def messages_of(state: RunState, *, for_session: bool = False) -> list[Message]:
    """What the run has added to the conversation. `for_session` also says which calls still wait."""
    messages = [{"role": "user", "content": state.started.input}] if state.started.input else []
    if state.workflow:  # Its steps are its own business.
        answer = state.flow_ended.answer if state.flow_ended else for_session and WAITS
        return messages + (
            [{"role": "assistant", "content": answer, "sender": state.agent}] if answer else []
        )
    for turn in state.top_turns:
        # A draft is not an answer yet: a hook may have refused it.
        messages += [each for each in turn.messages[len(turn.began.messages) :] if each is not turn.draft]
        if for_session and turn.calls:
            messages += _while_waiting(turn)
    return messages


def _while_waiting(turn: Turn) -> list[Message]:
    waits = "Not done yet: this call waits for a person's decision. Do not make it again."
    results: list[Message] = [
        {"role": "tool", "tool_call_id": call.id, "tool_name": call.tool}
        | {"content": call.ended.content if call.ended else waits}
        for call in turn.calls
    ]
    return [*results, {"role": "assistant", "sender": turn.agent, "content": WAITS}]


def step_values(state: RunState) -> dict[str, Any]:
    items: dict[str, tuple[int, ...]] = {"": ()}
    by_name: dict[str, dict[tuple[int, ...], Any]] = {}
    for step in state.workflow.values():
        item = step.began.item or ""
        items[step.id] = items[step.began.parent] + ((int(item),) if item.isdigit() else ())
        if step.ended:
            by_name.setdefault(step.name, {})[items[step.id]] = step.ended.value
    return {
        name: values[()] if () in values else [values[place] for place in sorted(values)]
        for name, values in by_name.items()
    }


def sources_of(state: RunState) -> list[Source]:
    answers = (turn.answer for turn in state.top_turns if turn.answer)
    return list(dict.fromkeys(Source(**source) for answer in answers for source in answer.sources))


def result_of(state: RunState) -> Result:
    stopped = state.stopped
    messages = messages_of(state)
    return Result(
        run_id=state.started.run_id,
        status=stopped.status if stopped else "running",
        output=stopped.output if stopped else None,
        agent=stopped.agent if stopped else state.agent,
        messages=messages,
        usage=Usage(
            state.input_tokens, state.output_tokens, state.cost, state.steps, state.seconds, state.unpriced
        ),
        pending=state.pending,
        error=stopped.error if stopped else None,
        context=state.context,
        truncated=bool(messages) and "truncated" in messages[-1],
        steps=step_values(state),
        sources=sources_of(state),
        stop_reason=state.flow_ended.reason if state.flow_ended else None,
    )
