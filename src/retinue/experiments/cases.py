"""An experiment's cases, made from the rows of a file."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from retinue.config.faults import shown
from retinue.config.rows import BadRow, rows_or_faults
from retinue.config.rows import column_name as column_name
from retinue.errors import InputError
from retinue.experiments.effect import digest
from retinue.experiments.schema import Approve, Recorded
from retinue.journal.store import Rating
from retinue.models.base import Message

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_CASES = 100_000
MAX_TURNS = 1000

REQUEST_KEYS = ("input", "turns", "simulate", "messages")
"""A case has at least one of these."""
RESERVED_KEYS = (*REQUEST_KEYS, "id", "expected", "user", "approve", "must_pass", "recorded")
FEEDBACK_KEYS = ("feedback", "note")
"""What a person said of the recorded run. These are reserved only beside `recorded`."""

T = TypeVar("T")
_APPROVE: TypeAdapter[Approve] = TypeAdapter(Approve)
_FLAG, _RECORDED = TypeAdapter(bool), TypeAdapter(Recorded)


@dataclass(frozen=True, slots=True)
class UserTurn:
    """One message from the user, which starts one run."""

    input: Any
    history: list[Message] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    """Its `id`, or else its number."""
    place: str
    """The file, and the line or item."""
    turns: list[UserTurn]
    """The scripted messages. There are none when a simulated user opens the conversation."""
    columns: dict[str, Any]
    """All but the input, by `column_name`."""
    variables: dict[str, Any]
    """What the team is told, which never includes `expected` or the brief."""
    brief: str | None = None
    """What the simulated user wants."""
    approve: Approve | None = None
    recorded: Recorded | None = None
    must_pass: bool = False

    @property
    def input(self) -> Any:
        """The first message."""
        return self.turns[0].input if self.turns else ""

    @property
    def key(self) -> str:
        """A hash of all that the team can meet of it, so neither its place nor its expected value."""
        more = {
            "turns": self.turns if self.turns != [UserTurn(self.input)] else None,
            "brief": self.brief,
            "recorded": self.recorded and [self.recorded.calls, self.approve],
        }
        said = {key: to_jsonable_python(value) for key, value in more.items() if value is not None}
        return digest(self.input, self.variables, *filter(None, [said]))

    @property
    def row(self) -> dict[str, Any]:
        """As the user's own functions see it."""
        return {"input": self.input, **self.columns}

    @property
    def expected(self) -> Any:
        return self.columns.get("expected")

    @property
    def user(self) -> str | None:
        user = self.columns.get("user")
        return (str(user).strip() or None) if type(user) in (str, int) else None

    @property
    def note(self) -> str:
        return as_text(self.columns.get("note"))

    @property
    def feedback(self) -> Rating | None:
        """What a person said of the recorded answer: `good` or `bad`."""
        ratings: dict[str, Rating] = {"good": "good", "bad": "bad"}
        has_answer = self.recorded and self.recorded.output is not None
        return ratings.get(as_text(self.columns.get("feedback")).strip().lower()) if has_answer else None

    @property
    def is_conversation(self) -> bool:
        """Whether a trial of it may take several runs."""
        return len(self.turns) > 1 or self.brief is not None

    @property
    def request(self) -> str:
        """What the user wants, as text for a report."""
        brief = [f"(simulated) {self.brief}"] if self.brief else []
        return "\n".join([*(as_text(turn.input) for turn in self.turns), *brief])


@dataclass(frozen=True, slots=True)
class BadCase:
    """A row that is no case."""

    name: str
    error: str


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def read_cases(path: Path) -> list[Case]:
    """All the cases of a file that is within an experiment's limits."""
    file = shown(path)
    if os.path.isfile(path) and path.stat().st_size > MAX_FILE_BYTES:  # noqa: PTH113 - it never raises
        raise InputError(f"{file} is over {MAX_FILE_BYTES:,} bytes. Use a sample of its cases.")
    cases = list(islice(stream_cases(path), MAX_CASES + 1))
    if not cases:
        raise InputError(f"{file} has no cases. Add a line for each, with its `input`.")
    if len(cases) > MAX_CASES:
        raise InputError(f"{file} has more than {MAX_CASES:,} cases. Use a sample of them.")
    return cases


def stream_cases(path: Path) -> Iterator[Case]:
    """The cases of a file of any size, one at a time. A fault is raised when its case is reached."""
    for case in cases_or_faults(path):
        if isinstance(case, BadCase):
            raise InputError(case.error)
        yield case


def cases_or_faults(path: Path) -> Iterator[Case | BadCase]:
    """Like `stream_cases`, but it raises only for a fault of the whole file."""
    for number, row in enumerate(rows_or_faults(path, REQUEST_KEYS), 1):
        if isinstance(row, BadRow):
            yield BadCase(_name(number, row.values), str(row))
            continue
        try:
            yield _case(number, *row)
        except InputError as error:
            yield BadCase(_name(number, row.values), f"{row.place}: {error}")


def _name(number: int, row: dict[str, Any]) -> str:
    name = next((value for key, value in row.items() if column_name(key) == "id"), None)
    return as_text(name).strip() or str(number)


def _case(number: int, place: str, row: dict[str, Any]) -> Case:
    columns = {column_name(heading): value for heading, value in row.items()}
    if not columns.keys() & REQUEST_KEYS:
        keys = ", ".join(row)[:200] or "none"
        raise InputError(f"This case has no key `input`. Add it, or rename one of its keys: {keys}.")
    turns, private = _script(columns)
    brief = columns["simulate"].strip() if isinstance(columns.get("simulate"), str) else None
    if not (turns or brief):
        raise InputError("This case has no `input`, `turns` or `simulate`. Fill one in, or remove the line.")
    recorded = None
    if isinstance(_decoded(columns.get("recorded")), dict):
        recorded = _checked(columns, "recorded", _RECORDED, "as `retinue cases` writes it")
        private |= {"recorded", "approve", *FEEDBACK_KEYS}
    private |= {"expected", "must_pass", *(["simulate"] if brief is not None else [])}
    # A prompt may name a column as it is headed, or as `column_name` spells it.
    variables = {
        name: value
        for heading, value in row.items()
        if column_name(heading) not in private
        for name in (heading.strip(), column_name(heading))
    }
    columns.pop("input", None)
    return Case(
        name=as_text(columns.get("id")).strip() or str(number),
        place=place,
        turns=turns,
        columns=columns,
        variables=variables,
        brief=brief or None,
        approve=_checked(columns, "approve", _APPROVE, "true, false or an answer, or those by tool"),
        recorded=recorded,
        must_pass=bool(_checked(columns, "must_pass", _FLAG, "true or false")),
    )


def _script(columns: dict[str, Any]) -> tuple[list[UserTurn], set[str]]:
    """The scripted turns, and the columns that gave them."""
    written, used = [] if _is_blank(columns.get("input")) else [columns["input"]], {"input"}
    if not written and not _is_blank(columns.get("messages")):
        written, used = [_decoded(columns["messages"])], used | {"messages"}
    turns = _decoded(columns.get("turns"))
    if isinstance(turns, str) and not written:  # a spreadsheet's cell, with a message on each line
        turns = [line for line in turns.splitlines() if line.strip()]
    if isinstance(turns, list):  # anything else, such as a number of turns, is an ordinary variable
        used.add("turns")
        if not _is_chat(turns):
            written += turns
        elif all(message["role"] == "user" for message in turns):
            written += [[message] for message in turns]
        else:
            written.append(turns)
    if len(written) > MAX_TURNS:
        raise InputError(f"This case has over {MAX_TURNS:,} turns. Shorten it.")
    return [_turn(each, may_have_context="turns" in used) for each in written], used


def _turn(written: Any, may_have_context: bool) -> UserTurn:
    history, context = [], {}
    if may_have_context and isinstance(written, dict) and written.keys() == {"input", "context"}:
        written, context = written["input"], written["context"]
        if not isinstance(context, dict):
            raise InputError("A turn's `context` is a mapping of variables, such as {city: Oslo}.")
    if _is_chat(written):
        *history, last = written
        if last["role"] != "user":
            raise InputError(
                "Its chat messages must end with the user's. Move the answer that follows to `expected`."
            )
        written, history = last.get("content"), list(map(_earlier_message, history))
    if _is_blank(written):
        raise InputError("One of the user's messages is empty. Fill it in, or remove it.")
    return UserTurn(_as_content(written), history, context)


def _earlier_message(message: Message) -> Message:
    content = message.get("content") or ""
    role = "system" if message["role"] == "developer" else message["role"]
    return message | {"role": role, "content": _as_content(content)}


def _as_content(value: Any) -> Any:
    return value if _is_content_parts(value) else as_text(value)


def _checked(columns: dict[str, Any], key: str, shape: TypeAdapter[T], wanted: str) -> T | None:
    if _is_blank(columns.get(key)):
        return None
    try:
        return shape.validate_python(_decoded(columns[key]))
    except ValidationError:
        raise InputError(f"`{key}` cannot be {as_text(columns[key])[:100]}. It should be {wanted}.") from None


def _decoded(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_chat(value: Any) -> bool:
    roles = ("system", "developer", "user", "assistant", "tool")
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(each, dict) and each.get("role") in roles and each.keys() & {"content", "tool_calls"}
            for each in value
        )
    )


def _is_content_parts(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(part, dict) and (isinstance(part.get("text"), str) or part.get("type") == "image_url")
        for part in value
    )
