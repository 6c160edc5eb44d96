"""From a split of the cases to an overlay and its verdict."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from retinue.config.faults import suggest
from retinue.errors import InputError
from retinue.experiments.analysis import analyse
from retinue.experiments.conduct import Outcome, conduct
from retinue.experiments.findings import Comparison, Findings, Verdict
from retinue.experiments.improve.gepa_adapter import optimise
from retinue.experiments.improve.search import Search
from retinue.experiments.improve.split import Split, mark_judged, mark_searched
from retinue.experiments.improve.texts import Text, overlay_for, texts_of
from retinue.experiments.journaled import Allowance, BudgetSpent, open_runs
from retinue.experiments.plan import Plan
from retinue.experiments.progress import Progress, published
from retinue.experiments.records import save_experiment
from retinue.experiments.wording import counted
from retinue.journal.store import Store


@dataclass
class Improvement:
    overlay: dict[str, Any] = field(default_factory=dict)
    complete: bool = True
    """False when the budget ended it before the verdict."""
    trials: int = 0
    gain_in_search: float = 0
    """What the best gained on the cases that chose it, which flatters it."""
    findings: Findings | None = None
    """The experiment on the held-out cases. None if there was nothing to judge."""
    warnings: list[str] = field(default_factory=list)

    @property
    def comparison(self) -> Comparison | None:
        """The one that decides: a score that is worse outweighs any that is better."""
        order = ("worse", "better", "undecided")
        comparisons = self.findings.score_comparisons if self.findings else []
        return min(comparisons, key=lambda each: order.index(each.verdict), default=None)

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict if self.comparison else "undecided"


def texts_to_improve(plan: Plan) -> dict[str, Text]:
    """Raises `InputError` if the search could not start."""
    team, wanted = plan.baseline.team, plan.file.improve.agents
    names = [agent.name for agent in team.config.agents]
    for name in wanted:
        if name not in names:
            raise InputError(f"improve.agents: The team has no agent '{name}'. {suggest(name, names)}")
    if not (texts := texts_of(team, wanted)):
        raise InputError("These agents have no text to improve. Give one a `system_prompt`.")
    return texts


async def improve(
    plan: Plan, split: Split, store: Store, report: Callable[[str], None] = lambda step: None
) -> Improvement:
    """Search on the split's search cases, and then try the one best candidate on its held-out cases."""
    async with published(Progress(plan, "search", split.search_trials), store) as progress:

        def report_step(step: str) -> None:
            progress.steps.append(step)
            report(step)

        return await _improve(plan, split, store, report_step, progress)


async def _improve(
    plan: Plan, split: Split, store: Store, report: Callable[[str], None], progress: Progress
) -> Improvement:
    texts, found = texts_to_improve(plan), Improvement()
    allowance = Allowance(plan.file.budget, plan.file.trials_per_minute)
    await mark_searched(plan, split, store)
    async with open_runs(plan.baseline.team.config, store, allowance) as runs:
        # The search is handed nothing from which the held-out cases could be reached.
        blind = replace(plan, cases=split.search), replace(split, held_out=[])
        search = Search(*blind, texts, store, runs, allowance, report, progress)
        try:
            await optimise(search)
        except BudgetSpent as spent:
            _stop(found, str(spent))
    found.overlay, found.trials = overlay_for(search.best, texts), search.trials
    if scores := [score for score, _ in search.scored]:
        found.gain_in_search = max(scores) - scores[0]
    if failed := search.failed_reflections:
        found.warnings.append(f"{counted(len(failed), 'reflection')} failed: {failed[0]}")
    if found.overlay and found.complete:
        report(f"Judging the best on {counted(len(split.held_out), 'held-out case')}.")
        variants = [plan.baseline, search.variant(search.best)]
        held_out = replace(plan, variants=variants, cases=split.held_out, warnings=[])
        progress.total = search.trials + held_out.trial_count
        await _judge(held_out, split, store, allowance, found, progress)
    return found


async def _judge(
    plan: Plan, split: Split, store: Store, allowance: Allowance, found: Improvement, progress: Progress
) -> None:
    def on_trial(so_far: Outcome) -> None:
        progress.trials = so_far.trials

    outcome = await conduct(plan, store, allowance=allowance, on_trial=on_trial)
    found.trials += len(outcome.trials)
    if outcome.stopped_because:  # a verdict on a part, and later on the whole, would be two looks
        _stop(found, outcome.stopped_because)
        return
    looks = await mark_judged(plan, split, plan.variants[1].key, store)
    found.findings = await analyse(plan, outcome, store, looks=looks)
    if looks > 1:
        found.findings.warnings.append(
            f"These held-out cases have now judged {looks} different results, so the interval is widened "
            "to match. New cases would give a sharper verdict."
        )
    found.warnings += found.findings.warnings
    await save_experiment(store, found.findings)


def _stop(found: Improvement, reason: str) -> None:
    found.complete = False
    found.warnings.append(f"{reason} There is no verdict yet; the same command goes on from here.")
