"""The experiment file."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from retinue.config import entry_points
from retinue.config.faults import suggest
from retinue.config.schema import LLM
from retinue.config.schema.base import Code, Section
from retinue.journal.events import Outcome

MAX_CONCURRENCY = 1000

CASE_SCORERS = tuple(entry_points.SCORERS.built_in)
"""Those that compare a trial with a value, which each case may supply."""
SCORERS = (*CASE_SCORERS, "json_schema", "function", "judge", "scorer")


class Column(Section):
    column: str = Field(min_length=1)
    """The column of the cases that holds the value."""


class Score(Section):
    """One way to score a trial. A value of null is read from each case."""

    contains: str | Column | None = None
    """Text that the answer holds."""
    exact: str | Column | None = None
    """The whole answer."""
    regex: str | Column | None = None
    """A pattern that is found in the answer."""
    final_agent: str | Column | None = None
    """The agent who answers."""
    tool_called: str | Column | None = None
    """A tool that is called."""
    json_schema: dict[str, Any] | Path | None = None
    """A JSON Schema that the answer fits, or its file."""
    function: Code | None = None
    """A scorer of your own."""
    judge: str | None = None
    """What a good answer is like, in words for the judging model."""
    scorer: Annotated[str, AfterValidator(entry_points.SCORERS.checked)] | None = None
    """A scorer that an installed package adds."""
    wanted: Annotated[Column | Any, Field(union_mode="left_to_right")] = None
    """The value for its parameter `wanted`."""
    llm: LLM | None = None
    """The judging model. The default is the baseline team's."""
    name: str | None = Field(default=None, min_length=1)
    """The metric's name. The default is the scorer's, or the function's."""
    chance: float | None = Field(default=None, gt=0, lt=1)
    """The score that guessing would get, to set each variant against."""

    @property
    def kind(self) -> str:
        return self.scorer or next(kind for kind in SCORERS if kind in self.model_fields_set)

    @property
    def metric(self) -> str:
        return self.name or (self.function.rpartition(":")[2] if self.function else self.kind)

    @model_validator(mode="after")
    def _is_one_scorer(self) -> Self:
        if len(self.model_fields_set.intersection(SCORERS)) != 1:
            raise ValueError(f"each entry is one scorer, with its value: {', '.join(SCORERS)}")
        if self.wanted is not None and not self.scorer:
            raise ValueError("`wanted` goes with `scorer`")
        if not self.scorer and self.kind not in CASE_SCORERS and getattr(self, self.kind) in (None, ""):
            raise ValueError(f"`{self.kind}` needs a value, as in `{self.kind}: {_SAMPLES[self.kind]}`")
        if self.llm and not self.judge:
            raise ValueError("`llm` goes with `judge`")
        return self


_SAMPLES = {
    "json_schema": "answer.json",
    "function": "scores.py:is_polite",
    "judge": "The answer is polite.",
    "scorer": "NAME",
}


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict) and not value.keys() & {*SCORERS}:
        for name in value.keys() & entry_points.SCORERS.names():
            return {"scorer": name, "wanted": value[name]} | {key: value[key] for key in value if key != name}
    if not isinstance(value, str):
        return value
    if ":" in value:
        return {"function": value}
    if value in SCORERS:
        return {value: None}
    if value not in (installed := entry_points.SCORERS.names()):
        raise ValueError(f"unknown scorer '{value}'. {suggest(value, dict.fromkeys([*SCORERS, *installed]))}")
    return {"scorer": value}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Budget(Section):
    """What one command may spend, judging included. No trial starts once it is reached."""

    cost: PositiveFloat | None = None
    """US dollars."""
    tokens: PositiveInt | None = None
    """Input and output tokens together."""


def _text_or_flag(value: Any) -> Any:
    """A table has only text, and an answer may be a number."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower(), value)
    return str(value) if type(value) in (int, float) else value


Decision = Annotated[bool | str, BeforeValidator(_text_or_flag)]
Decisions = Decision | Annotated[list[Decision], Field(min_length=1)]
Approve = Decisions | dict[str, Decisions]
"""What the person says when a run waits: one thing, a list of them in order, or those by tool."""


class RecordedCall(BaseModel):
    """A call that ran in a recorded run, and all that came of it."""

    tool: str
    arguments: dict[str, Any] = {}
    result: Any = ""
    outcome: Outcome = "ok"
    handoff: str | None = None
    context: dict[str, Any] = {}
    """The variables that it set."""


class Recorded(BaseModel):
    """What happened in the run that a case was made from."""

    output: Any = None
    calls: list[RecordedCall] | None = None
    """Without these, the tools run as usual."""


class Simulator(Section):
    """The model that plays the user in cases with `simulate`."""

    llm: LLM | None = None
    """The default is the baseline team's."""
    max_turns: int = Field(default=10, ge=1, le=1000)
    """The conversation ends after this many messages from the user."""


class Improve(Section):
    """What `retinue improve` may change and spend."""

    agents: list[str] = []
    """Those whose texts may change, with the descriptions of their tools. The default is all."""
    llm: LLM | None = None
    """The model that reflects on failed trials. The default is the baseline team's."""
    trials: int = Field(default=600, ge=1, le=200_000)
    """In all. At most half go to the held-out cases."""
    held_out: float = Field(default=0.5, gt=0, lt=1)
    """The share of the cases that is kept from the search, to judge its result."""


class ExperimentFile(Section):
    name: str | None = Field(default=None, min_length=1, max_length=200)
    """Trials are reused among experiments of one name. The default is the file's name."""
    team: Path | None = None
    """The team that the variants change. Without it, each variant is a whole team file."""
    variants: dict[str, Any] = {}
    """By name: an overlay, its path, a list of those, or `{team: FILE}`. The first is the baseline.
    Without any, the team runs as it is."""
    matrix: dict[str, dict[str, Any]] = {}
    """Axes of named overlays. Every combination is a variant."""
    cases: Path
    """A file of cases, or a table with a row for each."""
    score: Annotated[list[Annotated[Score, BeforeValidator(_spelled_out)]], BeforeValidator(_listed)] = Field(
        default_factory=lambda: [Score(contains=None)], min_length=1
    )
    """How each trial is scored. The default is `[contains]`."""
    deps: Code | None = None
    """A function that makes a trial's live objects, in place of the team's. It may take `case` and `user`."""
    approve: Approve | None = None
    """What the person says when a run waits, unless the case says."""
    simulator: Simulator = Field(default_factory=Simulator)
    """The model that plays the user."""
    require: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    """By metric, the lowest mean that a variant may have. For `cost` and the like, the highest."""
    repeats: PositiveInt = 1
    """Trials of each variant on each case."""
    concurrency: int | None = Field(default=None, ge=1, le=MAX_CONCURRENCY)
    """Trials at a time. The default is 8, or 1 on the embedded model."""
    trials_per_minute: PositiveFloat | None = None
    """How fast trials and judgements may start. One trial can make several requests."""
    budget: Budget = Field(default_factory=Budget)
    """What one command may spend."""
    improve: Improve = Field(default_factory=Improve)
    """Settings for `retinue improve`."""
    depends_on: list[Path] = []
    """More files or folders that the team reads. When one changes, the trials run again."""
