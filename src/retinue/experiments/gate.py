"""The conditions under which an experiment passes, as in a pull request's checks."""

from collections.abc import Iterator

from retinue.experiments import wording
from retinue.experiments.findings import Check, Findings

CASES_NAMED = 5
TOLERANCE = 1e-9
"""Nine passes of ten must meet a requirement of 0.9, however their mean was rounded."""


def gate(
    findings: Findings, require: dict[str, float], unscored: dict[str, list[str]], fail_if_worse: bool
) -> list[Check]:
    """Every check that applies. An experiment that measured nothing fails whatever was asked for."""
    asked = [*_required(findings, require), *_must_pass(findings)]
    if fail_if_worse:
        asked += _not_worse(findings)
    is_gated = require or fail_if_worse or any(case.must_pass for case in findings.cases)
    if is_gated and not findings.complete:
        asked.insert(0, _failed("complete", "The experiment is not complete, so it cannot pass."))
    return [*_measured(findings, unscored), *asked]


def _failed(name: str, message: str) -> Check:
    return Check(name=name, passed=False, message=message)


def _measured(findings: Findings, unscored: dict[str, list[str]]) -> Iterator[Check]:
    answered = sum(trial.error is None for trial in findings.trials)
    if not answered:
        yield _failed("answered", "No trial gave an answer, so nothing was measured.")
    for metric, errors in unscored.items():
        if len(errors) >= answered:
            message = f"The scorer '{metric}' failed on every trial. Correct it; the trials are kept."
            yield _failed(f"scored {metric}", message)


def _required(findings: Findings, require: dict[str, float]) -> Iterator[Check]:
    for metric in (metric for metric in findings.metrics if metric.name in require):
        bound, sign = require[metric.name], 1 if metric.is_score else -1
        wanted = f"at {'least' if metric.is_score else 'most'} {wording.amount(bound, metric)} is required"
        for variant in findings.variants:
            mean = variant.means.get(metric.name)
            has = wording.amount(mean.mean, metric) if mean else "no known figure"
            yield Check(
                name=f"{variant.name}: require {metric.name}",
                passed=mean is not None and sign * (mean.mean - bound) >= -TOLERANCE,
                message=f"{variant.name} has {has} on {metric.name}, and {wanted}.",
            )


def _must_pass(findings: Findings) -> Iterator[Check]:
    required = {index for index, case in enumerate(findings.cases) if case.must_pass}
    for variant in findings.variants if required else ():
        own = (trial for trial in findings.trials if trial.variant == variant.name and trial.case in required)
        broken = sorted({trial.case for trial in own if findings.fails(trial)})
        names = [findings.cases[case].name for case in broken[:CASES_NAMED]] + ["…"] * (
            len(broken) > CASES_NAMED
        )
        count = f"{len(broken) or 'none'} of {wording.counted(len(required), 'case')} that must pass"
        yield Check(
            name=f"{variant.name}: must pass",
            passed=not broken,
            message=f"{variant.name} fails {count}{': ' * bool(broken)}{', '.join(names)}.",
        )


def _not_worse(findings: Findings) -> Iterator[Check]:
    """A variant that passes nothing is broken, even when the cases are too few to prove it worse."""
    baseline = findings.variants[0].name
    for variant in findings.variants[1:] or findings.variants:
        for metric in findings.scores:
            name = f"{variant.name}: not worse on {metric.name}"
            comparison, mean = findings.comparison(variant.name, metric.name), variant.means.get(metric.name)
            if comparison and comparison.verdict == "worse":
                yield _failed(name, f"{variant.name} is worse than {baseline} on {metric.name}.")
            elif mean and metric.is_share and not mean.mean:
                yield _failed(name, f"{variant.name} passes no case on {metric.name}.")
            elif comparison:
                message = f"{variant.name} is not shown to be worse than {baseline} on {metric.name}."
                yield Check(name=name, passed=True, message=message)
