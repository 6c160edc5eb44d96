"""The team's agents take part in dialogues. Each move, the first too, is a tool and passes the gate."""

from contextlib import AsyncExitStack
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from retinue.config.schema.dialogue import Dialogues
from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.dialogue import Dialogue
from retinue.dialogue.keys import Keys
from retinue.dialogue.peer import Peer
from retinue.dialogue.role_setup import take_role, transport_for
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import Store
from retinue.models.base import Request
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.dialogues.hosting import Hosts
from retinue.run.dialogues.moves import (
    content_schema,
    describe,
    move_tools,
    tool_names,
)
from retinue.run.dialogues.opening import RECIPIENT, Opener, Opening
from retinue.run.dialogues.playing import BeginMove, ModelPlayer
from retinue.tools.base import Tool, one_text_argument


class Roles(Capability):
    def __init__(self, section: Dialogues, team: TeamRuntime, store: Store, begin_move: BeginMove) -> None:
        self._section, self._team, self._store = section, team, store
        self.peers: dict[str, Peer] = {}
        self._hosts = Hosts(self.peers)
        self._player = ModelPlayer(self._hosts, begin_move)
        self._started = AsyncExitStack()
        self._found: WeakKeyDictionary[Run, dict[tuple[str, str], list[str]]] = WeakKeyDictionary()
        self._trials: WeakSet[Run] = WeakSet()

    async def open(self) -> None:
        section, transport = self._section, transport_for(self._section)
        keys = Keys.load(section.keys) if section.keys else None
        store, team = self._store, self._team.config.name
        self.peers |= {
            name: Peer(name, transport, keys=keys, store=store, trust=section.trust, team=team)
            for name in dict.fromkeys(played.agent for played in section.roles)
        }
        for played in section.roles:
            take_role(self.peers[played.agent], played, partial(self._player.handle, clarify=played.clarify))
        async with AsyncExitStack() as starting:
            for peer in self.peers.values():
                peer.scrub = self._team.scrub
                await starting.enter_async_context(peer)
            self._started = starting.pop_all()

    async def aclose(self) -> None:
        await self._started.aclose()

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        if turn.agent not in self.peers:
            return []
        opener = Opener(run, turn, self.peers[turn.agent], self._hosts)
        if (move := self._player.move_of(turn)) and turn.agent == move.dialogue.peer.name:
            return move_tools(move.dialogue) + [_clarifying_tool(opener, move.dialogue)] * move.clarify
        # A delegate gets none: the moves that followed would be made with more scopes than it holds.
        if turn.parent or turn.began.dialogue:
            return []
        self._hold_standings_during_trials(run)
        declared = [binding for binding in opener.peer.bindings.values() if binding.handler]
        return [tool for binding in declared for tool in await self._openings(opener, binding)]

    async def revise_request(self, run: Run, turn: Turn, request: Request) -> None:
        if move := self._player.move_of(turn):
            request.output_schema = None
            request.tools = [spec for spec in request.tools if not spec.is_handoff]
            if move.is_required and request.tools:
                request.tool_choice = "required"

    def _hold_standings_during_trials(self, run: Run) -> None:
        """One trial must not colour the next. A worker's agents learn again once its trials are over."""
        if TRIAL_LABEL in run.state.started.labels:
            self._trials.add(run)
        on_trial = any(trial.state.stopped is None for trial in self._trials)
        for peer in self.peers.values():
            peer.reputation.frozen = on_trial

    async def _openings(self, opener: Opener, binding: RoleBinding) -> list[Tool]:
        protocol, start = binding.protocol, binding.role.start
        labels, tools = list(start.sends), []
        for name, label in zip(tool_names(labels), labels, strict=True):
            parameters, key = content_schema(protocol, label)
            choices = await self._choices(opener.run, opener.peer, f"{protocol.name}.{label.receiver}")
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
                    run=Opening(opener, binding, label, key),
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


def _clarifying_tool(opener: Opener, dialogue: Dialogue) -> Tool:
    return Tool(
        name="ask_for_clarification",
        description=f"Ask {dialogue.partner} a question before you answer.",
        parameters=one_text_argument("question"),
        run=partial(opener.ask, dialogue),
        idempotent=True,
        timeout=None,
    )
