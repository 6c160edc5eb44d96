"""A run in progress: its recorder, its team, and all else that the loop is handed."""

import secrets
from collections.abc import Callable
from functools import cached_property
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from retinue.errors import ToolError
from retinue.journal.events import ContextChanged, TextStreamed
from retinue.journal.store import Lease, Store
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.answers import Answers
from retinue.run.core.edits import SMALL_BYTES, edits_between
from retinue.run.core.executor import Executor
from retinue.run.core.recorder import Recorder, Unstorable
from retinue.run.core.state import RunState, Turn
from retinue.run.core.team_runtime import TeamRuntime
from retinue.tools.base import Context


def random_id() -> str:
    return secrets.token_hex(8)


class Run(Recorder):
    def __init__(
        self, team: TeamRuntime, store: Store, lease: Lease, state: RunState, deps: Any = None
    ) -> None:
        super().__init__(store, lease, state, team.redactor)
        self.team, self.deps = team, deps
        self.streams_text = False
        """Whether the listener also hears answers as they are written."""
        self.executor = Executor()
        self.new_id: Callable[[], str] = random_id
        self.guests: dict[str, AgentRuntime] = {}
        """Agents from outside the team that a function handed off to."""
        self.unredacted_context: dict[str, Any] = {}
        """What the caller gave. Tools see it whole in this process, though the journal does not."""

    @property
    def is_pause_asked(self) -> bool:
        """True from the commit that learns of a pause until the run has stopped."""
        if not self.signals:
            return False
        pauses = {signal.text or i for i, signal in enumerate(self.signals) if signal.kind != "message"}
        return len(pauses) > self.state.signals_heeded["pause"]

    def message_for(self, turn: Turn) -> str | None:
        """The next message that a person has sent to the run. It waits until a delegate has answered."""
        if not self.signals or turn.parent:
            return None
        messages = [signal.text for signal in self.signals if signal.kind == "message"]
        return next(iter(messages[self.state.signals_heeded["message"] :]), None)

    def text_listener(self, turn: Turn) -> Callable[[str], None] | None:
        listener = self.listener
        # Text that an output hook may yet refuse must not be seen.
        if listener is None or not self.streams_text or self.team.hooks.output:
            return None
        return lambda text: listener(TextStreamed(turn=turn.id, agent=turn.agent, text=text, at=self.clock()))

    def agent(self, turn: Turn) -> AgentRuntime:
        return self.guests.get(turn.agent) or self.team.agent(turn.agent)

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.team, self.state, self.guests)

    def scopes(self, turn: Turn) -> frozenset[str]:
        """A delegate, and anyone it hands off to, holds no more than those who asked."""
        scopes = self.agent(turn).scopes
        for name in turn.delegators:
            scopes &= (self.guests.get(name) or self.team.agent(name)).scopes
        return scopes

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The context variables as tools see them. `record_variables` journals what they change."""
        self._recorded = self.state.context | self.unredacted_context
        variables: dict[str, Any] = to_jsonable_python(self._recorded)
        return variables

    def record_variables(self) -> None:
        live = self.variables
        if live == (before := self._recorded):
            return
        changed = {name: value for name, value in live.items() if name not in before or before[name] != value}
        try:
            changed = to_jsonable_python(changed)
            self.record(_change(before, changed, removed=[name for name in before if name not in live]))
        except (ValueError, Unstorable) as error:
            live.clear()
            live.update(to_jsonable_python(before))
            raise ToolError(f"Context variables must be JSON; pass live objects in `deps`. {error}") from None
        self._recorded = {name: value for name, value in before.items() if name in live} | changed

    def context(self, turn: Turn | None = None, call_id: str = "") -> Context:
        started = self.state.started
        context = Context(self.variables, self.deps, run_id=self.id, user=started.user, caller=started.caller)
        if turn:
            context.agent, context.call_id = turn.agent, call_id
            context.scopes, context.delegators = self.scopes(turn), turn.delegators
        return context


def _change(before: dict[str, Any], changed: dict[str, Any], removed: list[str]) -> ContextChanged:
    event = ContextChanged(values={}, removed=removed)
    for name, value in changed.items():
        if name in before and len(to_json(value)) > SMALL_BYTES:
            event.edits += edits_between(before[name], value, (name,))
        else:
            event.values[name] = value
    return event
