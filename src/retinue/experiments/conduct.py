"""Runs a plan's trials, and scores each as it ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from retinue.errors import RetinueError
from retinue.experiments import judge
from retinue.experiments.effect import digest, fingerprint
from retinue.experiments.findings import TrialRecord
from retinue.experiments.journaled import (
    Allowance,
    BudgetSpent,
    Job,
    JournaledRuns,
    for_each,
    is_settled,
    last_attempt,
    open_runs,
)
from retinue.experiments.plan import Plan, Slot
from retinue.experiments.scorers import Scorer
from retinue.experiments.trial import Trial
from retinue.journal.store import Store
from retinue.run.core.result import Result
from retinue.run.core.run import random_id
from retinue.run.runner import Runner

GENERATIONS = "experiment_generations"
MAX_OUTPUT_KEPT = 2000
"""Characters of each input and answer in the findings. The journal has them whole."""


@dataclass
class Outcome:
    """The trials so far. A score is None where a trial failed or could not be scored."""

    trials: list[TrialRecord] = field(default_factory=list)
    reused: int = 0
    unscored: dict[str, list[str]] = field(default_factory=dict)
    """By metric, why its scorer failed, once for each trial that it failed on."""
    judged: dict[str, list[tuple[bool, bool]]] = field(default_factory=dict)
    """By judge, for each answer that has feedback: whether the judge passed it, and whether the person did."""
    stopped_because: str | None = None
    generation: str = ""
    """Changes with each `--fresh`."""


async def start_afresh(plan: Plan, store: Store) -> None:
    """From now on, none of the experiment's earlier trials is reused."""
    await store.put(GENERATIONS, plan.name, random_id())


async def count_reusable(plan: Plan, store: Store, *, retry_failed: bool = False) -> int:
    attempts = [(await last_attempt(store, slot.key))[1] for slot in await _slots(plan, store)]
    return sum(last is not None and is_settled(last, retry_failed) for last in attempts)


async def conduct(
    plan: Plan, store: Store, *, retry_failed: bool = False, on_trial: Callable[[Outcome], None] | None = None
) -> Outcome:
    allowance = Allowance(plan.file.budget, plan.file.trials_per_minute)
    async with open_runs(plan.baseline.team.config, store, allowance) as runs:
        conductor = _Conductor(plan, store, runs, retry_failed, on_trial or (lambda outcome: None))
        conductor.outcome.generation = await store.get(GENERATIONS, plan.name) or ""
        await for_each(await _slots(plan, store), conductor.work_on, plan.concurrency)
    return conductor.outcome


async def _slots(plan: Plan, store: Store) -> Iterator[Slot]:
    return plan.slots(await store.get(GENERATIONS, plan.name) or "")


class _Conductor:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        runs: JournaledRuns,
        retry_failed: bool,
        on_trial: Callable[[Outcome], None],
    ) -> None:
        self._plan, self._store, self._runs = plan, store, runs
        self._retry_failed, self._on_trial = retry_failed, on_trial
        self._runners = {variant.name: Runner(variant.team, store) for variant in plan.variants}
        self._scorers = plan.scorers | {
            score.metric: self._judge(score.judge, Runner(plan.judges[score.metric], store))
            for score in plan.file.score
            if score.judge
        }
        self.outcome = Outcome()

    async def work_on(self, slot: Slot) -> None:
        try:
            self.outcome.trials.append(await self._run(slot))
        except BudgetSpent as spent:  # later trials may still be in the journal, and cost nothing
            self.outcome.stopped_because = str(spent)
        else:
            self._on_trial(self.outcome)

    async def _run(self, slot: Slot) -> TrialRecord:
        case, variant = self._plan.cases[slot.case], slot.variant
        labels = {
            "experiment": self._plan.name,
            "variant": variant.name,
            "case": case.name,
            "repeat": str(slot.repeat),
        }
        job = Job(
            slot.key, self._runners[variant.name], case.input, case.variables, labels, self._retry_failed
        )
        result, is_new = await self._runs.result(job)
        trial = Trial(case, variant.team.config, result, await self._store.events(result.run_id))
        scores = {score.metric: await self._score(score.metric, trial) for score in self._plan.file.score}
        self.outcome.reused += not is_new
        return TrialRecord(
            variant=variant.name,
            case=slot.case,
            repeat=slot.repeat,
            run_id=result.run_id,
            status=result.status,
            agent=result.agent,
            output=trial.text[:MAX_OUTPUT_KEPT],
            error=trial.failure,
            values=scores | trial.usage,
        )

    async def _score(self, metric: str, trial: Trial) -> float | None:
        if trial.failure:
            return None
        try:
            return await self._scorers[metric](trial)
        except BudgetSpent:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
            self.outcome.unscored.setdefault(metric, []).append(f"{trial.case.place}: {cause}")
            return None

    def _judge(self, standard: str, runner: Runner) -> Scorer:
        """Each grade is a run of its own, so it is paid for once and can be looked into."""
        judge_key = digest(fingerprint(runner.loaded), standard)

        async def ask(trial_id: str, material: str) -> Result:
            labels = {"experiment": self._plan.name, "judges": trial_id}
            job = Job(
                digest(judge_key, trial_id, material), runner, material, {"standard": standard}, labels, True
            )
            return (await self._runs.result(job))[0]

        return lambda trial: judge.grade(trial, partial(ask, trial.result.run_id))
