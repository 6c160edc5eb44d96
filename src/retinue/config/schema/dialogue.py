"""The team file's `dialogues` section: who plays which role, and how they reach the others."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from retinue.config.schema.agent import AgentName
from retinue.config.schema.base import Code, MayBePath, Section

if TYPE_CHECKING:
    from retinue.config.report import Report

DEFAULT_DEADLINE = 300.0
DEFAULT_MAX_TURNS = 100


class Trust(Section):
    """How an agent turns evidence about its peers into standing."""

    half_life: PositiveFloat = 7 * 24 * 3600
    """Seconds after which evidence counts half."""
    blacklist_below: float = Field(default=0.25, ge=0, le=1)
    """The standing, from 0 to 1, under which a peer that keeps letting the agent down is blacklisted."""
    blacklist_seconds: PositiveFloat = 3600
    """How long a peer stays blacklisted."""
    share: bool = False
    """Whether the agent broadcasts its bad experiences and listens to those of others."""


class PlayedRole(Section):
    """One agent's part in one protocol."""

    agent: AgentName
    """The agent who plays it."""
    protocol: Annotated[str, MayBePath]
    """A protocol file, or request, query, negotiation, contract_net or subscribe."""
    role: str
    """The role's name in the protocol."""
    handler: Code | None = None
    """An async function of the dialogue and the message that plays the role. By default the model does."""
    capabilities: list[str] = []
    """Words by which other agents find this one. PROTOCOL.ROLE is always one."""
    deadline: PositiveFloat = DEFAULT_DEADLINE
    """Seconds to wait in a state that has no timeout."""
    max_turns: PositiveInt = DEFAULT_MAX_TURNS
    """Messages and timeouts in one dialogue. Raise it on both sides for a long subscription."""
    good_outcomes: list[str] = []
    """Outcomes that raise the other side's standing."""
    bad_outcomes: list[str] = []
    """Outcomes that lower it."""
    clarify: bool = False
    """Whether the model may ask the other side a question, in a side dialogue, before it answers. That side
    must play `answerer` in `query`."""


class Dialogues(Section):
    """With neither `listen` nor `nats`, the team's agents talk only to each other, in one process."""

    roles: list[PlayedRole] = Field(min_length=1)
    """Who plays which role."""
    listen: str | None = Field(default=None, pattern=r"^(.+:)?\d{1,5}$", coerce_numbers_to_str=True)
    """PORT (on loopback) or HOST:PORT, where this team accepts WebSocket connections from its peers."""
    peers: list[Annotated[str, Field(pattern=r"^wss?://")]] = []
    """The WebSocket addresses of other teams."""
    nats: str | None = Field(default=None, repr=False)
    """The address of a NATS server with JetStream."""
    keys: Path | None = None
    """A folder with NAME.key for each agent that plays a role, and NAME.pub for each peer."""
    trust: Trust = Field(default_factory=Trust)
    """How peers earn and lose standing."""

    def cross_check(self, team: Any, report: "Report") -> None:
        agents = [agent.name for agent in team.agents]
        for index, played in enumerate(self.roles):
            if played.agent not in agents:
                report.unknown("agent", played.agent, agents, "roles", index, "agent")
            if played.clarify and played.handler:
                report.fault(
                    "This is for a model. In a handler, call dialogue.ask.", "roles", index, "clarify"
                )
        if self.nats and (self.listen or self.peers):
            report.fault("Choose one transport: `nats`, or `listen` with `peers`.", "nats")
        elif self.peers and not self.listen:
            report.fault("Peers need a way to answer. Add `listen: PORT`.", "peers")
        if (self.nats or self.listen) and not self.keys:
            report.fault(
                "Messages that leave the process are signed. Add `keys: FOLDER`, "
                "and fill it with `retinue protocol keygen FOLDER AGENT`."
            )
