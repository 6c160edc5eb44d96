"""What an experiment found. This is what `--json` prints and what the journal keeps."""

from typing import Literal

from pydantic import BaseModel

VERSION = 1

Verdict = Literal["better", "worse", "undecided"]


class Metric(BaseModel):
    name: str
    is_score: bool
    """More of a score is better. Less is better of the others, which are recorded for every trial."""
    is_share: bool
    """Whether it lies between 0 and 1, and is shown as a percentage."""
    model_judged: bool = False
    chance: float | None = None


class Mean(BaseModel):
    """An interval has no ends when there is only one case."""

    mean: float
    low: float | None
    high: float | None
    against_chance: Verdict | None = None


class Comparison(BaseModel):
    variant: str
    baseline: str
    metric: str
    difference: float
    """The variant's mean less the baseline's, over the cases that both have."""
    low: float | None
    high: float | None
    verdict: Verdict
    cases: int
    more_cases: int | None
    """When undecided: about how many more would settle it, or None if no practical number would."""
    model_judged: bool
    due_to_failures: bool = False
    """The variant used less only because its trials failed, so the saving is not called `better`."""


class Spent(BaseModel):
    tokens: int
    cost: float | None


class VariantFindings(BaseModel):
    name: str
    trials: int
    failed: int
    means: dict[str, Mean]
    same_as: str | None
    diff: list[str]
    """Against the baseline's configuration: `@` and a key's path, then its lines as in a unified diff."""
    pass_k: dict[str, list[float]] = {}
    """By pass/fail score: for k = 1, 2, …, the chance that k trials of one case all pass."""
    lost: int | None = None
    """Cases on which some score is below the baseline's."""
    gained: int | None = None
    """Cases on which some score is above the baseline's, and none is below."""
    changes: dict[str, tuple[int, int]] = {}
    """By score, the cases lost and gained on that score alone."""
    simulator: Spent | None = None
    """What the simulated user took in all. It is no part of the variant's own figures."""


class TrialRecord(BaseModel):
    variant: str
    case: int
    """Its index in `Findings.cases`."""
    repeat: int
    run_id: str
    status: str
    agent: str
    output: str
    error: str | None
    values: dict[str, float | None]
    """By metric."""
    notes: dict[str, str] = {}
    """By score, the reason that its scorer gave."""
    earlier_runs: list[str] = []
    """The turns of its conversation before `run_id`."""
    simulator: Spent | None = None


class CaseRecord(BaseModel):
    name: str
    input: str
    expected: str
    must_pass: bool = False


class Line(BaseModel):
    kind: Literal["said", "call", "result", "handoff", "problem", "gap"]
    agent: str
    text: str


class Side(BaseModel):
    variant: str
    run_id: str
    scores: dict[str, float]
    """The case's means over its repeats."""
    transcript: list[Line]
    notes: dict[str, str] = {}
    """By score, the reason that its scorer gave for this trial."""


class Contrast(BaseModel):
    """A case on which a variant and the baseline scored differently."""

    case: int
    is_gain: bool
    is_mixed: bool = False
    """It gained on one score and lost on another, which counts as a loss."""
    baseline: Side
    variant: Side


class Miss(BaseModel):
    """A case that no variant passes, with a trial in which the baseline failed it."""

    case: int
    baseline: Side


class Check(BaseModel):
    """One condition of the gate. The command exits with 1 unless all have passed."""

    name: str
    passed: bool
    message: str


class Agreement(BaseModel):
    """A judge set against people's feedback on the same answers."""

    metric: str
    answers: int
    too_lenient: int
    """Answers that the judge passed and a person called bad."""
    too_strict: int
    rate: Mean


class Findings(BaseModel):
    version: int = VERSION
    id: str
    name: str
    team: str
    finished_at: float
    complete: bool
    """False when the budget ended it early."""
    headline: str
    repeats: int
    metrics: list[Metric]
    variants: list[VariantFindings]
    comparisons: list[Comparison]
    warnings: list[str]
    cases: list[CaseRecord]
    trials: list[TrialRecord]
    differing: dict[str, int]
    """By variant, on how many cases it differs from the baseline. `contrasts` holds the widest."""
    contrasts: list[Contrast]
    missed: int = 0
    """How many cases no variant passes. `misses` holds the first."""
    misses: list[Miss] = []
    checks: list[Check] = []
    agreement: list[Agreement] = []

    @property
    def scores(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.is_score]

    @property
    def score_comparisons(self) -> list[Comparison]:
        names = {metric.name for metric in self.scores}
        return [comparison for comparison in self.comparisons if comparison.metric in names]

    def failed_scores(self, trial: TrialRecord) -> list[str]:
        """The scores between 0 and 1 on which the trial fell short of 1."""
        return [m.name for m in self.scores if m.is_share and trial.values[m.name] != 1]

    def fails(self, trial: TrialRecord) -> bool:
        return bool(trial.error or self.failed_scores(trial))

    def comparison(self, variant: str, metric: str) -> Comparison | None:
        return next((c for c in self.comparisons if (c.variant, c.metric) == (variant, metric)), None)
