"""Intervals over seeds and episodes, on simulated data whose true mean is known."""

import numpy as np
import pytest
from scipy import special, stats

from simyard.statistics.intervals import estimate_metric_mean
from simyard.statistics.metric_ranges import NON_NEGATIVE, PROPORTION, UNBOUNDED
from simyard_evaluator.studies.effects import (
    Sample,
    estimate_contrast,
    estimate_correlation,
    estimate_mean,
)

TRIAL_COUNT = 300
MIN_COVERAGE = 0.93  # 95%, less 1.6 standard errors of the simulation.


def compute_coverage(simulate, true_mean, trial_count=TRIAL_COUNT):
    rng = np.random.default_rng(0)
    estimates = (simulate(rng) for _ in range(trial_count))
    return np.mean([result.low <= true_mean <= result.high for result in estimates])


def estimate_table(table, limits=UNBOUNDED, instance_count=None):
    return estimate_mean(Sample.from_episodes(table, limits, instance_count))


def estimate_difference(first, second):
    return estimate_contrast([(1, Sample.from_episodes(first)), (-1, Sample.from_episodes(second))])


def simulate_scores(rng, seed_count, seed_deviation, episode_deviation, episode_count=200):
    seed_effects = seed_deviation * rng.normal(size=(seed_count, 1))
    episode_effects = episode_deviation * rng.normal(size=episode_count)
    return 0.3 + seed_effects + episode_effects + rng.normal(size=(seed_count, episode_count))


def simulate_wins(rng, shape, median_rate, seed_deviation):
    """Draw each seed's rate from a logit-normal distribution, and then its wins."""
    logits = special.logit(median_rate) + seed_deviation * rng.normal(size=(shape[0], 1))
    return rng.random(shape) < special.expit(logits)


def compute_mean_rate(median_rate, seed_deviation):
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    rates = special.expit(special.logit(median_rate) + seed_deviation * nodes)
    return np.average(rates, weights=weights)


@pytest.mark.parametrize("seed_count", [3, 5])
@pytest.mark.parametrize(
    ("seed_deviation", "episode_deviation"), [(1, 0), (0, 3), (0.2, 1), (0.1, 2), (0, 0)]
)
def test_unbounded_mean_is_covered(seed_count, seed_deviation, episode_deviation):
    def simulate(rng):
        return estimate_table(simulate_scores(rng, seed_count, seed_deviation, episode_deviation))

    coverage = compute_coverage(simulate, 0.3, 600)
    assert MIN_COVERAGE <= coverage <= (0.98 if seed_deviation == 1 else 1)


def test_interval_over_episodes_alone_misses_the_seed_variance():
    coverage = compute_coverage(
        lambda rng: estimate_metric_mean(simulate_scores(rng, 5, 0.3, 0).ravel()), 0.3
    )
    assert coverage < 0.5


@pytest.mark.parametrize("shape", [(2, 100), (3, 64), (3, 1000)], ids=str)
@pytest.mark.parametrize("median_rate", [0.01, 0.5, 0.97])
@pytest.mark.parametrize("seed_deviation", [0, 0.5, 1.5])
def test_rate_is_covered(shape, median_rate, seed_deviation):
    def simulate(rng):
        result = estimate_table(simulate_wins(rng, shape, median_rate, seed_deviation))
        assert 0 <= result.low < result.high <= 1
        return result

    coverage = compute_coverage(simulate, compute_mean_rate(median_rate, seed_deviation))
    assert coverage >= MIN_COVERAGE


@pytest.mark.parametrize("rates", [(0.04, 0.002), (0.6, 0.5), (0.99, 0.01)], ids=str)
@pytest.mark.parametrize("seed_deviation", [0, 1.5])
def test_difference_of_rates_is_covered(rates, seed_deviation):
    def simulate(rng):
        tables = (simulate_wins(rng, (3, 200), rate, seed_deviation) for rate in rates)
        result = estimate_difference(*tables)
        assert -1 <= result.low < result.high <= 1
        return result

    first, second = (compute_mean_rate(rate, seed_deviation) for rate in rates)
    assert compute_coverage(simulate, first - second) >= MIN_COVERAGE


def test_worst_known_case_keeps_its_documented_coverage():
    """Three seeds with very different rates can tie at a few wins, hiding the seed variance."""
    coverage = compute_coverage(
        lambda rng: estimate_table(simulate_wins(rng, (3, 200), 0.02, 1.5)),
        compute_mean_rate(0.02, 1.5),
    )
    assert coverage >= 0.88


def test_pairing_narrows_a_difference_of_rates_and_keeps_its_coverage():
    def simulate(rng, paired=True):
        difficulty = rng.random((2, 1, 300))
        skill = np.array([0.6, 0.5])[:, None, None] + rng.uniform(-0.02, 0.02, (2, 5, 1))
        return estimate_difference(*((difficulty[:1] if paired else difficulty) < skill))

    assert compute_coverage(simulate, 0.1) >= MIN_COVERAGE
    paired, unpaired = (
        simulate(np.random.default_rng(1), is_paired) for is_paired in (True, False)
    )
    assert paired.high - paired.low < 0.7 * (unpaired.high - unpaired.low)


@pytest.mark.parametrize("seed_count", [1, 2, 3, 5])
@pytest.mark.parametrize("order", ["F", "C"], ids=["seeds in turn", "one seed after another"])
def test_more_wins_never_lower_a_bound(seed_count, order):
    ranks = np.arange(seed_count * 64).reshape((seed_count, 64), order=order)
    results = [estimate_table(ranks < win_count) for win_count in range(ranks.size + 1)]
    assert (np.diff([(result.low, result.high) for result in results], axis=0) >= -1e-12).all()


def test_rate_interval_contains_the_exact_interval_of_one_seed():
    rng = np.random.default_rng(0)
    for wins in range(1, 64):
        result = estimate_table(rng.permutation(192).reshape(3, 64) < 3 * wins)
        assert result.low <= stats.beta.ppf(0.025, wins, 65 - wins)
        assert result.high >= stats.beta.ppf(0.975, wins + 1, 64 - wins)


def test_constant_rates_and_their_difference_keep_an_interval():
    wins = np.ones((1, 100), bool)
    unobserved_rate = 1 - 0.025 ** (1 / 100)
    assert estimate_table(wins).low == pytest.approx(1 - unobserved_rate)
    tie, total_loss = estimate_difference(wins, wins), estimate_difference(~wins, wins)
    assert (tie.low, tie.high) == pytest.approx((-unobserved_rate, unobserved_rate))
    assert (total_loss.low, total_loss.high) == pytest.approx((-1, -1 + 2 * unobserved_rate))


@pytest.mark.parametrize("shape", [(2, 8), (3, 64), (5, 1000)], ids=str)
def test_all_win_interval_is_wider_than_single_seed_interval(shape):
    wins = np.ones(shape, bool)
    result, tie = estimate_table(wins), estimate_difference(wins, wins)
    assert 0 <= result.low < 0.025 ** (1 / shape[1]) < result.high == 1
    assert -1 <= tie.low < 0 < tie.high <= 1


def test_upper_bound_depends_on_total_wins_only():
    def estimate_high(*win_counts):
        return estimate_table(np.arange(64) < np.array(win_counts)[:, None]).high

    assert estimate_high(0, 0, 0) < estimate_high(1, 0, 0) < estimate_high(1, 1, 0)
    assert estimate_high(2, 0, 0) == pytest.approx(estimate_high(1, 1, 0))


def test_constant_unbounded_difference_has_no_interval():
    scores = simulate_scores(np.random.default_rng(0), 3, 1, 1)
    result = estimate_difference(scores + 2, scores)
    assert (result.mean, result.low, result.high) == (pytest.approx(2), None, None)


def test_interval_is_clipped_to_the_declared_range():
    counts = np.repeat([[0.0], [0], [9]], 10, axis=1)
    assert estimate_table(counts, NON_NEGATIVE).low == 0
    proportions = estimate_table(counts / 10, PROPORTION)
    assert (proportions.low, proportions.high) == (0, 1)


def test_interval_without_episode_variance_is_students_over_the_seeds():
    result = estimate_table(np.repeat([[1.0], [2], [3], [4], [5]], 10, axis=1))
    assert (result.mean, result.low, result.high) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)


def test_missing_values_are_omitted_from_the_mean_and_still_covered():
    def simulate(rng):
        is_missing = rng.random((4, 200)) < 0.7
        return estimate_table(np.where(is_missing, np.nan, simulate_scores(rng, 4, 0.05, 1)))

    assert compute_coverage(simulate, 0.3) >= MIN_COVERAGE
    assert Sample.from_episodes(np.array([[1, 2], [np.nan, np.nan]])) is None


@pytest.mark.parametrize("limits", [UNBOUNDED, PROPORTION])
def test_one_seed_has_the_interval_of_an_evaluation(limits):
    values = np.array([0.1, np.nan, 0.3, 0.2, np.nan, 0.9, 0.25])
    expected = estimate_metric_mean(values, limits).model_dump()
    assert estimate_table(values[None], limits).model_dump() == pytest.approx(expected)


def test_repeats_of_instances_do_not_narrow_the_interval():
    scores = simulate_scores(np.random.default_rng(0), 3, 0.01, 1, episode_count=50)
    repeated = estimate_table(np.tile(scores, 20)[:, :975], instance_count=50)
    assert repeated.model_dump() == pytest.approx(estimate_table(scores).model_dump())


@pytest.mark.parametrize("instance_count", [1, 50])
def test_fixed_instances_can_be_compared_with_random_ones(instance_count):
    fixed, sampled = np.random.default_rng(0).normal(size=(2, 1, 130))
    samples = Sample.from_episodes(fixed, UNBOUNDED, instance_count), Sample.from_episodes(sampled)
    result = estimate_contrast(list(zip((1, -1), samples, strict=True)))
    assert result.mean == pytest.approx(samples[0].table.mean() - sampled.mean())
    assert result.low < result.mean < result.high


@pytest.mark.parametrize(("shape", "correlation"), [((4, 200), 0.6), ((1, 12), 0.95)])
def test_correlation_is_covered_and_in_range(shape, correlation):
    def simulate(rng):
        first, noise = rng.normal(size=(2, *shape))
        second = correlation * first + np.sqrt(1 - correlation**2) * noise
        result = estimate_correlation(first, second)
        assert -1 <= result.low < result.high <= 1
        return result

    assert compute_coverage(simulate, correlation) >= MIN_COVERAGE


def test_correlation_needs_both_metrics_to_vary():
    values = np.arange(18.0).reshape(2, 9)
    assert estimate_correlation(np.zeros((2, 9)), values) is None
    assert estimate_correlation(values, -values).low is None
