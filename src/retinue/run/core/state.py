"""A run's state, as a fold over its events. Nothing else changes it, so a resumed run is the same run."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from retinue.journal import events as ev
from retinue.models.base import Message
from retinue.run.core.edits import edited
from retinue.run.core.progress import Progress
from retinue.run.core.window import cleared, last_request_in

MAX_NAME_COUNTED = 200


@dataclass(frozen=True, slots=True)
class HistorySummary:
    """Stands for the first `covers` messages of a conversation."""

    covers: int = 0
    text: str = ""
    said: list[str] = field(default_factory=list)
    """The user's messages among them."""


@dataclass(slots=True)
class Earlier:
    """Where a session left off."""

    messages: list[Message] = field(default_factory=list)
    agent: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    summary: HistorySummary = field(default_factory=HistorySummary)


class Activity:
    """Totals for each agent's use of each model and tool, by which runs are found and added up."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str, str], list[Any]] = {}

    def add(self, kind: str, agent: str, name: str, *amounts: float | None) -> None:
        """Count one call. The amounts are the columns of `ACTIVITY` from `failures` on."""
        totals = self._totals.setdefault((kind, agent, name[:MAX_NAME_COUNTED]), [0, 0, 0, 0, None, 0])
        for index, amount in enumerate((1, *amounts)):
            if amount is not None:
                totals[index] = (totals[index] or 0) + amount

    def rows(self, failed_agent: str = "") -> list[list[Any]]:
        """`failed_agent` is the one with whom the run has failed. It took part even if it got no reply."""
        rows = [[*key, *totals] for key, totals in self._totals.items()]
        if failed_agent and not any(key[:2] == ("model", failed_agent) for key in self._totals):
            rows.append(["failure", failed_agent, "", 0, 0, 0, 0, None, 0])
        return rows


@dataclass(slots=True)
class CallState:
    id: str
    tool: str
    arguments: dict[str, Any]
    started: bool = False
    waiting: ev.CallWaiting | None = None
    """The last question put to a person about this call; `decision` answers it."""
    decision: ev.CallDecided | None = None
    times_asked: int = 0
    edited: dict[str, Any] | None = None
    """The arguments that a person put in place of the model's."""
    ended: ev.CallEnded | None = None


@dataclass(slots=True, eq=False)
class Turn:
    """One stretch of conversation, from a request to its answer. Handoffs happen inside it."""

    began: ev.TurnBegan
    agent: str
    messages: list[Message]
    history: list[Message]
    parent: "Turn | None"
    path: list[str]
    """The agents who have held it, in order."""
    last_request: int = 0
    """Where the latest user's message stands in `conversation`."""
    steps: int = 0
    corrections: int = 0
    """How often an answer has been sent back."""
    progress: Progress = field(default_factory=Progress)
    calls: list[CallState] = field(default_factory=list)
    """The calls of the last reply, until all have ended."""
    handoff: str | None = None
    draft: Message | None = None
    """A reply with no calls, not yet accepted as the answer."""
    answer: ev.Answered | None = None
    has_replied: set[str] = field(default_factory=set)
    loaded: dict[str, list[str]] = field(default_factory=dict)
    """By agent, the tools that it has loaded, oldest first."""
    preamble: list[Message] | None = None
    tools: list[dict[str, Any]] | None = None
    summary: HistorySummary = field(default_factory=HistorySummary)
    cleared: int = 0
    """Long tool results before this place in `conversation` are cleared."""

    @property
    def id(self) -> str:
        return self.began.turn

    @property
    def conversation(self) -> list[Message]:
        return self.history + self.messages if self.history else self.messages

    @property
    def shown(self) -> list[Message]:
        """The conversation as prompts show it, before any of it is left out."""
        messages, start = self.conversation, self.summary.covers
        if self.cleared <= start:
            return messages
        return [*messages[:start], *map(cleared, messages[start : self.cleared]), *messages[self.cleared :]]

    @property
    def root(self) -> "Turn":
        return self.parent.root if self.parent else self

    @property
    def delegators(self) -> tuple[str, ...]:
        """Those for whom its agent acts. In a dialogue, each agent acts for itself."""
        return (*self.parent.delegators, self.parent.agent) if self.parent and not self.began.dialogue else ()

    @property
    def is_within_move(self) -> bool:
        return bool(self.began.dialogue or (self.parent and self.parent.is_within_move))


@dataclass(slots=True, eq=False)
class StepState:
    """A step of a workflow."""

    began: ev.StepBegan
    ended: ev.StepEnded | None = None
    failed: ev.StepFailed | None = None
    """Its last try failed. It may have ended all the same, through its fallback."""
    failures: int = 0
    attempts_used_up: int = 0
    """The turns or calls that cannot be continued."""
    is_reopened: bool = False

    @property
    def id(self) -> str:
        return self.began.step

    @property
    def name(self) -> str:
        return self.began.name

    @property
    def is_group(self) -> bool:
        return self.began.kind in ("group", "for_each")

    @property
    def may_change(self) -> bool:
        """Nothing has been built on it, so a resumed run may ask for something else in its place."""
        return not self.ended and (self.is_reopened or (self.is_group and self.failed is not None))

    def apply(self, event: ev.StepEnded | ev.StepFailed | ev.StepReopened) -> None:
        match event:
            case ev.StepEnded():
                self.ended = event
            case ev.StepFailed():
                self.failures += 1
                self.attempts_used_up += not event.can_continue
                self.failed, self.is_reopened = None if event.will_retry else event, False
            case ev.StepReopened():
                self.failed, self.failures, self.is_reopened = None, 0, True


class RunState:
    def __init__(self, started: ev.RunStarted, earlier: Earlier) -> None:
        self.started = started
        self.begin_from(earlier)
        self.has_joined = self.may_share_edits = False
        self.after_run: str | None = None
        """The last run of the session that this one has seen."""
        self.definition = started.definition
        self.activity = Activity()
        self.signals_heeded: Counter[str] = Counter()
        self.turns: dict[str, Turn] = {}
        self.calls: dict[str, CallState] = {}
        self.workflow: dict[str, StepState] = {}
        """A workflow's steps, by id."""
        self.flow_ended: ev.FlowEnded | None = None
        self.stopped: ev.RunStopped | None = None
        self.seq = self.steps = self.input_tokens = self.output_tokens = 0
        self.cost: float | None = None
        self.unpriced = 0
        self.seconds = 0.0
        self._working_since: float | None = None

    def begin_from(self, earlier: Earlier) -> None:
        self.history = earlier.messages + self.started.history
        self.summary = earlier.summary
        self.last_agent = earlier.agent
        """Who held the session before this run."""
        self.context = earlier.context | self.started.context
        self.shared_context = earlier.context
        """The session's context, as this run last knew it."""

    @property
    def is_finished(self) -> bool:
        return self.stopped is not None and self.stopped.status in ("completed", "cancelled")

    @property
    def pending(self) -> list[ev.CallWaiting]:
        """What a person has yet to decide."""
        if self.is_finished:
            return []
        return [call.waiting for call in self.calls.values() if call.waiting and not call.decision]

    @property
    def top_turns(self) -> list[Turn]:
        """The turns that are neither a delegate's nor a move in a dialogue that the run opened."""
        return [turn for turn in self.turns.values() if turn.parent is None]

    @property
    def agent(self) -> str:
        """Who holds the conversation. Empty until the first turn has begun."""
        return turns[-1].agent if (turns := self.top_turns) else ""

    def summary_for_session(self, messages_added: int) -> dict[str, Any] | None:
        """The run's new summary, placed from the end of the messages, since their start may be dropped."""
        turns = self.top_turns
        if len(turns) != 1 or self.workflow or self.started.history or not turns[0].began.sees_history:
            return None
        if (summary := turns[0].summary) is self.summary:
            return None
        leaves = len(self.history) + messages_added - summary.covers
        return {"text": summary.text, "said": summary.said, "leaves": leaves, "after": self.after_run}

    def step_of(self, event: ev.Event) -> str:
        """The workflow step whose turn an event is in. A delegate's turn is in its asker's step."""
        turn = self.turns.get(event.parent or "" if isinstance(event, ev.TurnBegan) else event.turn)
        return turn.began.step if turn else event.step

    def apply(self, event: ev.Event) -> None:
        if self._working_since and not isinstance(event, ev.RunResumed | ev.CallDecided):
            self.seconds += max(0, event.at - self._working_since)  # time spent stopped does not count
        self.seq, self._working_since = event.seq, event.at
        match event:
            case ev.ModelAsked():
                turn = self.turns[event.turn]
                turn.preamble = turn.preamble if event.preamble is None else event.preamble
                turn.tools = turn.tools if event.tools is None else event.tools
            case ev.ModelReplied():
                self._replied(self.turns[event.turn], event)
            case ev.CallStarted():
                call = self._call(event.call, event.tool, event.arguments)
                call.started = True
                if not event.idempotent:  # its approval is used up, whereas an idempotent call may run again
                    call.waiting = call.decision = None
            case ev.CallEnded():
                call = self._call(event.call, event.tool, {})
                call.ended, call.waiting = event, None
                self.activity.add("tool", event.agent, event.tool, event.outcome != "ok")
                self._ended(self.turns[event.turn], event)
            case ev.CallWaiting():
                call = self._call(event.call_id, event.tool, event.arguments)
                call.waiting, call.decision = event, None
                call.times_asked += 1
            case ev.CallDecided():
                call = self.calls[event.call]
                call.decision = event
                call.edited = call.edited if event.arguments is None else event.arguments
            case ev.SessionJoined():
                self.after_run = self.after_run if self.has_joined else event.after_run
                self.has_joined = True
                self.context = edited(self.context, event.edits)
                self.shared_context = edited(self.shared_context, event.edits)
            case ev.TurnBegan():
                self.has_joined = True  # in format 1, without an event of its own
                history = self.history if event.sees_history else []
                parent = None if event.parent is None else self.turns[event.parent]
                turn = Turn(event, event.agent, [*event.messages], history, parent, [event.agent])
                turn.last_request = last_request_in(turn.conversation)
                if event.sees_history:
                    turn.summary = self.summary
                self.turns[event.turn] = turn
            case ev.HandedOff():
                turn = self.turns[event.turn]
                turn.agent, turn.handoff = event.to, None
                turn.path.append(event.to)
            case ev.Answered():
                turn = self.turns[event.turn]
                turn.answer, turn.draft = event, None
                turn.messages[-1] = turn.messages[-1] | {"content": event.text}  # as the hooks left it
            case ev.MessageAdded():
                turn = self.turns[event.turn]
                turn.messages.append(event.message)
                turn.corrections += event.source == "runtime" and turn.draft is not None
                turn.draft, turn.last_request = None, last_request_in(turn.conversation)
                if event.source == "person":
                    turn.progress.restart()
            case ev.ContextChanged():
                kept = {name: value for name, value in self.context.items() if name not in event.removed}
                self.context = edited(kept | event.values, event.edits)
            case ev.StepBegan():
                replaced = self.workflow.get(event.step)
                used_up = replaced.attempts_used_up + 1 if replaced else 0
                self.workflow[event.step] = StepState(event, attempts_used_up=used_up)
            case ev.StepEnded() | ev.StepFailed() | ev.StepReopened():
                self.workflow[event.step].apply(event)
            case ev.FlowEnded():
                self.flow_ended = event
            case ev.MemorySummarised() | ev.ModelBilled():
                self._spent(event)
            case ev.ResultsCleared():
                self.turns[event.turn].cleared = event.before
            case ev.HistorySummarised():
                self.turns[event.turn].summary = HistorySummary(event.covers, event.text, event.said)
            case ev.SignalHeeded():
                self.signals_heeded[event.signal] += 1
            case ev.RunResumed():
                self.stopped, self.definition = None, event.definition or self.definition
            case ev.RunStopped():
                self.stopped = event
                self.shared_context = self.context if event.messages else self.shared_context

    def _call(self, call_id: str, tool: str, arguments: dict[str, Any]) -> CallState:
        """A call that a tool makes is first heard of when it reaches the gate."""
        if call_id not in self.calls:
            self.calls[call_id] = CallState(call_id, tool, arguments)
        return self.calls[call_id]

    def _spent(self, event: ev.ModelReplied | ev.ModelBilled | ev.MemorySummarised) -> None:
        is_unpriced = event.cost is None and not event.is_free
        tokens = event.input_tokens, event.output_tokens
        self.activity.add("model", event.agent, event.model, 0, *tokens, event.cost, is_unpriced)
        self.unpriced += is_unpriced
        self.input_tokens += event.input_tokens
        self.output_tokens += event.output_tokens
        if event.cost is not None:
            self.cost = (self.cost or 0) + event.cost

    def _replied(self, turn: Turn, event: ev.ModelReplied) -> None:
        self._spent(event)
        self.steps += 1
        turn.root.steps += 1
        turn.has_replied.add(event.agent)
        turn.messages.append(event.message)
        turn.calls = [
            self._call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
            for call in event.message.get("tool_calls", ())
        ]
        turn.draft = None if turn.calls else event.message

    def _ended(self, turn: Turn, event: ev.CallEnded) -> None:
        if event.load:
            loaded = turn.loaded.get(event.agent, [])
            turn.loaded[event.agent] = [name for name in loaded if name not in event.load] + event.load
        results = [call.ended for call in turn.calls if call.ended]
        if not results or len(results) < len(turn.calls):
            return
        # Results join the history in the reply's order, whichever finished first. The last handoff wins.
        turn.handoff = next((result.handoff for result in reversed(results) if result.handoff), None)
        for result in results:
            content = result.content
            if result.handoff and result.handoff != turn.handoff:
                content = f"This handoff was not taken: the conversation went to {turn.handoff}."
            if (arguments := self.calls[result.call].edited) is not None:
                content = with_note_of_edit(content, arguments)
            turn.messages.append(
                {"role": "tool", "tool_call_id": result.call, "tool_name": result.tool, "content": content}
                | ({"remote_context": result.remote_context} if result.remote_context else {})
            )
        turn.progress.add([(call.arguments, call.ended) for call in turn.calls if call.ended], self.context)
        turn.calls = []


def with_note_of_edit(content: Any, arguments: dict[str, Any]) -> Any:
    """A result that starts with the person's edit. Or the model would report what it asked for as done."""
    word = f"A person changed this call's arguments to {json.dumps(arguments, ensure_ascii=False)}."
    return f"{word}\n{content}" if isinstance(content, str) else [{"type": "text", "text": word}, *content]


def fold(events: list[ev.Event], earlier: Earlier | None = None) -> RunState:
    started = events[0]
    assert isinstance(started, ev.RunStarted)
    state = RunState(started, earlier or Earlier())
    for event in events:
        state.apply(event)
    return state
