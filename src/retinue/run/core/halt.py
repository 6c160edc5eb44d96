"""The ways in which a run stops short of an answer."""

from retinue.journal.events import Status


class Halt(BaseException):
    """Like cancellation it is no `Exception`, so that it passes through tools that catch their errors."""

    def __init__(self, status: Status, reason: str | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class Waiting(Halt):
    """A person must act first. Other calls and speakers go on as far as they can."""

    def __init__(self) -> None:
        super().__init__("waiting")


class Failure(Halt):
    def __init__(self, reason: str) -> None:
        super().__init__("failed", reason)


class LimitReached(Failure):
    """`key` says which of the team's `limits`."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(reason)
        self.key = key
