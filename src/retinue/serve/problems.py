"""Why a request is turned down. Every endpoint says it in the shape of OpenAI's errors."""

import logging
import math
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from retinue.auth.metadata import IssuerUnavailable
from retinue.errors import InputError, RetinueError, UserLimitReached
from retinue.journal.store import JournalUnavailable, RunHeld

log = logging.getLogger("retinue.serve")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Problem(HTTPException):
    """The message is meant for the caller."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code
        self.param = param

    def to_dict(self) -> dict[str, Any]:
        kind = "server_error" if self.status_code >= 500 else _TYPES.get(self.status_code)
        error = {"message": self.detail, "type": kind or "invalid_request_error"}
        return {"error": error | {"param": self.param, "code": self.code}}


def come_back(status: int, code: str, cause: str, seconds: float = 1) -> Problem:
    wait = math.ceil(seconds)
    return Problem(status, code, f"{cause} Try again in {wait} s.", headers={"Retry-After": str(wait)})


def problem_of(error: Exception) -> Problem:
    """What the caller is told of an exception. The server's own troubles are told in full only to its log."""
    match error:
        case Problem():
            return error
        case HTTPException():
            code = error.detail.lower().replace(" ", "_")
            message = f"{error.detail}. /openapi.json lists what this server offers."
            return Problem(error.status_code, code, message, headers=dict(error.headers or {}))
        case ClientDisconnect():
            return Problem(408, "hung_up", "The caller hung up.")
        case RunHeld():
            return Problem(409, "run_in_progress", "The run is at work. Wait until it stops.")
        case UserLimitReached():
            return come_back(429, "user_limit_reached", error.cause, error.retry_after)
        case InputError():
            return Problem(400, "invalid_request", str(error))
        case JournalUnavailable() | IssuerUnavailable():
            log.error("%s", error)
            return come_back(503, "unavailable", "A service that this server needs is away.", 5)
    log.error("A request failed: %s", error, exc_info=None if isinstance(error, RetinueError) else error)
    return Problem(500, "internal_error", "The server failed. Its log says why.")
