"""The bodies of the REST API. The OpenAPI document is made from these same classes."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from retinue.journal.events import Status, WaitReason
from retinue.journal.store import Rating
from retinue.run.core.result import Source, Usage
from retinue.run.service import MAX_FEEDBACK_CHARACTERS

MAX_PAGE = 100

UserName = Annotated[str, Field(coerce_numbers_to_str=True)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Image(BaseModel):
    url: str
    detail: str | None = None


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: Image


Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]
Input = Annotated[
    Annotated[str, Tag("text")] | Annotated[list[Part], Tag("parts"), Field(fail_fast=True)],
    Discriminator(lambda value: "parts" if isinstance(value, list) else "text"),
]


def plain(content: Input) -> str | list[dict[str, Any]]:
    return content if isinstance(content, str) else [part.model_dump(exclude_none=True) for part in content]


class NewRun(Shape):
    input: Input = ""
    session: str | None = None
    """Runs in one session share a history, and take their turns in order."""
    user: UserName | None = None
    """The end user, as you know them. Sessions and memory are separate for each."""
    context: dict[str, Any] = {}
    """Context variables."""
    wait: bool = False
    """Answer when the run has stopped, and not at once."""
    stream_text: bool = False
    """Have `text_streamed` among the run's events."""


class Approval(Shape):
    call: str | None = None
    """Which call, if several wait."""
    result: str | None = None
    """The answer to a question, or a result to take the place of running the tool."""
    arguments: dict[str, Any] | None = None
    """To run the call with these in place of all of its own."""


class Denial(Shape):
    call: str | None = None
    """Which call, if several wait."""
    reason: str = ""
    """The model is told this."""


class Feedback(Shape):
    good: bool
    note: str = Field(default="", max_length=MAX_FEEDBACK_CHARACTERS)
    """What was right or wrong."""
    expected: Any = None
    """What a right answer holds, as text or JSON."""


class Paging(Shape):
    before: int | None = Field(default=None, ge=0, lt=2**63)
    """The `next` of the page before."""
    limit: int = Field(default=20, ge=1, le=MAX_PAGE)


class RunQuery(Paging):
    session: str | None = None
    status: Status | None = None
    feedback: Rating | None = None
    user: str | None = None
    agent: str | None = None
    tool: str | None = None
    tool_failed: bool | None = None
    """A tool failed, or was refused or denied."""
    since: datetime | None = None
    """Started at or after this time, which is UTC unless it has an offset. `until` is before."""
    until: datetime | None = None


class Whose(Shape):
    user: str | None = None


class Waiting(Shape):
    wait: bool = False
    """Answer when the run has stopped, and not at once."""


class PendingCall(Shape):
    id: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    reason: WaitReason
    note: str
    expires_at: float | None = None
    """From then on it counts as denied."""


class Run(Shape):
    run_id: str
    status: Status
    output: Any
    """Text, or JSON if the agent has an output schema. Null until the run has completed."""
    agent: str
    messages: list[dict[str, Any]]
    usage: Usage
    pending: list[PendingCall]
    error: str | None
    truncated: bool
    sources: list[Source] = []
    context: dict[str, Any] | None
    """Null unless `serve.transcripts` is on."""


class RunLine(Shape):
    run_id: str
    status: Status
    session: str | None
    user: str | None
    input: str
    """The start of it; so too `output`."""
    output: str
    started_at: float
    stopped_at: float | None
    feedback: Rating | None


class RunPage(Shape):
    runs: list[RunLine]
    next: int | None


class OpenCall(Shape):
    run_id: str
    caller: str | None
    user: str | None
    call: PendingCall


class ApprovalPage(Shape):
    approvals: list[OpenCall]
    next: int | None


class Decision(Shape):
    run_id: str
    call: str
    approved: bool


class Erased(Shape):
    runs: int


class Health(Shape):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    team: str
    loaded_at: float
    edit_rejected: bool
    """Whether the files hold an edit that could not be used. The server's log says why."""


class ErrorDetail(Shape):
    message: str
    type: str
    param: str | None
    code: str


class Error(Shape):
    error: ErrorDetail
