"""Intervals over the episodes of one target."""

import numpy as np
import pytest
from scipy import stats

from simyard.statistics.intervals import Estimate, estimate_metric_mean
from simyard.statistics.metric_ranges import NON_NEGATIVE, PROPORTION, MeasureRange
from tests.unit.evaluator.studies.test_effects import MIN_COVERAGE, compute_coverage


def test_symmetric_sample_has_students_interval():
    result = estimate_metric_mean(np.array([1, 2, 3, 4, 5]))  # 3 +- 2.776 x sqrt(2.5 / 5)
    assert (result.mean, result.low, result.high) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)


@pytest.mark.parametrize(("wins", "count"), [(0, 1), (1, 1), (0, 8), (3, 7), (999, 1000)])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_rate_has_the_clopper_pearson_interval(wins, count, dtype):
    result = estimate_metric_mean((np.arange(count) < wins).astype(dtype), PROPORTION)
    expected = stats.binomtest(wins, count).proportion_ci(0.95, "exact")
    assert (result.low, result.high) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("count", [8, 64, 200])
def test_rate_is_covered_at_every_true_value(count):
    results = [estimate_metric_mean(np.arange(count) < wins) for wins in range(count + 1)]
    lows, highs = np.array([(result.low, result.high) for result in results]).T
    rates = np.linspace(0, 1, 1001)[:, None]
    probabilities = stats.binom.pmf(np.arange(count + 1), count, rates)
    assert (probabilities * ((lows <= rates) & (rates <= highs))).sum(axis=1).min() >= 0.95


@pytest.mark.parametrize("failure_rate", [0, 0.01, 0.05, 0.5])
def test_proportion_with_rare_failures_is_covered(failure_rate):
    def simulate(rng):
        return estimate_metric_mean(
            rng.uniform(0.8, 1, 50) * (rng.random(50) >= failure_rate), PROPORTION
        )

    assert compute_coverage(simulate, 0.9 * (1 - failure_rate)) >= MIN_COVERAGE


def test_skewed_count_is_covered():
    def simulate(rng):
        return estimate_metric_mean(rng.geometric(0.8, 50) - 1, NON_NEGATIVE)

    assert compute_coverage(simulate, 0.25, 1000) >= MIN_COVERAGE


def test_constant_proportion_allows_for_unseen_episodes_at_either_limit():
    result = estimate_metric_mean(np.full(100, 1), MeasureRange(0, 3, is_proportion=True))
    unseen_fraction = 1 - 0.025 ** (1 / 100)
    assert (result.low, result.high) == pytest.approx(
        (1 - unseen_fraction, 1 + 2 * unseen_fraction)
    )


@pytest.mark.parametrize("values", [[7], [7, 7, 7], [20, 20.000001, 19.999999]], ids=str)
def test_constant_unbounded_sample_has_no_interval(values):
    result = estimate_metric_mean(np.array(values))
    assert (result.low, result.high) == (None, None)


def test_interval_is_clipped_to_the_declared_range():
    assert estimate_metric_mean(np.array([100, 100, 100, 60]), MeasureRange(0, 100)).high == 100


def test_sampled_repeats_of_instances_are_covered():
    def simulate(rng):
        repeats = rng.normal(size=20) + 0.5 * rng.normal(size=(10, 20))
        return estimate_metric_mean(repeats.ravel()[:190], instance_count=20)

    assert MIN_COVERAGE <= compute_coverage(simulate, 0, 1000) <= 0.98


def test_narrow_interval_is_printed_with_distinct_bounds():
    assert Estimate(mean=1, low=0.999996, high=1).interval == "0.999996 to 1"
