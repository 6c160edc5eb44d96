"""Decides whether a frame is a genuine, new message for this agent, before anything acts on it."""

from collections import OrderedDict

from pydantic import ValidationError

from retinue.dialogue.keys import Keys, body_of
from retinue.dialogue.message import MAX_MESSAGE_BYTES, Message

MAX_AGE = 3600
"""Seconds between a message's `sent_at` and its arrival, either way."""
MAX_REMEMBERED = 100_000

_LAYOUT = "A frame is a signature of 128 hex digits, a line feed, and a JSON object."


class Dropped(Exception):
    """A frame that has no effect. `reason` is its kind, in a word or two."""

    def __init__(self, reason: str, message: Message | None = None, detail: str = "") -> None:
        self.reason = reason
        self.message = message
        self.detail = detail
        """What its sender must put right. Empty if nothing, as in a second copy."""


class FrameValidator:
    def __init__(self, name: str, keys: Keys | None) -> None:
        self._name = name
        self._keys = keys
        self._seen: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._forgotten_until: dict[str, float] = {}

    def authentic(self, frame: bytes) -> Message:
        """The frame's message, if it is well formed and signed by its sender. Raises `Dropped`."""
        body = body_of(frame)
        if len(body) > MAX_MESSAGE_BYTES:
            raise Dropped("too large", detail=f"The message is over {MAX_MESSAGE_BYTES:,} bytes.")
        try:
            message = Message.decode(body)
        except ValidationError as error:
            raise Dropped("unreadable", detail=_faults(error)) from None
        if self._keys is None or self._keys.signed_by(message.sender_id, frame):
            return message
        if len(body) == len(frame):
            raise Dropped("unsigned", message, f"The frame has no signature. {_LAYOUT}")
        if not self._keys.knows(message.sender_id):
            raise Dropped("unknown key", message, f"{self._name} has no public key for this `sender_id`.")
        raise Dropped("forged or altered", message, "The signature does not fit the key of `sender_id`.")

    def admit(self, frame: bytes, now: float) -> Message:
        """The frame's message, if it is also addressed to this agent and recent. Raises `Dropped`."""
        message = self.authentic(frame)
        if message.topic is None and message.receiver_id != self._name:
            raise Dropped("misaddressed", message, f"`receiver_id` must be '{self._name}'.")
        if message.topic is None and message.conversation_id is None:
            raise Dropped("misaddressed", message, "`conversation_id` is missing.")
        if message.sent_at is None:
            if self._keys:
                raise Dropped("stale", message, "`sent_at` is missing.")
            message.sent_at = now  # Inside one process nobody can replay it, so the bare envelope will do.
        if abs(now - message.sent_at) > MAX_AGE:
            detail = f"`sent_at` must be in seconds since 1970, and within {MAX_AGE} of {now:.0f}."
            raise Dropped("stale", message, detail)
        return message

    def has_seen(self, message: Message) -> bool:
        """What is too old to be remembered counts as seen, so forgetting opens no door to a replay."""
        assert message.sent_at is not None
        return (message.sender_id, message.message_id) in self._seen or (
            message.sent_at <= self._forgotten_until.get(message.sender_id, -1)
        )

    def remember(self, message: Message) -> None:
        assert message.sent_at is not None
        self._seen[message.sender_id, message.message_id] = message.sent_at
        if len(self._seen) > MAX_REMEMBERED:
            (sender, _), sent_at = self._seen.popitem(last=False)
            self._forgotten_until[sender] = max(sent_at, self._forgotten_until.get(sender, -1))


def _faults(error: ValidationError) -> str:
    """Names each field at fault, and quotes nothing of the frame."""
    faults = {str(each["loc"][0]): each for each in error.errors(include_input=False) if each["loc"]}
    if "version" in faults:  # The other fields may mean something else there.
        return "`version` must be 1, the only one that this agent reads."
    named = (
        f"`{field}` is missing." if fault["type"] == "missing" else f"`{field}`: {fault['msg']}."
        for field, fault in faults.items()
    )
    return " ".join(named) or _LAYOUT
