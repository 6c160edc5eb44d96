"""Everything that can happen in a run. A run is a list of these, and its state is a fold over them."""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic_core import from_json, to_json

Status = Literal["queued", "running", "waiting", "paused", "interrupted", "completed", "failed", "cancelled"]
Outcome = Literal["ok", "error", "refused", "denied"]
WaitReason = Literal["approval", "unknown_outcome", "question"]
StepKind = Literal["agent", "tool", "ask", "call", "group", "for_each"]

SEEN_BY_SESSION = ("completed", "waiting")
"""The stops at which a run adds its messages and context to its session."""

TRIAL_LABEL = "experiment"
"""The label of a run that an experiment made. No real user asked for it."""

STEP_TURN = "step:"
"""The turn of a workflow's step, and the call of a tool step, are named by this and the step's id."""
MOVE_TURN = "move"
"""The turns of a run of kind `move` are named by this and a number."""
DELEGATE_TURN = "for-"
"""A delegate's turn is named by this and the id of the call that asked it."""

_TYPES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True)
class Event:
    """One thing that happened in a run."""

    type: ClassVar[str]
    """The tag under which the event is stored. It never changes, whatever becomes of the class's name."""

    seq: int = 0
    """Its place in the run, from 1."""
    at: float = 0
    """Seconds since 1970."""
    turn: str = ""
    """The turn that it belongs to. Delegates and parallel speakers each have their own."""
    step: str = ""
    """The id of the workflow step that it belongs to. It includes the item: `notes/3/researcher`."""

    def __init_subclass__(cls, tag: str) -> None:
        cls.type = tag
        _TYPES[tag] = cls

    def to_dict(self) -> dict[str, Any]:
        return {"type": self.type, **vars(self)}


def encode(event: Event) -> str:
    try:
        return to_json(vars(event), inf_nan_mode="null").decode()
    except ValueError:  # Half of a surrogate pair, as in a file name that is not UTF-8.
        return json.dumps(vars(event), ensure_ascii=False).encode(errors="replace").decode()


def decode(type_name: str, data: str) -> Event:
    return _TYPES[type_name](**from_json(data))


@dataclass(kw_only=True)
class RunStarted(Event, tag="run_started"):
    """A run's first event."""

    run_id: str
    team: str
    input: Any = ""
    kind: str = "run"
    """`run`, or another user of the journal: `swarm`, `dialogue`."""
    context: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    """Earlier messages that the caller supplied. A session's are read from its earlier runs."""
    session: str | None = None
    caller: str | None = None
    """Who asked, when the team is served. Sessions are separate for each caller."""
    user: str | None = None
    """The end user, as the caller names them. Sessions and memory are separate for each."""
    labels: dict[str, str] = field(default_factory=dict)
    definition: str | None = None
    """The key of the team's stored definition. None for a team built in code."""
    refusal: str | None = None
    """Why an input hook did not let the input in. Such a run fails, however often it is resumed."""
    folder: str | None = None
    """The working directory that its tools see. None where workers run it, each in its own."""
    code: str | None = None
    """The key of the stored checksums of the team's Python files."""
    has_deps: bool = False
    """Whether the caller gave `deps`, which are not stored."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of the type that the caller asked the answer to have."""


@dataclass(kw_only=True)
class RunResumed(Event, tag="run_resumed"):
    """A stopped run goes on."""

    definition: str | None = None


@dataclass(kw_only=True)
class SessionJoined(Event, tag="session_joined"):
    """The run's turn in its session has come. Its history is the session up to an earlier run's stop."""

    after_run: str | None = None
    """None in a session's first turn."""
    after_seq: int = 0
    edits: list[list[Any]] = field(default_factory=list)
    """On a resume the history stays, and these are other turns' changes to the context since."""


@dataclass(kw_only=True)
class TurnBegan(Event, tag="turn_began"):
    """An agent works, until it or someone that it hands off to answers."""

    agent: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    sees_history: bool = False
    """Whether the session's earlier messages come before these."""
    parent: str | None = None
    """For a delegate: the turn that asked. For a move: the turn that opened the dialogue."""
    dialogue: str | None = None
    """For a move: the conversation's id."""
    round: int | None = None
    """In a discussion: how many times speakers have been chosen, from 1."""


@dataclass(kw_only=True)
class ModelAsked(Event, tag="model_asked"):
    """The prompt is `preamble`, then the turn's history and messages without those in `left_out`."""

    agent: str
    preamble: list[dict[str, Any]] | None = None
    """None when it is the same as in the turn's last request; so too `tools`."""
    tools: list[dict[str, Any]] | None = None
    left_out: list[list[int]] = field(default_factory=list)
    """Ranges of messages, as [start, end), that did not fit the model's window."""


@dataclass(kw_only=True)
class TextStreamed(Event, tag="text_streamed"):
    """A piece of an answer, for those who watch. It is never stored."""

    agent: str
    text: str


@dataclass(kw_only=True)
class ModelReplied(Event, tag="model_replied"):
    """A model's reply, with what it cost."""

    agent: str
    message: dict[str, Any]
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0
    is_free: bool = False
    """The embedded model replied, so the lack of a cost is not the lack of a price."""


@dataclass(kw_only=True)
class ModelBilled(Event, tag="model_billed"):
    """A request was billed besides the replies, such as one that a filter stopped."""

    agent: str
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    is_free: bool = False


@dataclass(kw_only=True)
class MessageAdded(Event, tag="message_added"):
    """A message for the model that no tool call produced."""

    message: dict[str, Any]
    source: Literal["person", "runtime"] = "runtime"


@dataclass(kw_only=True)
class CallWaiting(Event, tag="call_waiting"):
    """A call needs a person, to approve it or to answer."""

    call: str
    """What a decision must name: the call's id, with `~2` and so on if a person was asked about it before."""
    agent: str
    tool: str
    arguments: dict[str, Any]
    reason: WaitReason
    note: str = ""
    version: str = ""
    parameters: dict[str, Any] | None = None
    """The JSON Schema that edited arguments must fit."""
    expires_at: float | None = None
    """From this time on the call counts as denied."""

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    @property
    def call_id(self) -> str:
        return self.call.partition("~")[0]


@dataclass(kw_only=True)
class CallDecided(Event, tag="call_decided"):
    """A waiting call was approved, answered or denied."""

    call: str
    approved: bool
    result: str | None = None
    """What the person supplied in place of running the tool, or their answer to a question."""
    reason: str = ""
    by: str | None = None
    arguments: dict[str, Any] | None = None
    """What the person put in place of the call's arguments."""
    expired: bool = False
    """Nobody decided in time."""


@dataclass(kw_only=True)
class CallStarted(Event, tag="call_started"):
    """A call has passed the gate, and its tool is about to run."""

    call: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    idempotent: bool = False


@dataclass(kw_only=True)
class CallEnded(Event, tag="call_ended"):
    """Every call ends in one of these, even a call that the gate never let start."""

    call: str
    agent: str
    tool: str
    content: Any
    outcome: Outcome = "ok"
    seconds: float = 0
    handoff: str | None = None
    load: list[str] = field(default_factory=list)
    remote_context: str = ""
    """The `contextId` in a remote agent's answer."""
    retry: bool = False
    """The tool or a hook raised `Retry`."""


@dataclass(kw_only=True)
class ContextChanged(Event, tag="context_changed"):
    """Context variables were set or removed."""

    values: dict[str, Any]
    removed: list[str] = field(default_factory=list)
    edits: list[list[Any]] = field(default_factory=list)
    """Changes inside large values, as [action, path, value], so that those are not stored anew."""


@dataclass(kw_only=True)
class HandedOff(Event, tag="handed_off"):
    """An agent passed the conversation to another."""

    agent: str
    to: str


@dataclass(kw_only=True)
class Answered(Event, tag="answered"):
    """Ends a turn."""

    agent: str
    text: str
    output: Any = None
    """The answer as JSON, when the agent has an output schema."""
    truncated: bool = False
    checked_by: Literal["schema", "type"] | None = None
    """With `type`, `output` is what a Python type's validators made of the text."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """The passages behind it, with the fields of `retinue.Source`."""

    @property
    def value(self) -> Any:
        """The answer as JSON if it has a schema, even if that is null; or else its text."""
        return self.text if self.output is None and not self.checked_by else self.output


@dataclass(kw_only=True)
class StepBegan(Event, tag="step_began"):
    """A workflow takes a step. A second one with the same id replaces a failed step that was changed."""

    name: str
    kind: StepKind
    parent: str = ""
    """The id of the step that it is inside."""
    item: str | None = None
    """Which of the parent's items it is for, from 1, or `fallback`."""
    request: str = ""
    """A digest of what it was given, by which a resumed run notices a changed workflow."""
    after: str = ""
    """In Python: the step that its task took before it. `order` counts the steps that follow that one."""
    order: int = 0


@dataclass(kw_only=True)
class StepEnded(Event, tag="step_ended"):
    """A workflow's step has its value."""

    value: Any = None


@dataclass(kw_only=True)
class StepFailed(Event, tag="step_failed"):
    """A workflow's step failed."""

    error: str
    will_retry: bool = False
    can_continue: bool = False
    """Whether another try goes on with the same turn."""


@dataclass(kw_only=True)
class StepReopened(Event, tag="step_reopened"):
    """Nothing caught the step's failure, so a resumed run tries it again."""


@dataclass(kw_only=True)
class FlowEnded(Event, tag="flow_ended"):
    """A workflow or a discussion in rounds is over."""

    reason: str | None = None
    """Why the rounds ended: `max_turns`, `stop_on`, `stop_when` or `policy`."""
    answer: str | None = None
    """A workflow's output as text, which is all that it adds to a session."""


@dataclass(kw_only=True)
class MemorySummarised(Event, tag="memory_summarised"):
    """The agent's model has summarised its first `covers` remembered turns."""

    agent: str
    covers: int
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    is_free: bool = False


@dataclass(kw_only=True)
class ResultsCleared(Event, tag="results_cleared"):
    """Prompts no longer show the long tool results among the conversation's first `before` messages."""

    before: int


@dataclass(kw_only=True)
class HistorySummarised(Event, tag="history_summarised"):
    """Prompts show this in place of the first `covers` messages. Its cost is in a `ModelBilled`."""

    agent: str
    covers: int
    text: str
    said: list[str] = field(default_factory=list)
    """The user's messages among them, word for word."""


@dataclass(kw_only=True)
class Noted(Event, tag="noted"):
    """Something that the user should know, such as a trimmed prompt."""

    text: str


@dataclass(kw_only=True)
class SignalHeeded(Event, tag="signal_heeded"):
    """The run acted on a pause, a cancel or a message from outside."""

    signal: str


@dataclass(kw_only=True)
class RunStopped(Event, tag="run_stopped"):
    """The owner has let go of the run. Unless it is completed or cancelled, it can be resumed."""

    status: Status
    agent: str = ""
    output: Any = None
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced: int = 0
    """How many model calls `cost` leaves out, since their price is not known."""
    steps: int = 0
    seconds: float = 0
    messages: list[dict[str, Any]] = field(default_factory=list)
    """What a completed or waiting run adds to its session; so too `context`."""
    context: dict[str, Any] = field(default_factory=dict)
    context_edits: list[list[Any]] | None = None
    """In place of a large `context`: how it differs from the session's."""
    summary: dict[str, Any] | None = None
    """For the session's next turns: the `text` and `said` of a summary that the run made, how many messages
    it `leaves` after it, and the run that this one came `after`."""
    activity: list[list[Any]] = field(default_factory=list)
    """Totals for each agent's use of a model or tool: rows with the columns in `ACTIVITY`."""
    expires_at: float | None = None
    """When a server or worker should resume a waiting run, because a wait has expired."""

    __slots__ = ("result",)  # Outside `vars`, so that it is never stored.

    def __post_init__(self) -> None:
        self.result: Any = None
        """At the end of `Team.stream`, the run's `Result`, whose `output` has the user's type."""


ACTIVITY = ("kind", "agent", "name", "calls", "failures", "input_tokens", "output_tokens", "cost", "unpriced")
"""`kind` is `model`, `tool`, or `failure` for an agent with whom the run failed before any reply.
A tool's failures are its errors, refusals and denials."""
