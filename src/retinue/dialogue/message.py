"""The envelope that every message travels in."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, FiniteFloat, TypeAdapter
from pydantic_core import to_json

from retinue.errors import InputError, RetinueError

MAX_MESSAGE_BYTES = 512 * 1024

Performative = Literal[
    # FIPA's communicative acts
    "accept_proposal",
    "agree",
    "cancel",
    "cfp",
    "confirm",
    "disconfirm",
    "failure",
    "inform",
    "inform_if",
    "inform_ref",
    "not_understood",
    "propagate",
    "propose",
    "proxy",
    "query_if",
    "query_ref",
    "refuse",
    "reject_proposal",
    "request",
    "request_when",
    "request_whenever",
    "subscribe",
    # and three more
    "accept",
    "propose_counter",
    "query",
]
PERFORMATIVES: tuple[str, ...] = get_args(Performative)

MAX_NAME_LENGTH = 300
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]*$")]


def check_name(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"{name[:80]!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


class IllegalMove(RetinueError):
    """The protocol, the ontology or a limit does not allow this message now."""


@dataclass(slots=True, kw_only=True)
class Message:
    """One message. The fields after `content` are filled in by the runtime."""

    message_id: Name
    sender_id: Name
    receiver_id: Name | None = None
    """None in a broadcast; so too `conversation_id`."""
    performative: Name
    conversation_id: Name | None = None
    reply_to: Name | None = None
    content: Any = None
    sent_at: FiniteFloat | None = None
    """Seconds since 1970."""
    sequence: int | None = None
    """Counts from 1 the moves that this sender has sent to this receiver in this dialogue."""
    protocol: Name | None = None
    cast: dict[Name, Name] | None = None
    """Which agent plays each role. Only the first message to each agent needs it."""
    ontology: Name | None = None
    """The terms that `content` is in, as NAME@VERSION."""
    concept: Name | None = None
    topic: Name | None = None
    version: Literal[1] = 1
    """Of the wire format."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name in self.__slots__ if (value := getattr(self, name)) is not None}

    def encode(self) -> bytes:
        try:
            body = to_json(self.to_dict(), inf_nan_mode="null")
        except ValueError as error:
            raise IllegalMove(f"A message's content must be JSON: {error}") from None
        if len(body) > MAX_MESSAGE_BYTES:
            raise IllegalMove(
                f"The message has {len(body):,} bytes and the limit is {MAX_MESSAGE_BYTES:,}. "
                "Send a reference to the data instead."
            )
        return body

    @staticmethod
    def decode(body: bytes) -> "Message":
        """Raises pydantic's `ValidationError` if this is no message."""
        message: Message = _read(body)
        return message


_read = TypeAdapter(Message).validator.validate_json
