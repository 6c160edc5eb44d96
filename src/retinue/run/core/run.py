"""A run in progress: its state, its lease on the journal, and all that the loop is handed."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python

from retinue.errors import ToolError
from retinue.journal.events import ContextChanged, Event, TextStreamed
from retinue.journal.store import Lease, Signal, Store
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.answers import Answers
from retinue.run.core.executor import Executor
from retinue.run.core.state import RunState, Turn
from retinue.run.core.team_runtime import TeamRuntime
from retinue.tools.base import Context

Listener = Callable[[Event], None]


def random_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False)
class Run:
    team: TeamRuntime
    store: Store
    lease: Lease
    state: RunState
    deps: Any = None
    listener: Listener | None = None
    """Hears each event once it is stored."""
    streams_text: bool = False
    """Whether the listener also hears answers as they are written."""
    executor: Executor = field(default_factory=Executor)
    clock: Callable[[], float] = time.time
    new_id: Callable[[], str] = random_id
    guests: dict[str, AgentRuntime] = field(default_factory=dict)
    """Agents from outside the team that a function handed off to."""
    signals: list[Signal] = field(default_factory=list)
    _unsaved: list[Event] = field(default_factory=list)
    _variables: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        return self.lease.run_id

    def record(self, event: Event) -> None:
        """Add an event to the state now, and to the journal at the next commit."""
        event.seq, event.at = self.state.seq + 1, self.clock()
        if self.state.workflow:
            event.step = self.state.step_of(event)
        self.state.apply(event)
        self._unsaved.append(event)

    async def commit(self, *, sync: bool = False) -> None:
        """Called before anything that takes time or has an effect, so that a crash loses no work."""
        events, self._unsaved = self._unsaved, []
        if not events and not sync:
            return
        try:
            self.signals = await self.store.append(self.lease, events, sync=sync)
        except Exception:  # Without them, a later commit that succeeds would leave a gap.
            self._unsaved = sorted(events + self._unsaved, key=lambda event: event.seq)
            raise
        if self.listener:
            for event in events:
                self.listener(event)

    def has_signal_for(self, turn: Turn) -> bool:
        """A person's signal waits until a delegate has answered."""
        return len(self.signals) > self.state.signals_heeded and turn.parent is None

    def text_listener(self, turn: Turn) -> Callable[[str], None] | None:
        listener = self.listener
        # Text that an output hook may yet refuse must not be seen.
        if listener is None or not self.streams_text or self.team.hooks.output:
            return None
        return lambda text: listener(TextStreamed(turn=turn.id, agent=turn.agent, text=text, at=self.clock()))

    def agent(self, turn: Turn) -> AgentRuntime:
        return self._agent(turn.agent)

    def _agent(self, name: str) -> AgentRuntime:
        return self.guests.get(name) or self.team.agent(name)

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.team, self.state, self.guests)

    def scopes(self, turn: Turn) -> frozenset[str]:
        """A delegate, and anyone it hands off to, holds no more than those who asked."""
        return self.agent(turn).scopes.intersection(*(self._agent(name).scopes for name in turn.delegators))

    @property
    def variables(self) -> dict[str, Any]:
        """The context variables as tools see them. `record_variables` journals what they change."""
        if self._variables is None:
            self._variables = to_jsonable_python(self.state.context)
        return self._variables

    def record_variables(self) -> None:
        stored, live = self.state.context, self.variables
        if live == stored:
            return
        changed = {name: value for name, value in live.items() if name not in stored or stored[name] != value}
        try:
            values = to_jsonable_python(changed)
        except ValueError as error:
            live.clear()
            live.update(to_jsonable_python(stored))
            raise ToolError(f"Context variables must be JSON; pass live objects in `deps`. {error}") from None
        self.record(ContextChanged(values=values, removed=[name for name in stored if name not in live]))

    def context(self, turn: Turn | None = None, call_id: str = "") -> Context:
        started = self.state.started
        context = Context(self.variables, self.deps, run_id=self.id, user=started.user, caller=started.caller)
        if turn:
            context.agent, context.call_id = turn.agent, call_id
            context.scopes, context.delegators = self.scopes(turn), turn.delegators
        return context
