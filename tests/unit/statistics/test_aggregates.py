"""The interquartile mean, and the coverage of its stratified bootstrap interval."""

import numpy as np
import pytest
from scipy import special

from simyard.statistics.aggregates import compute_iqm, estimate_iqm
from simyard.statistics.metric_ranges import PROPORTION


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([100, 1, 3, 2], 2.5),
        ([9, 0, 1, 2, 4, 8, 50, -7], (1 + 2 + 4 + 8) / 4),
        ([0, 1, 2, 3, 10, 20, 1000], (1 + 2 + 3 + 10 + 20) / 5),
        ([1, 2, 6], 3),
    ],
)
def test_iqm_equals_hand_computed(scores, expected):
    assert compute_iqm(np.array(scores, float)) == expected


def test_two_run_interval_equals_hand_computed():
    # The resamples are (0, 0) and (1, 1), whose deviation is 0.5. Student's quantile is 12.706.
    estimate = estimate_iqm(np.array([[0.0], [1.0]]))
    assert (estimate.low, estimate.mean, estimate.high) == pytest.approx((-5.853, 0.5, 6.853), 1e-3)
    clipped = estimate_iqm(np.array([[0.0], [1.0]]), PROPORTION)
    assert (clipped.low, clipped.high) == (0, 1)


def test_differences_between_tasks_do_not_widen_the_interval():
    scores = np.array([0.0, 10, 20, 1000]) + np.array([[-0.1], [0], [0.1]])
    estimate = estimate_iqm(scores)
    assert estimate.mean == pytest.approx(15)
    assert 14.8 < estimate.low < 15 < estimate.high < 15.2


@pytest.mark.parametrize("scores", [np.array([[0.1, 0.7]]), np.ones((3, 2))])
def test_single_run_or_constant_scores_have_no_interval(scores):
    estimate = estimate_iqm(scores)
    assert (estimate.low, estimate.high) == (None, None)


@pytest.mark.parametrize(("run_count", "task_count"), [(3, 3), (5, 3), (3, 14), (5, 14)])
def test_interval_covers_population_iqm(run_count, task_count):
    rng = np.random.default_rng(0)

    def simulate_scores(row_count):
        logits = np.linspace(-2, 2, task_count) + rng.normal(size=(row_count, task_count))
        return special.expit(logits)

    true_iqm = compute_iqm(simulate_scores(20_000).ravel())
    estimates = [estimate_iqm(simulate_scores(run_count), PROPORTION, 200) for _ in range(400)]
    coverage = np.mean([estimate.low <= true_iqm <= estimate.high for estimate in estimates])
    assert 0.92 <= coverage <= 0.99
