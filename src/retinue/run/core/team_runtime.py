"""What all runs of one team share: its agents, hooks and capabilities."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

from retinue.config.schema import TeamConfig
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.capability import Capability
from retinue.run.core.halt import Failure
from retinue.run.core.hooks import ResolvedHooks
from retinue.run.core.output import OutputShape
from retinue.run.core.redaction import Redactor

POLL_SECONDS = 0.005
TYPES_REMEMBERED = 1000


class TeamRuntime:
    def __init__(
        self, config: TeamConfig, capabilities: Iterable[Capability] = (), secrets: Iterable[str] = ()
    ) -> None:
        self.config = config
        self.agents = {agent.name: AgentRuntime(agent, config) for agent in config.agents}
        self.hooks = ResolvedHooks(config.hooks)
        self.capabilities = tuple(capabilities)
        self._having: dict[object, list[Capability]] = {}
        self.redactor = Redactor(secrets)
        self.scrub = self.redactor.text
        self.asked_types: OrderedDict[str, OutputShape] = OrderedDict()
        """By run, what `output=` asked for. The journal can keep only its JSON Schema."""
        self._users: set[object] = set()
        self._opened: AsyncExitStack | None = None
        self._between_threads = threading.Lock()
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    def agent(self, name: str) -> AgentRuntime:
        if name not in self.agents:
            raise Failure(f"The team has no agent '{name}'. Its agents are: {', '.join(self.agents)}.")
        return self.agents[name]

    def add(self, capability: Capability) -> None:
        self.capabilities += (capability,)
        self._having.clear()

    def having(self, *methods: Callable[..., Any]) -> list[Capability]:
        """The capabilities that override any of these methods of `Capability`. Most leave most alone."""
        if methods not in self._having:
            self._having[methods] = [
                each
                for each in self.capabilities
                if any(getattr(type(each), method.__name__) is not method for method in methods)
            ]
        return self._having[methods]

    def ask_for_type(self, run_id: str, output: Any) -> dict[str, Any] | None:
        """Note the type that a caller wants a run's answer in, and return its JSON Schema for the journal."""
        if output is None:
            return None
        shape = self.asked_types[run_id] = OutputShape(output)
        if len(self.asked_types) > TYPES_REMEMBERED:
            self.asked_types.popitem(last=False)
        return shape.schema

    @asynccontextmanager
    async def at_work(self, *, with_models: bool = True) -> AsyncIterator[None]:
        """Keeps the capabilities open for as long as anyone is inside."""
        self._users.add(user := object())
        try:
            async with self._alone():
                self._opened = self._opened or await self._open(with_models)
            yield
        finally:
            self._users.remove(user)
            if not self._users:
                await self._close_if_unused()

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Tasks queue within their event loop, and the first of each loop takes turns with other threads."""
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while not self._between_threads.acquire(blocking=False):
                await asyncio.sleep(POLL_SECONDS)
            try:
                yield
            finally:
                self._between_threads.release()

    async def _close_if_unused(self) -> None:
        async with self._alone():
            if self._opened and not self._users:
                opened, self._opened = self._opened, None
                await opened.aclose()

    async def _open(self, with_models: bool) -> AsyncExitStack:
        for agent in self.agents.values():
            # A first download must not use up a run's time.
            if with_models and (prepare := getattr(agent.model, "prepare", None)):
                await prepare()
        async with AsyncExitStack() as opening:
            for capability in self.having(Capability.open, Capability.aclose):
                await capability.open()
                opening.push_async_callback(capability.aclose)
            return opening.pop_all()
