"""The sections for serving a team, and for agents that others serve."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from retinue.config.schema.base import Approval, Section
from retinue.config.schema.discovery import Text
from retinue.config.schema.services import HttpAddress

RUN_SCOPE = "team:run"
APPROVE_SCOPE = "team:approve"
METRICS_SCOPE = "team:metrics"


class Serve(Section):
    """How `retinue serve` treats its callers."""

    authentication: bool = False
    """Whether callers need a token: with the scope team:run, team:approve or team:metrics."""
    users: Literal["named", "token"] = "named"
    """Who a run's end user is: whoever its caller names, or the subject of the caller's token."""
    url: HttpAddress | None = None
    """Where callers reach the server, if that is not where it listens."""
    origins: list[HttpAddress] = []
    """Web pages that may call it from a browser, such as http://localhost:3000."""
    transcripts: bool = False
    """Whether callers see all of their runs' journal: instructions, tool results and context variables."""
    concurrency: PositiveInt = 1024
    """How many runs go on at once."""
    queue: int = Field(default=4096, ge=0)
    """How many more may wait for their turn."""
    requests_per_minute: PositiveInt = 120_000
    """For each caller."""
    body_bytes: PositiveInt = 10_000_000
    """The size of one request."""
    grace_seconds: float = Field(default=120, ge=0)
    """How long runs may go on after SIGTERM."""

    @model_validator(mode="after")
    def _has_tokens_to_read(self) -> Self:
        if self.users == "token" and not self.authentication:
            raise ValueError("`users: token` needs `authentication: true`")
        return self


class RemoteAgent(Section):
    """An A2A agent that the team's agents can name in `delegates`."""

    url: HttpAddress
    """The address under which /.well-known/agent-card.json lies, or that of the card itself."""
    role: str = ""
    """What it is for. The default is the description in its card."""
    headers: dict[str, Text] = Field(default={}, repr=False)
    """Sent with every request. An `Authorization` here takes the place of the agent's token."""
    oauth_scopes: list[str] = []
    """Scopes that an agent must hold to ask it. With any, requests carry that agent's token."""
    approval: Approval = False
    """Whether a person must approve a request: true, an expression over its arguments, or FILE.py:NAME."""
    idempotent: bool = False
    """Whether a request that a crash interrupted may be sent again. It keeps its message id."""
    timeout: PositiveFloat = 600
    """Seconds to wait for one answer."""
