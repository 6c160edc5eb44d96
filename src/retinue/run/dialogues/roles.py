"""The team's agents take part in dialogues. Each move, the first too, is a tool and passes the gate."""

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from retinue.config.schema.dialogue import Dialogues
from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.keys import Keys
from retinue.dialogue.peer import Peer
from retinue.dialogue.role_setup import take_role, transport_for
from retinue.models.base import Request
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.dialogues.moves import (
    clarifying_tool,
    content_schema,
    describe,
    move_tools,
    tool_names,
)
from retinue.run.dialogues.opening import RECIPIENT, Opening
from retinue.run.dialogues.playing import ModelPlayer, Move
from retinue.tools.base import Tool

if TYPE_CHECKING:
    from retinue.run.runner import Runner


class Roles(Capability):
    def __init__(self, section: Dialogues, runner: "Runner") -> None:
        self._section = section
        self._runner = runner
        self.peers: dict[str, Peer] = {}
        self._started = AsyncExitStack()
        self._found: WeakKeyDictionary[Run, dict[tuple[str, str], list[str]]] = WeakKeyDictionary()
        self._trials: WeakSet[Run] = WeakSet()

    async def open(self) -> None:
        section, transport = self._section, transport_for(self._section)
        keys = Keys.load(section.keys) if section.keys else None
        store, team = self._runner.store, self._runner.config.name
        self.peers = {
            name: Peer(name, transport, keys=keys, store=store, trust=section.trust, team=team)
            for name in dict.fromkeys(played.agent for played in section.roles)
        }
        for played in section.roles:
            take_role(self.peers[played.agent], played, ModelPlayer(self._runner, played.clarify))
        async with AsyncExitStack() as starting:
            for peer in self.peers.values():
                peer.scrub = self._runner.team.scrub
                await starting.enter_async_context(peer)
            self._started = starting.pop_all()

    async def aclose(self) -> None:
        await self._started.aclose()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        # A delegate gets none: the moves that followed would be made with more scopes than it holds.
        if turn.parent or turn.agent not in self.peers:
            return []
        if isinstance(move := run.executor, Move):
            if turn.agent != move.dialogue.peer.name:
                return []
            return move_tools(move.dialogue) + [clarifying_tool(move.dialogue)] * move.clarify
        self._hold_standings_during_trials(run)
        peer = self.peers[turn.agent]
        declared = [binding for binding in peer.bindings.values() if binding.handler]
        return [tool for binding in declared for tool in await self._openings(run, peer, binding)]

    async def revise_request(self, run: Run, turn: Turn, request: Request) -> None:
        if isinstance(move := run.executor, Move) and turn.parent is None:
            request.output_schema = None
            request.tools = [spec for spec in request.tools if not spec.is_handoff]
            if move.is_required and request.tools:
                request.tool_choice = "required"

    def _hold_standings_during_trials(self, run: Run) -> None:
        """One trial must not colour the next. A worker's agents learn again once its trials are over."""
        if "experiment" in run.state.started.labels:
            self._trials.add(run)
        on_trial = any(trial.state.stopped is None for trial in self._trials)
        for peer in self.peers.values():
            peer.reputation.frozen = on_trial

    async def _openings(self, run: Run, peer: Peer, binding: RoleBinding) -> list[Tool]:
        protocol, start = binding.protocol, binding.role.start
        labels, tools = list(start.sends), []
        for name, label in zip(tool_names(labels), labels, strict=True):
            parameters, key = content_schema(protocol, label)
            choices = await self._choices(run, peer, f"{protocol.name}.{label.receiver}")
            if len(choices) > 1 and label.receiver not in protocol.table.many:
                recipient = {"enum": choices, "description": "Whom to ask. The first is the most trusted."}
                parameters = parameters | {
                    "properties": parameters.get("properties", {}) | {RECIPIENT: recipient}
                }
            description = describe(protocol, start.states, label) or protocol.table.description
            tools.append(
                Tool(
                    name=f"{name}_{protocol.name}" if name != protocol.name else f"open_{name}",
                    description=description or f"Open a {protocol.name} dialogue and get its outcome.",
                    parameters=parameters,
                    run=Opening(run, peer, binding, label, key),
                    idempotent=True,
                    timeout=None,  # The dialogue has deadlines of its own.
                )
            )
        return tools

    async def _choices(self, run: Run, peer: Peer, capability: str) -> list[str]:
        """Looked up once in a run, since it asks the network."""
        found = self._found.setdefault(run, {})
        if (peer.name, capability) not in found:
            found[peer.name, capability] = await peer.find(capability)
        return found[peer.name, capability]
