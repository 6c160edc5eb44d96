"""The errors that Retinue raises on purpose. Each message names the cause and the remedy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class RetinueError(Exception):
    """Something failed while working. The command line prints it and exits with `exit_status`."""

    exit_status = 1


class InputError(RetinueError):
    """What the user gave cannot be used, and nothing has run."""

    exit_status = 2


class UserLimitReached(RetinueError):
    """A run was not started, because its user is over `limits.per_user`. Nothing of it is stored."""

    def __init__(self, cause: str, retry_after: float) -> None:
        super().__init__(cause, retry_after)
        self.cause = cause
        self.retry_after = retry_after
        """Seconds until the user may start one."""

    def __str__(self) -> str:
        return f"{self.cause} Try again in {math.ceil(self.retry_after):,} s."


class ModelError(RetinueError):
    """A model gave no usable reply, after any retries."""


class PromptTooLong(ModelError):
    """The server refused a prompt as longer than its window. The run trims it and asks again."""


class ToolError(RetinueError):
    """A tool failed. The model reads the message and may try something else."""


class Refusal(RetinueError):
    """A hook, the gate or a service will not allow something."""


class Retry(Refusal):
    """Raised by a hook or tool to send the model back to try again, up to `limits.retries` times.

    The model reads the message, so say what was wrong and what would be right.
    """


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the install line."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise InputError(
            f"{purpose} needs the package '{missing.name}'. Install it with: pip install 'retinue[{extra}]'"
        ) from None
