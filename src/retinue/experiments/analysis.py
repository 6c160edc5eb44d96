"""From scored trials to findings."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from retinue.experiments import statistics, wording
from retinue.experiments.cases import as_text
from retinue.experiments.cautions import cautions
from retinue.experiments.conduct import MAX_OUTPUT_KEPT, Outcome
from retinue.experiments.contrasts import add_misses, changes, find_contrasts
from retinue.experiments.diff import configuration_diff
from retinue.experiments.findings import (
    Agreement,
    CaseRecord,
    Comparison,
    Findings,
    Mean,
    Metric,
    Spent,
    TrialRecord,
    VariantFindings,
)
from retinue.experiments.plan import Plan
from retinue.experiments.trial import USAGE_METRICS
from retinue.experiments.variants import Variant
from retinue.journal.store import Store

DIGITS_COMPARED = 12
"""Means of the same values, added up in another order, must not count as different."""

ByCase = dict[int, float]


async def analyse(plan: Plan, outcome: Outcome, store: Store, *, looks: int = 1) -> Findings:
    """`looks` is how many such experiments the cases have judged, which widens the intervals."""
    names = [variant.name for variant in plan.variants]
    trials = sorted(outcome.trials, key=lambda trial: (names.index(trial.variant), trial.case, trial.repeat))
    metrics = _metrics(plan, trials)
    by_variant = {name: [trial for trial in trials if trial.variant == name] for name in names}
    means = {name: {m.name: _case_means(own, m.name) for m in metrics} for name, own in by_variant.items()}
    comparisons = list(_comparisons(metrics, means, looks))
    twins = {variant.name for variant in plan.variants if variant.same_as == plan.baseline.name}
    for comparison in comparisons:
        if comparison.variant in twins:  # no number of cases would find a difference that is not there
            comparison.more_cases = None
    scores = [metric.name for metric in metrics if metric.is_score]
    changed = {name: changes(means[names[0]], means[name], scores) for name in names[1:]}
    variants = [
        _variant(plan, each, by_variant[each.name], metrics, means[each.name]) for each in plan.variants
    ]
    for variant in variants[1:]:
        variant.lost = sum(change.difference < 0 for change in changed[variant.name])
        variant.gained = len(changed[variant.name]) - variant.lost
        for score in scores:
            gaps = [change.difference for change in changes(means[names[0]], means[variant.name], [score])]
            variant.changes[score] = sum(gap < 0 for gap in gaps), sum(gap > 0 for gap in gaps)
    findings = Findings(
        id=plan.report_id(outcome.generation),
        name=plan.name,
        team=plan.baseline.team.config.name,
        finished_at=time.time(),
        complete=outcome.stopped_because is None,
        headline="",
        repeats=plan.file.repeats,
        metrics=metrics,
        variants=variants,
        comparisons=comparisons,
        warnings=[*plan.warnings, *cautions(plan, outcome, by_variant, metrics)],
        cases=[
            CaseRecord(
                name=case.name,
                input=_kept(case.request),
                expected=_kept(case.expected),
                must_pass=case.must_pass,
            )
            for case in plan.cases
        ],
        trials=trials,
        differing={name: len(own) for name, own in changed.items()},
        contrasts=await find_contrasts(by_variant, means, changed, scores, store),
        agreement=[_agreement(metric, pairs) for metric, pairs in outcome.judged.items() if pairs],
    )
    await add_misses(findings, means[names[0]], store)
    findings.headline = wording.headline(findings)
    return findings


def _kept(value: object) -> str:
    return as_text(value)[:MAX_OUTPUT_KEPT]


def _metrics(plan: Plan, trials: list[TrialRecord]) -> list[Metric]:
    """Also gives each trial that has no score the worst one, so that failing never pays."""
    metrics = []
    for score in plan.file.score:
        seen = [value for trial in trials if (value := trial.values[score.metric]) is not None]
        worst = min([0.0, *seen])
        for trial in trials:
            if trial.values[score.metric] is None:
                trial.values[score.metric] = worst
        is_share = all(0 <= value <= 1 for value in seen)
        metrics.append(
            Metric(
                name=score.metric,
                is_score=True,
                is_share=is_share,
                model_judged=bool(score.judge),
                chance=score.chance,
            )
        )
    if any(trial.values["cost"] is not None for trial in trials):
        for trial in trials:
            if not trial.values["steps"]:
                trial.values["cost"] = 0
    return metrics + [Metric(name=name, is_score=False, is_share=name == "failed") for name in USAGE_METRICS]


def _case_means(trials: list[TrialRecord], metric: str) -> ByCase:
    return {case: round(fmean(values), DIGITS_COMPARED) for case, values in _repeats(trials, metric).items()}


def _repeats(trials: list[TrialRecord], metric: str) -> dict[int, list[float]]:
    """Each case's values. Empty when any value is unknown, as a cost can be."""
    repeats: dict[int, list[float]] = {}
    for trial in trials:
        if (value := trial.values[metric]) is None:
            return {}
        repeats.setdefault(trial.case, []).append(value)
    return repeats


def _comparisons(
    metrics: list[Metric], means: dict[str, dict[str, ByCase]], looks: int
) -> Iterator[Comparison]:
    baseline, *others = means
    # Scores and usage figures are corrected apart, so that recording time costs a score no power.
    family_sizes = Counter(metric.is_score for metric in metrics if means[baseline][metric.name])
    for metric in metrics:
        together, before = looks * len(others) * family_sizes[metric.is_score], means[baseline][metric.name]
        for name in others:
            after = means[name][metric.name]
            differences = {case: after[case] - before[case] for case in before if case in after}
            if not differences:
                continue
            comparison = _comparison(name, baseline, metric, list(differences.values()), together)
            if comparison.verdict == "better" and not metric.is_score:
                failed = means[baseline]["failed"], means[name]["failed"]
                if _is_due_to_failures(differences, *failed, together):
                    comparison.verdict, comparison.due_to_failures = "undecided", True
            yield comparison


def _is_due_to_failures(savings: ByCase, failed_before: ByCase, failed_after: ByCase, together: int) -> bool:
    """A trial that fails early is cheap. A saving counts only if it holds where the variant answered."""
    more_failures = [failed_after[case] - failed_before[case] for case in savings]
    if sum(more_failures) <= 0:
        return False
    answered = [saving for case, saving in savings.items() if not failed_after[case]]
    return (
        not answered
        or statistics.paired_difference(answered, together, unit=0).high >= 0
        or statistics.paired_difference(more_failures).low > 0
    )


def _comparison(
    name: str, baseline: str, metric: Metric, differences: list[float], together: int
) -> Comparison:
    estimate = statistics.paired_difference(differences, together, unit=metric.is_score or metric.is_share)
    verdict = estimate.verdict(lower_is_better=not metric.is_score)
    bound = 1 if metric.is_share else math.inf
    return Comparison(
        variant=name,
        baseline=baseline,
        metric=metric.name,
        difference=estimate.mean,
        low=_finite(max(estimate.low, -bound)),
        high=_finite(min(estimate.high, bound)),
        verdict=verdict,
        cases=len(differences),
        more_cases=statistics.more_cases(differences, together) if verdict == "undecided" else None,
        model_judged=metric.model_judged,
    )


def _variant(
    plan: Plan, variant: Variant, trials: list[TrialRecord], metrics: list[Metric], means: dict[str, ByCase]
) -> VariantFindings:
    against_chance = len(plan.variants) * sum(metric.chance is not None for metric in metrics)
    return VariantFindings(
        name=variant.name,
        trials=len(trials),
        failed=sum(trial.error is not None for trial in trials),
        means={
            m.name: _mean(m, list(means[m.name].values()), against_chance) for m in metrics if means[m.name]
        },
        same_as=variant.same_as,
        diff=configuration_diff(plan.baseline.team, variant.team),
        pass_k={
            m.name: statistics.pass_k(list(_repeats(trials, m.name).values()))
            for m in metrics
            if m.is_score and trials and all(trial.values[m.name] in (0, 1) for trial in trials)
        },
        simulator=_total([trial.simulator for trial in trials if trial.simulator]),
    )


def _total(spent: list[Spent]) -> Spent | None:
    if not spent:
        return None
    costs = [each.cost for each in spent if each.cost is not None]
    return Spent(
        tokens=sum(each.tokens for each in spent), cost=math.fsum(costs) if len(costs) == len(spent) else None
    )


def _agreement(metric: str, pairs: list[tuple[bool, bool]]) -> Agreement:
    rate = statistics.share([judge == person for judge, person in pairs])
    return Agreement(
        metric=metric,
        answers=len(pairs),
        too_lenient=pairs.count((True, False)),
        too_strict=pairs.count((False, True)),
        rate=Mean(mean=rate.mean, low=rate.low, high=rate.high),
    )


def _mean(metric: Metric, values: list[float], against_chance: int) -> Mean:
    if not metric.is_share:
        estimate = statistics.average(values)
        return Mean(mean=estimate.mean, low=_finite(estimate.low), high=_finite(estimate.high))
    estimate = statistics.share(values, against_chance if metric.chance else 1)
    verdict = estimate.verdict(metric.chance) if metric.chance else None
    return Mean(mean=estimate.mean, low=estimate.low, high=estimate.high, against_chance=verdict)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
