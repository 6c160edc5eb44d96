"""An experiment, loaded and checked: everything that can be known before anything is spent."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from retinue.config.documents import load_with_report
from retinue.config.dotenv import load_dotenv
from retinue.config.faults import suggest
from retinue.config.files import absolute, missing
from retinue.config.load import LoadedTeam
from retinue.config.report import Report
from retinue.config.templates import render
from retinue.errors import InputError
from retinue.experiments.cases import Case, read_cases
from retinue.experiments.effect import digest, facts, fingerprint, model_of
from retinue.experiments.judge import judging_team
from retinue.experiments.misspellings import likely_misspellings
from retinue.experiments.schema import ExperimentFile
from retinue.experiments.scorers import Known, Scorer, deps_maker, scorer_for
from retinue.experiments.trial import USAGE_METRICS
from retinue.experiments.user import simulated_user
from retinue.experiments.variants import Variant, load_variants

MAX_TRIALS = 200_000
DEFAULT_CONCURRENCY = 8
EMBEDDED_BLOCK = 20
"""Cases in a row for one variant, since the embedded model must read the prompt anew at each change."""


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
    simulator: LoadedTeam | None = None

    @property
    def scores_of_deps(self) -> list[str]:
        return [metric for metric, scorer in self.scorers.items() if scorer.reads_deps]

    def deps_for(self, variant: Variant) -> Callable[[Case], Awaitable[Any]] | None:
        """What makes the one set of live objects that lasts through a trial."""
        if self.file.deps:
            return deps_maker(self.file.deps)
        team = variant.team.config
        # Workers make the team's own deps for each run, unless a scorer must see them.
        if team.deps and (self.scores_of_deps or not team.broker):
            return deps_maker(team.deps, is_teams=True)
        return None

    def is_one_run(self, slot: Slot) -> bool:
        """Whether the trial is a single run that the journal holds all of."""
        return not (self.cases[slot.case].is_conversation or self.deps_for(slot.variant))

    @property
    def baseline(self) -> Variant:
        return self.variants[0]

    @property
    def trial_count(self) -> int:
        return len(self.variants) * len(self.cases) * self.file.repeats

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the trials share the one embedded model."""
        teams = [variant.team.config for variant in self.variants]
        is_embedded = any(model_of(agent, team).is_embedded for team in teams for agent in team.agents)
        return is_embedded and not teams[0].broker

    @property
    def concurrency(self) -> int:
        # Trials that queue for the one embedded model would only spoil each other's times.
        return self.file.concurrency or (1 if self.is_on_this_machine else DEFAULT_CONCURRENCY)

    def report_id(self, generation: str) -> str:
        """The same for as long as the question is: these variants, cases and scorers, however far it got."""
        variants = [(variant.name, variant.key) for variant in self.variants]
        cases = [digest(self._case_key(case), case.columns) for case in self.cases]
        scores = [(score.metric, score.kind, facts(score)) for score in self.file.score]
        return digest(self.name, generation, variants, cases, scores, self.file.repeats)[:16]

    def slots(self, generation: str) -> Iterator[Slot]:
        """The variants run a case, or a block of cases, together. They take turns to go first."""
        keys = list(enumerate(_numbered(map(self._case_key, self.cases))))
        size = EMBEDDED_BLOCK if self.is_on_this_machine else 1
        for repeat in range(1, self.file.repeats + 1):
            for number, start in enumerate(range(0, len(keys), size)):
                first = (number + repeat - 1) % len(self.variants)  # so that drift favours none
                for variant in self.variants[first:] + self.variants[:first]:
                    for index, case_key in keys[start : start + size]:
                        key = digest(self.name, generation, variant.key, case_key, repeat)
                        yield Slot(variant, index, repeat, key)

    def _case_key(self, case: Case) -> str:
        """A hash of the case and of all in the experiment that bears on how its trials go."""
        more = dict(self._settings)
        if case.brief and self.simulator:
            more["simulator"] = [self._simulator_key, self.file.simulator.max_turns]
        if self.scores_of_deps:  # deps are not stored, so to score them in another way takes a new trial
            more["columns"] = case.columns
        return digest(case.key, more) if more else case.key

    @cached_property
    def _simulator_key(self) -> str | None:
        return fingerprint(self.simulator) if self.simulator else None

    @cached_property
    def _settings(self) -> dict[str, Any]:
        scores = [score for score in self.file.score if score.metric in self.scores_of_deps]
        settings = {"approve": self.file.approve, "deps": self.file.deps, "scores": scores or None}
        return {key: facts(value) for key, value in settings.items() if value is not None}


def load_plan(
    path: Path,
    overlays: list[Path] | None = None,
    settings: list[str] | None = None,
    *,
    only_baseline: bool = False,
) -> Plan:
    """Raises `InputError` with every fault that it finds."""
    path = absolute(path)
    load_dotenv(path.parent, warnings=[])  # For a judge's key. Loading the team reports its faults.
    file, report = load_with_report(path, ExperimentFile)
    if only_baseline:
        file.matrix = {axis: dict(islice(values.items(), 1)) for axis, values in file.matrix.items()}
        file.variants = dict(islice(file.variants.items(), 1))
    if not file.variants and not file.matrix:
        file.variants = {"baseline": {}}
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
    warnings += [*_prompt_warnings(variants, cases), *likely_misspellings(file, variants, cases)]
    is_simulated = any(case.brief for case in cases)
    simulator = simulated_user(file.simulator, variants[0].team.config) if is_simulated else None
    plan = Plan(file.name or path.stem, file, variants, cases, scorers, judges, warnings, simulator)
    _check_deps(plan, report)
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


def _check_deps(plan: Plan, report: Report) -> None:
    try:
        have_deps = [plan.deps_for(variant) for variant in plan.variants]
    except InputError as error:
        report.fault(str(error), "deps")
        return
    if plan.scores_of_deps and not all(have_deps):
        message = f"'{plan.scores_of_deps[0]}' asks for `deps`, and nothing makes them."
        report.fault(f"{message} Add `deps: FILE.py:NAME` to the experiment or the team.", "score")


def _variant_warnings(variants: list[Variant]) -> Iterator[str]:
    yield from dict.fromkeys(warning for variant in variants for warning in variant.team.warnings)
    for variant in variants:
        if variant.same_as:
            yield (
                f"The variants '{variant.same_as}' and '{variant.name}' are the same team in effect, "
                "so any difference between them is noise."
            )


def _case_warnings(cases: list[Case]) -> Iterator[str]:
    for case in cases:
        if isinstance(case.input, str) and case.input.startswith('["') and case.input.endswith('"]'):
            yield (
                f"The `input` of {case.place} is a list of texts, which is sent as one message of JSON. "
                "For a conversation, call it `turns`."
            )
            break
    first: dict[str, Case] = {}
    copies = [
        (original, case) for case in cases if (original := first.setdefault(case.key, case)) is not case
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


def _numbered(keys: Iterable[str]) -> list[str]:
    """Copies of a case get trials of their own."""
    seen: Counter[str] = Counter()
    numbered = []
    for key in keys:
        seen[key] += 1
        numbered.append(f"{key}-{seen[key]}")
    return numbered
