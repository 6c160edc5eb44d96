"""One run of a simulation: its agents, its faults, and the first thing that goes wrong."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random

from retinue.config.schema.dialogue import Dialogues, PlayedRole, Trust
from retinue.dialogue.binding import PAST_DEADLINE, TURN_LIMIT
from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.peer import Peer
from retinue.dialogue.role_setup import take_role
from retinue.dialogue.simulation.deadlock import deadlock_through
from retinue.dialogue.simulation.network import FaultyNetwork
from retinue.dialogue.simulation.plan import Plan
from retinue.dialogue.simulation.storage import Disk, SimulatedStore
from retinue.dialogue.simulation.trace import Trace
from retinue.errors import InputError
from retinue.journal.store import RunExists

Life = Callable[[Peer], Awaitable[None]]
"""All that an agent does from its start: it declares roles, then works inside `async with peer`."""


async def just_answer(peer: Peer) -> None:
    async with peer:
        await asyncio.Event().wait()


@dataclass
class _Agent:
    life: Life = just_answer
    capabilities: Sequence[str] = ()
    trust: Trust | None = None
    roles: list[PlayedRole] = field(default_factory=list)
    disk: Disk = field(default_factory=Disk)
    lives: int = 0
    running: tuple[asyncio.Task[None], SimulatedStore] | None = None


class World:
    """What `setup` is given."""

    def __init__(self, plan: Plan, seed: int, team: Dialogues | None = None) -> None:
        self.seed = seed
        self.random = Random(f"{seed}/agents")
        self.peers: dict[str, Peer] = {}
        """Each agent in its latest life."""
        self._loop = asyncio.get_running_loop()
        self._plan = plan
        self._agents: dict[str, _Agent] = {}
        self._chance = Random(f"{seed}/outages")
        self.trace = Trace(self._loop.time)
        self.fault: asyncio.Future[str] = self._loop.create_future()
        self._network = FaultyNetwork(plan.faults, Random(f"{seed}/network"), self.trace)
        if team:
            for played in team.roles:
                self._agents.setdefault(played.agent, _Agent(trust=team.trust)).roles.append(played)

    @property
    def now(self) -> float:
        """Virtual seconds since the start."""
        return self._loop.time()

    def add(
        self, name: str, life: Life, *, capabilities: Iterable[str] = (), trust: Trust | None = None
    ) -> None:
        """Add an agent, or give one of the team's something to do. After a crash, `life` starts again."""
        agent = self._agents.setdefault(name, _Agent())
        agent.life, agent.capabilities, agent.trust = life, list(capabilities), trust or agent.trust

    def note(self, text: str) -> None:
        """Add a line to the trace."""
        self.trace.add(text)

    def fail(self, fault: str) -> None:
        if not self.fault.done():
            self.trace.add(fault)
            self.fault.set_result(fault)

    async def run(self) -> None:
        if not self._agents:
            raise InputError("The simulation has no agents. Have `setup` call world.add(name, life).")
        for name, agent in self._agents.items():
            if agent.life is just_answer and not all(played.handler for played in agent.roles):
                raise InputError(
                    f"A model plays {name}, and its answers would not replay. "
                    f"Give it a stand-in: have `setup` call world.add('{name}', life)."
                )
            self._start(name)
        self._schedule_outages()
        await asyncio.wait([self.fault], timeout=self._plan.seconds)
        unfinished = [(name, each) for name, peer in self.peers.items() for each in peer.dialogues]
        give_up = self.now + self._plan.settle
        while unfinished and self.now < give_up and not self.fault.done():
            await asyncio.wait([self.fault], timeout=1)
            unfinished = [(name, each) for name, each in unfinished if each in self.peers[name].dialogues]
        for name, each in unfinished:
            self.fail(f"stuck: {self.peers[name].dialogues.get(each)} is still open after the time to settle")

    def stop(self) -> None:
        for name in self._agents:
            self._kill(name)

    def _start(self, name: str) -> None:
        agent = self._agents[name]
        agent.lives += 1
        store = SimulatedStore(agent.disk)
        peer = self.peers[name] = Peer(
            name,
            self._network,
            store=store,
            capabilities=agent.capabilities,
            trust=agent.trust,
            clock=self._loop.time,
            id_prefix=f"{name}.{agent.lives}",
        )
        peer.background.on_error, peer.on_timeout, peer.on_end = self._errored, self._timed_out, self._ended
        for played in agent.roles:
            take_role(peer, played)
        agent.running = asyncio.create_task(self._live(agent.life, peer)), store

    async def _live(self, life: Life, peer: Peer) -> None:
        try:
            await life(peer)
        except Exception as error:
            self._errored(peer.name, error)

    def _kill(self, name: str) -> None:
        agent = self._agents[name]
        if agent.running:
            (task, store), agent.running = agent.running, None
            store.crashed = True
            task.cancel()
            self._network.members.pop(name, None)
            self.peers[name].halt()

    def _schedule_outages(self) -> None:
        faults, names, chance = self._plan.faults, list(self._agents), self._chance
        for _ in range(faults.crashes.count):
            self._loop.call_at(chance.uniform(0, self._plan.seconds), self._crash, chance.choice(names))
        for _ in range(faults.partitions.count):
            side = chance.sample(names, chance.randint(1, max(1, len(names) // 2)))
            self._loop.call_at(chance.uniform(0, self._plan.seconds), self._cut, frozenset(side))

    def _crash(self, name: str) -> None:
        if self._agents[name].running:
            self.note(f"{name} crashes")
            self._kill(name)
            self._loop.call_later(max(self._plan.faults.crashes.seconds, 0.001), self._restart, name)

    def _restart(self, name: str) -> None:
        self.note(f"{name} starts again")
        self._start(name)

    def _cut(self, side: frozenset[str]) -> None:
        self.note(f"a partition cuts off {', '.join(sorted(side))}")
        self._network.cuts.append(side)
        self._loop.call_later(self._plan.faults.partitions.seconds, self._heal, side)

    def _heal(self, side: frozenset[str]) -> None:
        self.note("the partition heals")
        self._network.cuts.remove(side)

    def _errored(self, what: object, error: BaseException) -> None:
        if not isinstance(error, RunExists):
            self.fail(f"error: {what} raised {type(error).__name__}: {error}")

    def _timed_out(self, dialogue: Dialogue) -> None:
        self.note(f"{dialogue} times out")
        if circle := deadlock_through(dialogue, self.peers):
            waits = (f"{each.peer.name} waits for {each.partner} in {each.id}" for each in circle)
            self.fail(f"circle: {', '.join(waits)}")

    def _ended(self, dialogue: Dialogue) -> None:
        if dialogue.outcome in (PAST_DEADLINE, TURN_LIMIT):
            self.fail(f"stuck: {dialogue} never got past '{dialogue.state}', until the runtime ended it")
