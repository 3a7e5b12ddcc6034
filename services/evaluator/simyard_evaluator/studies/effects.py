"""Confidence intervals that cover variance across training seeds as well as across episodes.

Every seed's policy plays the same episodes, so a table [seeds, episodes] is a crossed design with
two random effects. A contrast of conditions is taken cell by cell first, which pairs it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from simyard.specs import Array
from simyard.statistics.intervals import (
    NORMAL_QUANTILE,
    RELATIVE_ROUNDING_ERROR,
    TAIL,
    Estimate,
    Margins,
    average_by_instance,
    compute_proportion_margins,
    compute_rate_margins,
    compute_student_margins,
    compute_t_quantile,
    create_estimate,
    is_constant,
)
from simyard.statistics.metric_ranges import PROPORTION, UNBOUNDED, MeasureRange

CORRELATION_RANGE = MeasureRange(-1, 1)
MIN_CORRELATION_COUNT = 4  # The variance of Fisher's z is 1 / (count - 3).
# Win counts are whole numbers, so seeds often tie or nearly tie by chance. Counts whose variance is
# less than this, such as (0, 0, 0) and (2, 0, 0), are treated alike: as symmetric, with this
# variance. The interval then depends on their total alone.
MIN_COUNT_VARIANCE = 1.5


@dataclass(frozen=True)
class Sample:
    """One metric of one condition, with a row for each training seed.

    Each column of `table` is an independent episode, or the mean over one instance's repeats.
    `count` is the least number of columns in which a seed had a value.
    """

    table: Array
    count: int
    limits: MeasureRange
    is_rate: bool

    @classmethod
    def from_episodes(
        cls, values: Array, limits: MeasureRange = UNBOUNDED, instance_count: int | None = None
    ) -> Self | None:
        """Create a sample from `values` [seeds, episodes], or None if a seed has only NaN.

        Boolean `values` are a rate, whatever `limits` is. NaN values are imputed so that each
        row keeps the mean of its other values, and that mean's standard error.
        """
        table = average_by_instance(values, instance_count)
        present = ~np.isnan(table)
        count = int(present.sum(axis=1).min())
        if count == 0:
            return None
        if not present.all():
            means = np.nanmean(table, axis=1, keepdims=True)
            table = means + np.where(present, table - means, 0) / present.mean(1, keepdims=True)
        is_rate = values.dtype == np.bool_
        return cls(table, count, PROPORTION if is_rate else limits, is_rate)

    @cached_property
    def seed_means(self) -> Array:
        """The mean of each row."""
        means: Array = self.table.mean(axis=1)
        return means

    @cached_property
    def symmetric_seed_margin(self) -> float:
        """The half-width of Student's interval over the seeds' means."""
        return _compute_seed_margin(self.seed_means)

    @cached_property
    def min_seed_margin(self) -> float:
        """Student's margin for win counts with `MIN_COUNT_VARIANCE`, or 0 if it is not a rate."""
        seed_count = len(self.table)
        if not self.is_rate or seed_count == 1:
            return 0
        standard_error = math.sqrt(MIN_COUNT_VARIANCE / seed_count) / self.count
        return compute_t_quantile(seed_count - 1) * standard_error

    @cached_property
    def seed_margins(self) -> Margins:
        """The margins of a proportion's mean over seeds, which are skewed near either limit.

        Seeds are modeled as normal on the probit scale, so the mean is Phi(mu / sqrt(1 + sigma^2)).
        The bounds of mu and of sigma are combined by MOVER (Zou and Donner, 2008). No margin is
        less than Student's.
        """
        margin, seed_count = self.symmetric_seed_margin, len(self.table)
        if margin == 0:
            return Margins(0, 0)
        width = self.limits.high - self.limits.low
        if self.seed_means.var(ddof=1) <= MIN_COUNT_VARIANCE * (width / self.count) ** 2:
            return Margins(margin, margin)

        proportions = np.clip((self.seed_means - self.limits.low) / width, 0, 1)
        probits = special.ndtri((proportions * self.count + 0.5) / (self.count + 1))
        mu, variance = probits.mean(), probits.var(ddof=1)
        mu_margin = _compute_seed_margin(probits)
        variance_bound = variance / _compute_variance_quantile(seed_count - 1, TAIL)
        mus = np.array([mu, mu - mu_margin, mu + mu_margin, mu])
        variances = np.array([variance, variance, variance, variance_bound])
        mean, low, high, widest = width * special.ndtr(mus / np.sqrt(1 + variances))
        below = math.hypot(mean - low, max(mean - widest, 0))
        above = math.hypot(high - mean, max(widest - mean, 0))
        return Margins(max(below, margin), max(above, margin))


type WeightedSamples = Sequence[tuple[float, Sample]]


def estimate_mean(sample: Sample) -> Estimate:
    """Estimate one condition's mean. A rate's interval contains Clopper-Pearson's for one seed."""
    return _estimate_sum([(1, sample)], sample.table, sample.count, sample.is_rate)


def estimate_contrast(terms: WeightedSamples) -> Estimate | None:
    """Estimate the weighted sum of conditions' means, paired by seed and by episode.

    A sample with one seed or one column is paired with all of the others'. The result is None if
    the other samples' seed counts differ.
    """
    if len({len(sample.table) for _, sample in terms} - {1}) > 1:
        return None
    paired = [sample for _, sample in terms if sample.table.shape[1] > 1]
    column_count = min((sample.table.shape[1] for sample in paired), default=1)
    parts = [weight * _merge_columns(sample, column_count) for weight, sample in terms]
    table = sum(parts[1:], parts[0]).round(12)  # Equal conditions differ by exactly 0.
    return _estimate_sum(terms, table, min((sample.count for sample in paired), default=1))


def estimate_correlation(
    first: Array, second: Array, instance_count: int | None = None
) -> Estimate | None:
    """Estimate the mean over seeds of two metrics' correlation across episodes or instances.

    The interval comes from the correlation's influence function, on the scale of Fisher's z. The
    result is None if either metric is constant for a seed.
    """
    tables = [average_by_instance(values, instance_count) for values in (first, second)]
    present = ~np.isnan(tables[0] + tables[1])
    if (present.sum(axis=1) < MIN_CORRELATION_COUNT).any():
        return None
    z_scores = []
    for table in tables:
        table = np.where(present, table, np.nan)
        means = np.nanmean(table, axis=1, keepdims=True)
        deviations = np.nanstd(table, axis=1, keepdims=True)
        if (deviations <= RELATIVE_ROUNDING_ERROR * abs(means)).any():
            return None
        z_scores.append((table - means) / deviations)
    seed_correlations = np.nanmean(z_scores[0] * z_scores[1], axis=1, keepdims=True)
    influence = (
        seed_correlations
        + z_scores[0] * z_scores[1]
        - seed_correlations * (z_scores[0] ** 2 + z_scores[1] ** 2) / 2
    )
    sample = Sample.from_episodes(influence)
    assert sample is not None
    correlation = float(seed_correlations.mean().clip(-1, 1))
    linear_margins = _compute_unbounded_margins(sample.table, sample.count, magnitude=1)
    if abs(correlation) >= 1 - RELATIVE_ROUNDING_ERROR**2:
        return create_estimate(correlation, None, CORRELATION_RANGE)
    z_margin = NORMAL_QUANTILE / math.sqrt(sample.count - 3)
    z_margin = max(z_margin, max(linear_margins or [0]) / (1 - correlation**2))
    fisher_z = math.atanh(correlation)
    return Estimate(
        mean=correlation, low=math.tanh(fisher_z - z_margin), high=math.tanh(fisher_z + z_margin)
    )


def _estimate_sum(
    terms: WeightedSamples, table: Array, count: int, is_rate: bool = False
) -> Estimate:
    """Estimate the mean of `table`, which is the weighted sum of the tables of `terms`."""
    term_limits = [
        sorted((weight * sample.limits.low, weight * sample.limits.high))
        for weight, sample in terms
    ]
    low, high = (round(math.fsum(side), 12) for side in zip(*term_limits, strict=True))
    limits = MeasureRange(low, high)
    mean = float(table.mean())
    if not all(sample.limits.is_proportion for _, sample in terms):
        magnitude = max(abs(float(sample.seed_means[0])) for _, sample in terms)
        return create_estimate(mean, _compute_unbounded_margins(table, count, magnitude), limits)
    if is_rate:
        episode_margins = compute_rate_margins(mean, count)
    else:
        episode_margins = compute_proportion_margins(table.mean(axis=0), count, limits)
    seed_margins = _compute_paired_seed_margins(terms, table.mean(axis=1))
    # MOVER: the margins of independent sources of error add in quadrature.
    return create_estimate(mean, Margins(*map(math.hypot, episode_margins, seed_margins)), limits)


def _compute_paired_seed_margins(terms: WeightedSamples, seed_means: Array) -> Margins:
    """Return Student's margin over the paired `seed_means`, widened by the terms' skewness."""
    min_margin = math.hypot(*(weight * sample.min_seed_margin for weight, sample in terms))
    symmetric = math.hypot(*(weight * sample.symmetric_seed_margin for weight, sample in terms))
    if symmetric == 0:
        return Margins(min_margin, min_margin)
    # A negative weight turns a term's lower margin into the sum's upper margin.
    weighted = [
        abs(weight) * np.array(sample.seed_margins if weight > 0 else sample.seed_margins[::-1])
        for weight, sample in terms
    ]
    margins = np.linalg.norm(weighted, axis=0) * _compute_seed_margin(seed_means) / symmetric
    return Margins(*np.maximum(margins, min_margin).tolist())


def _compute_unbounded_margins(table: Array, count: int, magnitude: float) -> Margins | None:
    """Return the margins of the analysis of variance, or None if no mean of `table` varies.

    They are never less than the margins over the episodes alone.
    """
    seed_means, episode_means = table.mean(axis=1), table.mean(axis=0)
    seeds_vary = not is_constant(seed_means, magnitude)
    if count < 2 or is_constant(episode_means, magnitude):
        margin = _compute_seed_margin(seed_means)
        return Margins(margin, margin) if seeds_vary else None
    margins = compute_student_margins(episode_means, count)
    if not seeds_vary:
        return margins

    seed_count, column_count = table.shape
    residuals = table - seed_means[:, None] - episode_means + table.mean()
    residual_variance = np.square(residuals).sum() / ((seed_count - 1) * (column_count - 1))
    # The variance across seeds includes all episode variance except the part common to all seeds.
    seed_variance = seed_means.var(ddof=1) / seed_count
    shared_variance = (
        max(0, episode_means.var(ddof=1) - residual_variance / seed_count) / column_count
    )
    # Satterthwaite's degrees of freedom. Few seeds can underestimate their variance, and thereby
    # their weight here, so the weight is that variance's 90% upper bound.
    seed_weight = seed_variance / _compute_variance_quantile(seed_count - 1, 0.1)
    degrees_of_freedom = (seed_weight + shared_variance) ** 2 / (
        seed_weight**2 / (seed_count - 1) + shared_variance**2 / (count - 1)
    )
    margin = compute_t_quantile(degrees_of_freedom) * math.sqrt(seed_variance + shared_variance)
    return Margins(max(margin, margins.below), max(margin, margins.above))


def _compute_seed_margin(seed_means: Array) -> float:
    seed_count = len(seed_means)
    if np.ptp(seed_means) == 0:
        return 0
    return compute_t_quantile(seed_count - 1) * math.sqrt(seed_means.var(ddof=1) / seed_count)


def _compute_variance_quantile(degrees_of_freedom: int, probability: float) -> float:
    """Return a quantile of the ratio of a normal sample's variance to the true variance."""
    return float(special.chdtri(degrees_of_freedom, 1 - probability)) / degrees_of_freedom


def _merge_columns(sample: Sample, column_count: int) -> Array:
    """Average the table's columns into at most `column_count` groups, keeping each row's mean."""
    if sample.table.shape[1] <= column_count:
        return sample.table
    table = average_by_instance(sample.table, column_count)
    merged: Array = table + (sample.seed_means - table.mean(axis=1))[:, None]
    return merged
