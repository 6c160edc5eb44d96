"""Agents that negotiate by checked protocols, with shared meaning and earned trust."""

from typing import TYPE_CHECKING

from retinue.lazy import on_first_use

if TYPE_CHECKING:
    from retinue.config.schema.dialogue import Trust
    from retinue.dialogue.dialogue import Dialogue, Group
    from retinue.dialogue.keys import Keys
    from retinue.dialogue.message import IllegalMove, Message
    from retinue.dialogue.peer import Peer
    from retinue.dialogue.protocol import Protocol
    from retinue.dialogue.simulation.world import World
    from retinue.dialogue.transports.local import InProcess
    from retinue.dialogue.transports.nats import Nats as Nats
    from retinue.dialogue.transports.websocket import WebSocket
    from retinue.journal.open import open_journal

# Nats is left out because it needs an extra, which `import *` must not.
__all__ = [
    "Dialogue",
    "Group",
    "IllegalMove",
    "InProcess",
    "Keys",
    "Message",
    "Peer",
    "Protocol",
    "Trust",
    "WebSocket",
    "World",
    "open_journal",
]

_HOMES = {
    "Dialogue": ".dialogue",
    "Group": ".dialogue",
    "IllegalMove": ".message",
    "InProcess": ".transports.local",
    "Keys": ".keys",
    "Message": ".message",
    "Nats": ".transports.nats",
    "Peer": ".peer",
    "Protocol": ".protocol",
    "Trust": "retinue.config.schema.dialogue",
    "WebSocket": ".transports.websocket",
    "World": ".simulation.world",
    "open_journal": "retinue.journal.open",
}

__getattr__ = on_first_use(__name__, _HOMES)
