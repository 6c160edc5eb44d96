"""From a team file's `dialogues` section to agents that play its roles."""

from retinue.config.code import resolve
from retinue.config.schema.dialogue import Dialogues, PlayedRole
from retinue.dialogue.binding import RoleBinding
from retinue.dialogue.checking import check
from retinue.dialogue.dialogue import Handler
from retinue.dialogue.peer import Peer
from retinue.dialogue.protocol import Protocol
from retinue.dialogue.transports.base import Transport


def transport_for(section: Dialogues) -> Transport:
    from retinue import dialogue

    if section.nats:
        return dialogue.Nats(section.nats)
    return dialogue.WebSocket(section.listen, section.peers) if section.listen else dialogue.InProcess()


def take_role(peer: Peer, played: PlayedRole, model: Handler | None = None) -> RoleBinding:
    """Have the role played by its handler, or else by `model`."""
    binding = peer.play(
        played.protocol,
        played.role,
        resolve(played.handler) if played.handler else model,
        deadline=played.deadline,
        max_turns=played.max_turns,
        good_outcomes=played.good_outcomes,
        bad_outcomes=played.bad_outcomes,
    )
    peer.capabilities += played.capabilities
    return binding


def check_roles(section: Dialogues) -> list[str]:
    """Raises `InputError` for a role that cannot be played. Returns a warning for each protocol's faults."""
    warnings: dict[str, None] = {}
    for played in section.roles:
        protocol = Protocol.load(played.protocol)
        role = protocol.role(played.role)
        RoleBinding(protocol, role, good_outcomes=played.good_outcomes, bad_outcomes=played.bad_outcomes)
        for fault in check(protocol.table).faults:
            warnings[f"The protocol {protocol.name} has a fault, {fault}"] = None
    return list(warnings)


def partners(section: Dialogues | None) -> dict[str, list[str]]:
    """By agent, the others whose models it can bring to act by opening a dialogue."""
    roles = [(played, Protocol.load(played.protocol)) for played in section.roles] if section else []
    answerers = {each.agent for each, protocol in roles if protocol.name == "query" and not each.handler}
    found: dict[str, dict[str, None]] = {}
    for opener, protocol in roles:
        if not protocol.role(opener.role).start.sends:
            continue
        for other, its in roles:
            is_opposite = (
                its.name == protocol.name and other.role != opener.role and other.agent != opener.agent
            )
            if is_opposite and (not other.handler or other.agent in answerers):  # It may be asked to clarify.
                found.setdefault(opener.agent, {})[other.agent] = None
    return {agent: list(others) for agent, others in found.items()}
