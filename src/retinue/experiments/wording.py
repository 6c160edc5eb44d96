"""Findings in words and figures, the same for the terminal and the page."""

from retinue.experiments.findings import Agreement, Comparison, Findings, Mean, Metric, VariantFindings

NAMES_IN_HEADLINE = 3

_AGAINST_CHANCE = {"better": "above chance", "worse": "below chance", "undecided": "could be chance"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def title(metric: Metric) -> str:
    return f"{metric.name} (model-judged)" if metric.model_judged else metric.name


def amount(value: float, metric: Metric) -> str:
    if metric.is_share:
        return f"{value * 100:.1f}".removesuffix(".0") + "%"
    return f"${number(value)}" if metric.name == "cost" else number(value)


def number(value: float) -> str:
    """About three significant digits, with no exponent."""
    decimals = next((places for places in range(8) if abs(value) >= 10.0 ** (2 - places)), 8)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def change(value: float, metric: Metric) -> str:
    """A difference of shares is in percentage points."""
    size = amount(abs(value), metric).removesuffix("%")
    return size if size in ("0", "$0") else f"{'-' if value < 0 else '+'}{size}"


def difference(comparison: Comparison, metric: Metric) -> str:
    return change(comparison.difference, metric) + (" pts" if metric.is_share else "")


def interval(comparison: Comparison, metric: Metric) -> str:
    if comparison.low is None or comparison.high is None:
        return "unbounded"
    return f"{change(comparison.low, metric)} to {change(comparison.high, metric)}"


def what_would_settle(comparison: Comparison, variant: VariantFindings) -> str:
    if comparison.due_to_failures:
        return "saved by failing"
    if variant.same_as == comparison.baseline:
        return "same team, so noise"
    if comparison.verdict != "undecided":
        return ""
    if comparison.more_cases:
        return f"about {counted(comparison.more_cases, 'more case')}"
    return "too small to settle" if comparison.difference else "no difference seen"


def against_chance(mean: Mean) -> str:
    return _AGAINST_CHANCE[mean.against_chance] if mean.against_chance else ""


def changes(variant: VariantFindings) -> str:
    return "" if variant.lost is None else lost_and_gained(variant.lost, variant.gained or 0)


def lost_and_gained(lost: int, gained: int) -> str:
    return f"{lost:,} lost, {gained:,} gained"


def misses(findings: Findings) -> str:
    return "Cases that fail" if len(findings.variants) == 1 else "Cases that no variant passes"


def pass_k(variant: VariantFindings, metric: Metric) -> str:
    """The chance that all of a case's repeats pass."""
    chances = variant.pass_k.get(metric.name, [])
    return f"{amount(chances[-1], metric)} pass all {len(chances)}" if len(chances) > 1 else ""


def asides(findings: Findings) -> list[str]:
    """What is measured beside the variants: the judges, and the simulated user."""
    lines = list(map(_agreement, findings.agreement))
    if spent := [variant.simulator for variant in findings.variants if variant.simulator]:
        cost = 0 if any(each.cost is None for each in spent) else sum(each.cost or 0 for each in spent)
        amounts = counted(sum(each.tokens for each in spent), "token") + f" and ${number(cost)}" * bool(cost)
        lines.append(f"The simulated user took {amounts}, which no variant's figures include.")
    return lines


def _agreement(found: Agreement) -> str:
    agreed = found.answers - found.too_lenient - found.too_strict
    return (
        f"The judge '{found.metric}' agrees with people on {agreed:,} of {counted(found.answers, 'answer')} "
        f"({found.rate.mean:.0%}; 95% interval {found.rate.low:.0%} to {found.rate.high:.0%}). It passed "
        f"{found.too_lenient:,} that they called bad, and failed {found.too_strict:,} that they called good."
    )


def size(variants: int, cases: int, repeats: int) -> str:
    return f"{counted(variants, 'variant')}, {counted(cases, 'case')}, {counted(repeats, 'repeat')}"


def headline(findings: Findings) -> str:
    """The result in a sentence, after one on any variant that fails more often than the baseline."""
    failing = [
        f"{variant.name} failed {variant.failed:,} of {counted(variant.trials, 'trial')}"
        for variant in findings.variants
        if (failed := findings.comparison(variant.name, "failed")) and failed.verdict == "worse"
    ]
    return f"{_listed(failing)} {_verdicts(findings)}" if failing else _verdicts(findings)


def _listed(said: list[str]) -> str:
    more = [f"and {len(said) - NAMES_IN_HEADLINE} more"] * (len(said) > NAMES_IN_HEADLINE)
    return "; ".join(said[:NAMES_IN_HEADLINE] + more) + "."


def _verdicts(findings: Findings) -> str:
    comparisons, baseline = findings.score_comparisons, findings.variants[0].name
    if len(findings.variants) == 1 and findings.trials:
        means = findings.variants[0].means
        scores = [f"{amount(means[m.name].mean, m)} on {title(m)}" for m in findings.scores]
        return f"{baseline} has {_listed(scores)}"
    if not comparisons:
        return "There is nothing to compare the baseline with."
    decided = [each for each in comparisons if each.verdict != "undecided"]
    if decided:
        decided.sort(key=lambda each: each.verdict != "worse")
        titles = {metric.name: title(metric) for metric in findings.scores}
        return _listed([f"{c.variant} is {c.verdict} than {baseline} on {titles[c.metric]}" for c in decided])
    subject = f"{comparisons[0].variant} is not" if len(findings.variants) == 2 else "No variant is"
    return f"{subject} shown to be better or worse than {baseline}."
