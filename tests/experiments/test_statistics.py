import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.verdicts import NO_DIFFERENCE, Setting, simulate
from retinue.experiments.distributions import beta_quantile, t_quantile
from retinue.experiments.statistics import more_cases, paired_difference, share

DIFFERENCES = st.lists(st.integers(-30, 30).map(lambda thirds: thirds / 3), min_size=1, max_size=40)


@pytest.mark.parametrize("setting", NO_DIFFERENCE, ids=lambda setting: f"{setting.title}, {setting.cases}")
def test_identical_variants_seldom_get_a_verdict(setting):
    assert simulate(setting, 1500)[0] <= 0.06


def test_a_gain_from_half_to_seven_tenths_is_found_four_times_in_five():
    found, covered = simulate(Setting("gain", cases=100, gain=0.2), 3000)
    assert 0.78 <= found <= 0.85
    assert covered >= 0.94


def test_with_many_cases_it_is_the_paired_t_interval():
    before, after = np.random.default_rng(1).normal(size=(2, 2000))
    expected = stats.ttest_rel(after, before).confidence_interval()
    estimate = paired_difference(after - before)
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("cases", "verdict"), [(1, "undecided"), (4, "undecided"), (6, "better")])
def test_a_few_cases_that_all_agree_prove_nothing(cases, verdict):
    assert paired_difference([1] * cases).verdict() == verdict


def test_ten_ties_do_not_claim_that_the_variants_are_equal():
    estimate = paired_difference([0] * 10)
    assert estimate.low < -0.25 and estimate.high > 0.25
    assert more_cases([0] * 10) is None


@given(DIFFERENCES)
def test_swapping_the_variants_mirrors_the_interval(differences):
    one, other = paired_difference(differences), paired_difference([-each for each in differences])
    assert (one.low, one.high) == (-other.high, -other.low)
    assert one.verdict() == other.verdict(lower_is_better=True)


@given(DIFFERENCES, st.integers(2, 20))
def test_more_comparisons_widen_the_interval(differences, comparisons):
    alone, together = paired_difference(differences), paired_difference(differences, comparisons)
    assert together.high > alone.high or math.isinf(alone.high)


def test_the_cases_asked_for_settle_it_about_four_times_in_five():
    seen = [1] * 7 + [-1] * 3 + [0] * 10
    total, random = len(seen) + more_cases(seen), np.random.default_rng(0)
    verdicts = [paired_difference(random.choice(seen, total)).verdict() for _ in range(1000)]
    assert 0.75 <= verdicts.count("better") / 1000 <= 0.88


@pytest.mark.parametrize("hits", [0, 3, 12])
def test_a_share_has_the_exact_binomial_interval(hits):
    estimate = share([1] * hits + [0] * (12 - hits))
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(hits, 12).proportion_ci())


@given(st.floats(0.6, 1 - 1e-6), st.integers(1, 1_000_000))
def test_t_quantiles_are_those_of_scipy(probability, degrees):
    assert t_quantile(probability, degrees) == pytest.approx(stats.t.ppf(probability, degrees), rel=1e-6)


@given(st.floats(1e-6, 1 - 1e-6), st.floats(0.01, 100_000), st.floats(0.01, 100_000))
def test_beta_quantiles_are_those_of_scipy(probability, a, b):
    assert beta_quantile(probability, a, b) == pytest.approx(stats.beta.ppf(probability, a, b), abs=1e-8)
