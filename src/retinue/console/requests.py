"""What the page may ask for. The API serves that page alone and is no public interface."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, Json, StringConstraints, ValidationError
from starlette.requests import Request

from retinue.errors import InputError
from retinue.journal.events import Status
from retinue.journal.store import Rating, RunFilter

MAX_BODY_BYTES = 1_000_000
MAX_SELECTED = 1000

Number = Annotated[int, Field(ge=0, lt=2**31)]
RunNumber = Annotated[int, Field(ge=0, lt=2**63)]
Day = Annotated[date, Field(ge=date(1970, 1, 2), le=date(3000, 1, 1))]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Asked = TypeVar("Asked", bound=BaseModel)


class Nothing(BaseModel):
    pass


class OfTeam(BaseModel):
    team: str | None = None


class RunsWanted(OfTeam):
    """The filters of `retinue runs`. `since` and `until` are days in UTC, and both are included."""

    text: str | None = None
    status: Status | None = None
    kind: str | None = None
    session: str | None = None
    user: str | None = None
    agent: str | None = None
    tool: str | None = None
    tool_failed: bool | None = None
    feedback: Rating | None = None
    is_trial: bool | None = None
    since: Day | None = None
    until: Day | None = None
    before: RunNumber | None = None

    def as_filter(self) -> RunFilter:
        given = self.model_dump(include=RunsWanted.model_fields.keys() - {"since", "until"})
        since, until = (_midnight(day) for day in (self.since, self.until and self.until + timedelta(days=1)))
        return RunFilter(**given, since=since, until=until)


def _midnight(day: date | None) -> float | None:
    return datetime.combine(day, time(), UTC).timestamp() if day else None


class UsageWanted(RunsWanted):
    by: Literal["day", "agent", "model", "user", "team"]


class DialoguesWanted(OfTeam):
    text: str | None = None
    agent: str | None = None
    peer: str | None = None
    before: RunNumber | None = None
    skip: Number = 0


class Session(OfTeam):
    session: str
    user: str | None = None
    caller: str | None = None
    last: Annotated[Number, Field(ge=1)] = 50


class NewRun(Session):
    text: Text
    context: str = ""
    overlay: str = ""


class Selection(BaseModel):
    ids: Annotated[list[str], Field(min_length=1, max_length=MAX_SELECTED)]


class Pair(BaseModel):
    a: str
    b: str


class Named(BaseModel):
    id: str


class Since(Named):
    after: Number = 0


class Step(Named):
    seq: Annotated[Number, Field(ge=1)]


class Decision(Named):
    call: str
    approved: bool
    result: str | None = None
    reason: str = ""
    arguments: Json[dict[str, Any]] | None = None
    """As text, since a browser would round long numbers."""


class NewMessage(Named):
    text: Text


class Feedback(Named):
    good: bool
    note: str = ""
    expected: str = ""


class Fork(Named):
    after: Number
    overlay: str = ""


async def read(request: Request, shape: type[Asked]) -> Asked:
    """From the JSON body of an action, or else from the query."""
    try:
        if request.method == "POST":
            return shape.model_validate_json(await _body(request))
        return shape.model_validate(dict(request.query_params))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}." for fault in error.errors()
        )
        raise InputError(" ".join(faults)) from None


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise InputError(f"That is more than {MAX_BODY_BYTES:,} bytes. Shorten it.")
    return body
