"""Runs a plan's trials, and scores each as it ends."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from retinue.errors import RetinueError
from retinue.experiments.conversation import Conversation
from retinue.experiments.effect import digest
from retinue.experiments.findings import Spent, TrialRecord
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
from retinue.experiments.judge import Judge
from retinue.experiments.plan import Plan, Slot
from retinue.experiments.recorded import RecordedTools
from retinue.experiments.scorers import Grade, Scorer
from retinue.experiments.trial import Trial
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import Store, UnknownRun
from retinue.run.core.result import Result
from retinue.run.core.run import random_id
from retinue.run.runner import Runner

GENERATIONS = "experiment_generations"
FINISHED = "experiment_trials.v1"
PROPOSAL_LABEL = "proposal"
"""The label of a trial of a team that a search proposed."""
MAX_OUTPUT_KEPT = 2000
"""Characters of each input and answer in the findings. The journal has them whole."""


@dataclass
class Outcome:
    """The trials so far. A score is None where a trial failed or could not be scored."""

    generation: str = ""
    """Changes with each `--fresh`."""
    trials: list[TrialRecord] = field(default_factory=list)
    reused: int = 0
    hit_turn_limit: int = 0
    unscored: dict[str, list[str]] = field(default_factory=dict)
    """By metric, why its scorer failed, once for each trial that it failed on."""
    judged: dict[str, list[tuple[bool, bool]]] = field(default_factory=dict)
    """By judge, for each answer with feedback: whether the judge passed it, and whether the person did."""
    stopped_because: str | None = None


class Finished(BaseModel):
    """What is stored of a trial that is more than one run, or that had `deps`."""

    runs: list[str]
    simulator: Spent | None
    hit_turn_limit: bool
    grades: dict[str, Grade]
    """Those that were read off its `deps`, which are gone."""


async def start_afresh(plan: Plan, store: Store) -> None:
    """From now on, none of the experiment's earlier trials is reused."""
    await store.put(GENERATIONS, plan.name, random_id())


async def count_reusable(plan: Plan, store: Store, *, retry_failed: bool = False) -> int:
    count = 0
    for slot in plan.slots(await _generation(plan, store)):
        if plan.is_one_run(slot):
            _, last = await last_attempt(store, slot.key)
            count += last is not None and is_settled(last, retry_failed)
        else:
            count += await _finished(store, slot, retry_failed) is not None
    return count


async def conduct(
    plan: Plan,
    store: Store,
    *,
    retry_failed: bool = False,
    on_trial: Callable[[Outcome], None] | None = None,
    allowance: Allowance | None = None,
) -> Outcome:
    """Run the trials that the journal lacks, and score all. Several plans may share an `allowance`."""
    allowance = allowance or Allowance(plan.file.budget, plan.file.trials_per_minute)
    outcome = Outcome(await _generation(plan, store))

    async def work_on(slot: Slot) -> None:
        try:
            outcome.trials.append(await conductor.run(slot))
        except BudgetSpent as spent:  # later trials may still be in the journal, and cost nothing
            outcome.stopped_because = str(spent)
        else:
            if on_trial:
                on_trial(outcome)

    async with open_runs(plan.baseline.team.config, store, allowance) as runs:
        conductor = _Conductor(plan, store, runs, retry_failed, outcome)
        await for_each(plan.slots(outcome.generation), work_on, plan.concurrency)
    return outcome


async def _generation(plan: Plan, store: Store) -> str:
    return await store.get(GENERATIONS, plan.name) or ""


async def _finished(store: Store, slot: Slot, retry_failed: bool) -> Finished | None:
    if stored := await store.get(FINISHED, slot.key):
        finished = Finished.model_validate(stored)
        with suppress(UnknownRun):  # it was pruned
            if all([is_settled(await store.summary(run_id), retry_failed) for run_id in finished.runs]):
                return finished
    return None


class _Conductor:
    def __init__(
        self, plan: Plan, store: Store, runs: JournaledRuns, retry_failed: bool, outcome: Outcome
    ) -> None:
        self._plan, self._store, self._runs = plan, store, runs
        self._retry_failed, self._outcome = retry_failed, outcome
        self._runners = {variant.name: Runner(variant.team, store) for variant in plan.variants}
        self._simulator = Runner(plan.simulator, store) if plan.simulator else None
        self._judges = {
            score.metric: Judge(score.judge, Runner(plan.judges[score.metric], store), runs, plan.name)
            for score in plan.file.score
            if score.judge
        }
        self._scorers = plan.scorers | {metric: Scorer(judge.grade) for metric, judge in self._judges.items()}

    async def run(self, slot: Slot) -> TrialRecord:
        finished = (
            None if self._plan.is_one_run(slot) else await _finished(self._store, slot, self._retry_failed)
        )
        if finished:
            trial, is_new = (
                await self._trial(slot, [await self._runs.stored(r) for r in finished.runs]),
                False,
            )
        else:
            trial, finished, is_new = await self._play(slot)
        metrics = [score.metric for score in self._plan.file.score]
        grades = {name: finished.grades.get(name) or await self._grade(name, trial) for name in metrics}
        await self._check_judges(slot, trial, grades)
        self._outcome.reused += not is_new
        self._outcome.hit_turn_limit += finished.hit_turn_limit
        for metric, grade in grades.items():
            if grade.value is None and not trial.failure:
                self._outcome.unscored.setdefault(metric, []).append(f"{trial.case.place}: {grade.note}")
        return TrialRecord(
            variant=slot.variant.name,
            case=slot.case,
            repeat=slot.repeat,
            run_id=trial.result.run_id,
            earlier_runs=finished.runs[:-1],
            status=trial.result.status,
            agent=trial.result.agent,
            output=trial.text[:MAX_OUTPUT_KEPT],
            error=trial.failure,
            values={metric: grade.value for metric, grade in grades.items()} | trial.usage,
            notes={metric: grade.note[:MAX_OUTPUT_KEPT] for metric, grade in grades.items() if grade.note},
            simulator=finished.simulator,
        )

    async def _play(self, slot: Slot) -> tuple[Trial, Finished, bool]:
        plan, case = self._plan, self._plan.cases[slot.case]
        job = self._job(slot)
        if make_deps := plan.deps_for(slot.variant):
            await self._runs.admit()
            # What an earlier attempt did to its deps is lost, so none of its runs can be used.
            job = replace(job, key=digest(slot.key, random_id()), is_admitted=True, is_local=True)
            job = replace(job, deps=await make_deps(case))
        conversation = Conversation(
            case,
            job,
            self._runs,
            self._store,
            default_approve=plan.file.approve,
            simulator=self._simulator if case.brief else None,
            max_turns=plan.file.simulator.max_turns,
        )
        await conversation.play()
        trial = await self._trial(slot, conversation.results, job.deps, conversation.simulator_error)
        finished = Finished(
            runs=[result.run_id for result in trial.results],
            simulator=await conversation.simulator_usage(),
            hit_turn_limit=conversation.hit_turn_limit,
            grades={name: await self._grade(name, trial) for name in plan.scores_of_deps},
        )
        # One that waits can go on once a person has decided, unless its deps are needed for that.
        can_go_on = trial.result.status == "waiting" and not make_deps
        if not (plan.is_one_run(slot) or trial.simulator_error or can_go_on):
            await self._store.put(FINISHED, slot.key, finished.model_dump(mode="json"))
        return trial, finished, conversation.is_new

    def _job(self, slot: Slot) -> Job:
        case, variant = self._plan.cases[slot.case], slot.variant
        calls = case.recorded.calls if case.recorded else None
        labels = {"variant": variant.name, "case": case.name, "repeat": str(slot.repeat)}
        if variant.is_proposal:
            labels[PROPOSAL_LABEL] = "yes"
        return Job(
            key=slot.key,
            runner=self._runners[variant.name],
            input=case.input,
            context=case.variables,
            labels={TRIAL_LABEL: self._plan.name} | labels,
            retries_failure=self._retry_failed,
            user=case.user,
            executor=None if calls is None else RecordedTools(calls, variant.team.config),
            is_local=calls is not None,
        )

    async def _trial(
        self, slot: Slot, results: list[Result], deps: Any = None, error: str | None = None
    ) -> Trial:
        events = [event for result in results for event in await self._store.events(result.run_id)]
        return Trial(self._plan.cases[slot.case], slot.variant.team.config, results, events, deps, error)

    async def _grade(self, metric: str, trial: Trial) -> Grade:
        if trial.failure:
            return Grade(None)
        try:
            return await self._scorers[metric].grade(trial)
        except BudgetSpent:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
            return Grade(None, cause)

    async def _check_judges(self, slot: Slot, trial: Trial, grades: dict[str, Grade]) -> None:
        """Set each judge against feedback on this trial, and once for each case on its recorded answer."""
        case, is_first = trial.case, slot.repeat == 1 and slot.variant is self._plan.baseline
        for metric, judge in self._judges.items():
            pairs = [(grades[metric], (await self._store.summary(trial.result.run_id)).feedback)]
            if is_first and case.feedback:
                pairs.append((await judge.grade_recorded(case), case.feedback))
            self._outcome.judged.setdefault(metric, []).extend(
                (bool(grade.value), said == "good")
                for grade, said in pairs
                if said and grade.value is not None
            )
