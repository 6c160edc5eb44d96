"""What happens in one agent's side of a dialogue, which the journal keeps as a run of kind `dialogue`."""

from dataclasses import dataclass
from typing import Any

from retinue.journal.events import Event


@dataclass(kw_only=True)
class DialogueSent(Event, tag="dialogue_sent"):
    message: dict[str, Any]
    state: str
    """Where the agent believes the dialogue stands afterwards."""


@dataclass(kw_only=True)
class DialogueReceived(Event, tag="dialogue_received"):
    message: dict[str, Any]
    """With its content translated into the agent's own terms."""
    state: str


@dataclass(kw_only=True)
class DialogueTimedOut(Event, tag="dialogue_timed_out"):
    state: str


@dataclass(kw_only=True)
class DialogueHandled(Event, tag="dialogue_handled"):
    """The role's handler has dealt with the oldest arrival or timeout that was waiting for it."""


@dataclass(kw_only=True)
class DialogueNotUnderstood(Event, tag="dialogue_not_understood"):
    """A `not_understood` was sent or received. It does not move the dialogue."""

    message: dict[str, Any]
    """The message that this agent did not understand, or the other side's objection."""
    reason: str


@dataclass(kw_only=True)
class DialogueEnded(Event, tag="dialogue_ended"):
    outcome: str
    error: str | None = None


@dataclass(kw_only=True)
class DialogueDropped(Event, tag="dialogue_dropped"):
    """A frame was forged, altered, replayed or unreadable, so the sender that it names may be innocent."""

    reason: str
    claimed_sender: str = ""
    message_id: str = ""
    detail: str = ""
    """What its sender must put right."""
