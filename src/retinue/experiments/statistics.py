"""The statistics. Every function takes one value for each case, so repeats never count as evidence."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from retinue.experiments.distributions import beta_quantile, t_quantile
from retinue.experiments.findings import Verdict

ALPHA = 0.05
POWER = 0.8
MAX_CASES_ESTIMATED = 1_000_000


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean and its interval. The interval of a number is endless when there is only one case."""

    mean: float
    low: float
    high: float

    def verdict(self, against: float = 0, *, lower_is_better: bool = False) -> Verdict:
        """Read off the interval, so the two can never disagree."""
        if self.low <= against <= self.high:
            return "undecided"
        return "better" if (self.low > against) != lower_is_better else "worse"


def paired_difference(differences: Sequence[float], comparisons: int = 1, unit: float = 1) -> Estimate:
    """A paired t interval, with Bonferroni's correction for `comparisons` that are read together.

    The plain interval trusts a few cases too much: when they all differ alike it has no width at all.
    So the spread also counts two imagined cases, one on each side of the mean by a typical difference.
    `unit` stands in for that when no case differs.
    """
    spread = _Spread.of(differences, unit)
    margin = spread.margin(len(differences), ALPHA / comparisons)
    return Estimate(spread.mean, spread.mean - margin, spread.mean + margin)


def more_cases(differences: Sequence[float], comparisons: int = 1) -> int | None:
    """About how many more would give a verdict four times in five, were the true difference as seen.

    None when no practical number would.
    """
    spread, have = _Spread.of(differences, 1), len(differences)
    totals = range(have + 1, MAX_CASES_ESTIMATED)
    more = 1 + bisect_left(
        totals, True, key=lambda cases: spread.margin(cases, ALPHA / comparisons, POWER) < abs(spread.mean)
    )
    return round(more, 2 - len(str(more))) if more <= len(totals) else None


def share(values: Sequence[float], comparisons: int = 1) -> Estimate:
    """The mean of scores between 0 and 1, with a Clopper-Pearson interval."""
    hits, tail = math.fsum(values), ALPHA / comparisons / 2
    misses = len(values) - hits
    low = beta_quantile(tail, hits, misses + 1) if hits > 0 else 0
    high = beta_quantile(1 - tail, hits + 1, misses) if misses > 0 else 1
    return Estimate(hits / len(values), low, high)


def pass_k(passes: Sequence[Sequence[float]]) -> list[float]:
    """For k = 1, 2, …, the chance that k trials of one case all pass, from each case's repeats.

    A case's estimate is the share of its k-subsets of repeats that all pass (Yao et al. 2024, τ-bench).
    """
    counts = Counter((round(sum(repeats)), len(repeats)) for repeats in passes)
    return [
        sum(cases * math.comb(hits, k) / math.comb(tries, k) for (hits, tries), cases in counts.items())
        / len(passes)
        for k in range(1, min(tries for _, tries in counts) + 1)
    ]


def average(values: Sequence[float]) -> Estimate:
    """The mean of any numbers, with a plain t interval."""
    spread = _Spread(float(np.mean(values)), float(np.var(values, ddof=len(values) > 1)), 0)
    margin = spread.margin(len(values), ALPHA)
    return Estimate(spread.mean, spread.mean - margin, spread.mean + margin)


@dataclass(frozen=True, slots=True)
class _Spread:
    mean: float
    variance: float
    typical_square: float

    @classmethod
    def of(cls, differences: Sequence[float], unit: float) -> "_Spread":
        values = np.asarray(differences, dtype=float)
        differing = values[values != 0]
        typical_square = float(np.mean(differing**2)) if differing.size else unit**2
        return cls(float(values.mean()), float(values.var(ddof=values.size > 1)), typical_square)

    def margin(self, cases: int, alpha: float, power: float = 0.5) -> float:
        """How large a difference must be to clear zero with that probability."""
        if cases < 2:
            return math.inf
        error = math.sqrt((self.variance + 2 * self.typical_square / (cases - 1)) / cases)
        return (t_quantile(1 - alpha / 2, cases - 1) + NormalDist().inv_cdf(power)) * error
