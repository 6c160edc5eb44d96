"""The ways in which one request fails. The kind decides whether it is worth another."""

from collections.abc import Sequence

from retinue.errors import ModelError
from retinue.models.base import Reply


class RequestFailed(ModelError):
    """A failure that may have been billed all the same."""

    billed: Sequence[Reply] = ()
    """The counts and costs of the replies that could not be used."""


class Transient(RequestFailed):
    """The same request may succeed later: not before `wait` seconds, where the server said so."""

    wait: float | None = None


class RateLimited(Transient):
    """The account has used up what it may for now. Such limits are mostly by the minute."""


class BrokenReply(Transient):
    """A reply came, and no part of it may be used."""


class BadCall(BrokenReply):
    """The model wrote a call that is cut short or cannot be read. Telling it so may help."""


class MissingCall(BadCall):
    """The model answered in words where it had to call a tool."""


class Declined(RequestFailed):
    """The server will not take the request as it stands."""

    def __init__(self, message: str, status: int, said: str) -> None:
        super().__init__(message)
        self.status = status
        self.said = said


def billed_for(failure: ModelError) -> list[Reply]:
    """What a failure was billed for, as one reply for each request that has counts or a cost."""
    replies = failure.billed if isinstance(failure, RequestFailed) else ()
    return [reply for reply in replies if reply.input_tokens or reply.output_tokens or reply.cost]
