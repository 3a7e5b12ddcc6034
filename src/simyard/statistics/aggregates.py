"""The interquartile mean of scores across tasks, with a stratified bootstrap interval."""

import numpy as np

from simyard.specs import Array
from simyard.statistics.intervals import (
    TAIL,
    Estimate,
    Margins,
    compute_t_quantile,
    create_estimate,
    is_constant,
)
from simyard.statistics.metric_ranges import UNBOUNDED, MeasureRange

RESAMPLE_COUNT = 10_000
MAX_BATCH_SCORES = 1 << 22  # Limits the memory of the resamples that are drawn at once.


def compute_iqm(scores: Array) -> Array:
    """Return the mean along the last axis, without the lowest and the highest quarter.

    A quarter is rounded down to a whole number of scores, as in rliable.
    """
    score_count = scores.shape[-1]
    trim_count = score_count // 4
    means: Array = np.sort(scores)[..., trim_count : score_count - trim_count].mean(axis=-1)
    return means


def estimate_iqm(
    scores: Array, limits: MeasureRange = UNBOUNDED, resample_count: int = RESAMPLE_COUNT
) -> Estimate:
    """Estimate the interquartile mean of `scores` [runs, tasks], with a 95% interval.

    The runs of each task are resampled independently. A plain percentile interval is too narrow
    for few runs, so it has two corrections. Each resample of a task is drawn from its runs less a
    random one (the bootknife), which removes the bias of the variance. The interval also spans
    Student's interval for the resamples' standard deviation, within `limits`. There is no interval
    for a single run, or if all resamples are equal.
    """
    run_count, task_count = scores.shape
    iqm = float(compute_iqm(scores.ravel()))
    if run_count == 1:
        return Estimate(mean=iqm, low=None, high=None)
    generator = np.random.default_rng(0)
    batch_size = max(1, MAX_BATCH_SCORES // scores.size)
    batches = []
    for start in range(0, resample_count, batch_size):
        count = min(batch_size, resample_count - start)
        omitted_runs = generator.integers(run_count, size=(count, 1, task_count))
        offsets = generator.integers(1, run_count, size=(count, run_count, task_count))
        resamples = scores[(omitted_runs + offsets) % run_count, np.arange(task_count)]
        batches.append(compute_iqm(resamples.reshape(count, -1)))
    iqms = np.concatenate(batches)
    low, high = np.quantile(iqms, [TAIL, 1 - TAIL]).tolist()
    if is_constant(iqms, abs(iqm)):
        return Estimate(mean=iqm, low=None, high=None)
    margin = compute_t_quantile(_compute_degrees_of_freedom(scores)) * float(iqms.std())
    return create_estimate(iqm, Margins(max(iqm - low, margin), max(high - iqm, margin)), limits)


def _compute_degrees_of_freedom(scores: Array) -> float:
    """Return Satterthwaite's degrees of freedom for the tasks' winsorized variances.

    A task whose scores are all trimmed adds no variance to the interquartile mean.
    """
    variances = np.clip(scores, *np.quantile(scores, [0.25, 0.75])).var(axis=0)
    if not variances.any():
        return len(scores) - 1
    shares = variances / variances.sum()
    return float((len(scores) - 1) / np.square(shares).sum())
