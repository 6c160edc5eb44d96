"""A protocol's table: the one description that is enforced, checked, drawn and offered to models."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from retinue.config.documents import load_document
from retinue.config.faults import suggest
from retinue.config.report import Report
from retinue.config.schema.base import Section
from retinue.dialogue.message import PERFORMATIVES, Name
from retinue.errors import InputError

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "protocols").glob("*.yaml"))}


class Label(NamedTuple):
    """All that sender and receiver can see of a move."""

    sender: str
    receiver: str
    performative: str
    content: str | None

    @property
    def act(self) -> str:
        return f"{self.performative}({self.content})" if self.content else self.performative

    def __str__(self) -> str:
        return f"{self.sender} sends {self.act} to {self.receiver}"


class Timeout(NamedTuple):
    seconds: float
    next: str


def _performative(written: str) -> str:
    name = written.lower().replace("-", "_")  # FIPA writes accept-proposal, and JADE ACCEPT_PROPOSAL.
    if name not in PERFORMATIVES:
        raise ValueError(f"unknown performative '{written}'. {suggest(name, PERFORMATIVES)}")
    return name


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number of seconds, such as 30")
    return value


def _empty_if_blank(value: Any) -> Any:
    return [] if value is None else value


class Row(Section):
    """One way out of a state: a message, or a timeout."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sender: Name | None = None
    receiver: Name | None = None
    performative: Annotated[str, AfterValidator(_performative)] | None = None
    content: Name | None = None
    """A concept of the protocol's ontology."""
    timeout: Annotated[float | None, BeforeValidator(_not_a_flag)] = Field(None, gt=0, allow_inf_nan=False)
    """Seconds."""
    next: Name
    description: str = ""
    """What the move means, for a model that plays the role."""

    @model_validator(mode="after")
    def _message_or_timeout(self) -> Self:
        if self.timeout is None and not (self.sender and self.performative):
            raise ValueError("a move needs `sender` and `performative`, or else `timeout`")
        if self.timeout is not None and (self.sender or self.receiver or self.performative or self.content):
            raise ValueError("a timeout takes only `next`. Put the message on a line of its own")
        return self


class Table(Section):
    """A protocol file."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Name
    description: str = ""
    roles: list[Name] = Field(min_length=2)
    many: list[Name] = []
    """Roles that several agents play at once, each in a dialogue of its own."""
    ontology: str | None = None
    start: Name
    final: list[Name]
    states: dict[Name, Annotated[list[Row], BeforeValidator(_empty_if_blank)]]

    @cached_property
    def names(self) -> list[str]:
        """Every state."""
        return list(dict.fromkeys([*self.states, *self.final]))

    @cached_property
    def moves(self) -> dict[str, list[tuple[Label, str]]]:
        """For every state, the messages that lead out of it, and where to."""
        return {
            state: [(self.label(row), row.next) for row in self.states.get(state, []) if row.timeout is None]
            for state in self.names
        }

    @cached_property
    def timeouts(self) -> dict[str, Timeout]:
        rows = ((state, row) for state, rows in self.states.items() for row in rows)
        return {state: Timeout(row.timeout, row.next) for state, row in rows if row.timeout is not None}

    def label(self, row: Row) -> Label:
        assert row.sender and row.performative
        receiver = row.receiver or next(role for role in self.roles if role != row.sender)
        return Label(row.sender, receiver, row.performative, row.content)

    def exits(self, state: str) -> list[tuple[Label | None, str]]:
        """The state's moves, then its timeout as a move without a label."""
        timeout = self.timeouts.get(state)
        return [*self.moves[state], *([(None, timeout.next)] if timeout else [])]

    def cross_check(self, _document: object, report: Report) -> None:
        if report.faults:
            return  # Rows at fault have been set aside, so the others have lost their places.
        states, final = {*self.states, *self.final}, set(self.final)
        if len(set(self.roles)) < len(self.roles):
            report.fault("A role is listed twice. Mark one that several agents play with `many`.", "roles")
        for index, role in enumerate(self.many):
            if role not in self.roles:
                report.unknown("role", role, self.roles, "many", index)
        if self.start not in states:
            report.unknown("state", self.start, self.names, "start")
        for state, rows in self.states.items():
            if rows and state in final:
                report.fault(
                    "A final state has no moves. Remove them, or take it off `final`.", "states", state
                )
            if sum(row.timeout is not None for row in rows) > 1:
                report.fault("A state has at most one timeout. Keep the shortest.", "states", state)
            for index, row in enumerate(rows):
                self._check_row(row, states, report.under("states", state, index))

    def _check_row(self, row: Row, states: set[str], report: Report) -> None:
        if row.next not in states:
            report.unknown("state", row.next, self.names, "next", remedy="Or add it to `states` or `final`.")
        for key, role in (("sender", row.sender), ("receiver", row.receiver)):
            if role is not None and role not in self.roles:
                report.unknown("role", role, self.roles, key)
        if row.sender and row.sender == row.receiver:
            report.fault(f"'{row.sender}' cannot send to itself. Name another role.", "receiver")
        if row.sender and not row.receiver and len(self.roles) > 2:
            report.fault("With more than two roles, each move needs a `receiver`. Add it.")


def locate(source: str | Path) -> Path:
    """The file of a protocol that is given by its path, or by the name of a shipped one."""
    return SHIPPED.get(source, Path(source)) if isinstance(source, str) else source


def load_table(source: str | Path) -> Table:
    file = locate(source)
    if not (file.suffix or file.is_file()):
        remedy = suggest(file.name, SHIPPED)
        raise InputError(f"'{source}' is neither a protocol file nor a shipped protocol. {remedy}")
    return load_document(file, Table)
