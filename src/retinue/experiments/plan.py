"""An experiment, loaded and checked: everything that can be known before anything is spent."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retinue.config.documents import load_with_report
from retinue.config.faults import suggest
from retinue.config.files import absolute, missing
from retinue.config.load import LoadedTeam
from retinue.config.report import Report
from retinue.config.templates import render
from retinue.errors import InputError
from retinue.experiments.cases import Case, read_cases
from retinue.experiments.effect import digest, facts, model_of
from retinue.experiments.judge import judging_team
from retinue.experiments.schema import ExperimentFile
from retinue.experiments.scorers import Known, Scorer, scorer_for
from retinue.experiments.trial import USAGE_METRICS
from retinue.experiments.variants import Variant, load_variants

MAX_TRIALS = 200_000
DEFAULT_CONCURRENCY = 8


@dataclass(frozen=True, slots=True)
class Slot:
    """One trial to be run."""

    variant: Variant
    case: int
    """Its index among the cases."""
    repeat: int
    key: str
    """A hash of all that the trial depends on, which is how it is found again in the journal."""


@dataclass(frozen=True)
class Plan:
    name: str
    file: ExperimentFile
    variants: list[Variant]
    cases: list[Case]
    scorers: dict[str, Scorer]
    judges: dict[str, LoadedTeam]
    warnings: list[str]

    @property
    def baseline(self) -> Variant:
        return self.variants[0]

    @property
    def trial_count(self) -> int:
        return len(self.variants) * len(self.cases) * self.file.repeats

    @property
    def concurrency(self) -> int:
        # Trials that queue for the one embedded model would only spoil each other's times.
        teams = [variant.team.config for variant in self.variants]
        is_embedded = any(model_of(agent, team).is_embedded for team in teams for agent in team.agents)
        return self.file.concurrency or (1 if is_embedded and not teams[0].broker else DEFAULT_CONCURRENCY)

    def report_id(self, generation: str) -> str:
        """The same for as long as the question is: these variants, cases and scorers, however far it got."""
        variants = [(variant.name, variant.key) for variant in self.variants]
        cases = [digest(_key(case), case.columns) for case in self.cases]
        scores = [(score.metric, score.kind, facts(score)) for score in self.file.score]
        return digest(self.name, generation, variants, cases, scores, self.file.repeats)[:16]

    def slots(self, generation: str) -> Iterator[Slot]:
        """All variants of a case run together and take turns to go first, so drift favours none."""
        keys = _case_keys(self.cases)
        for repeat in range(1, self.file.repeats + 1):
            for index, case_key in enumerate(keys):
                first = (index + repeat - 1) % len(self.variants)
                for variant in self.variants[first:] + self.variants[:first]:
                    key = digest(self.name, generation, variant.key, case_key, repeat)
                    yield Slot(variant, index, repeat, key)


def load_plan(path: Path, overlays: list[Path] | None = None, settings: list[str] | None = None) -> Plan:
    """Raises `InputError` with every fault that it finds."""
    path = absolute(path)
    file, report = load_with_report(path, ExperimentFile)
    variants = load_variants(file, path, report, overlays or [], settings or [])
    for index, needed in enumerate(file.depends_on):
        if not needed.exists():
            report.fault(missing("file or folder", needed), "depends_on", index)
    report.raise_faults()
    cases = read_cases(file.cases)
    scorers, judges = _scorers(file, variants, cases, report)
    metrics = [*(score.metric for score in file.score), *USAGE_METRICS]
    for name in file.require.keys() - metrics:
        report.fault(f"There is no metric '{name}'. {suggest(name, metrics)}", "require", name)
    warnings = [*report.warnings, *_variant_warnings(variants), *_case_warnings(cases)]
    warnings += _prompt_warnings(variants, cases)
    plan = Plan(file.name or path.stem, file, variants, cases, scorers, judges, warnings)
    if plan.trial_count > MAX_TRIALS:
        message = f"This makes {plan.trial_count:,} trials, and the limit is {MAX_TRIALS:,}."
        report.fault(f"{message} Use fewer repeats, cases or variants.", "repeats")
    report.raise_faults()
    return plan


def _scorers(
    file: ExperimentFile, variants: list[Variant], cases: list[Case], report: Report
) -> tuple[dict[str, Scorer], dict[str, LoadedTeam]]:
    agents = dict.fromkeys(agent.name for variant in variants for agent in variant.team.config.agents)
    known, taken = Known(cases, list(agents)), set(USAGE_METRICS)
    scorers, judges = {}, {}
    for index, score in enumerate(file.score):
        try:
            if score.metric in taken:
                raise InputError(f"There is already a metric '{score.metric}'. Give this one a `name`.")
            taken.add(score.metric)
            if score.judge:
                judges[score.metric] = judging_team(score, variants[0].team.config)
            else:
                scorers[score.metric] = scorer_for(score, known)
        except InputError as error:
            report.fault(str(error), "score", index)
    return scorers, judges


def _variant_warnings(variants: list[Variant]) -> Iterator[str]:
    yield from dict.fromkeys(warning for variant in variants for warning in variant.team.warnings)
    for variant in variants:
        if variant.same_as:
            yield (
                f"The variants '{variant.same_as}' and '{variant.name}' are the same team in effect, "
                "so any difference between them is noise."
            )


def _case_warnings(cases: list[Case]) -> Iterator[str]:
    first: dict[str, Case] = {}
    copies = [
        (original, case) for case in cases if (original := first.setdefault(_key(case), case)) is not case
    ]
    if copies:
        yield (
            f"{copies[0][1].place} is the same case as {copies[0][0].place} (copies in all: {len(copies)}). "
            "Copies count as separate evidence, which they are not: remove them, and set `repeats`."
        )


def _prompt_warnings(variants: list[Variant], cases: list[Case]) -> Iterator[str]:
    """Not faults, since a tool may set a variable before the agent speaks."""
    prompts = {
        agent.system_prompt: f"'{agent.name}' in '{variant.name}'"
        for variant in reversed(variants)
        for agent in variant.team.config.agents
        if isinstance(agent.system_prompt, str) and not agent.prompt_function
    }
    samples = {frozenset(case.variables): case for case in reversed(cases)}.values()
    for prompt, owner in prompts.items():
        for case in samples:
            try:
                render(prompt, case.variables)
            except InputError as error:
                cause = str(error).partition(". ")[0].rstrip(".")  # its remedy is for `retinue run`
                given = ", ".join(case.variables) or "none"
                yield (
                    f"{owner} may fail on {case.place}: {cause}. "
                    f"Add a column, or correct the prompt. The case's variables: {given}."
                )
                break


def _key(case: Case) -> str:
    return digest(case.input, case.variables)


def _case_keys(cases: list[Case]) -> list[str]:
    """Neither a case's place in the file nor its expected value is part of its key."""
    seen: Counter[str] = Counter()
    keys = []
    for key in map(_key, cases):
        seen[key] += 1
        keys.append(f"{key}-{seen[key]}")
    return keys
