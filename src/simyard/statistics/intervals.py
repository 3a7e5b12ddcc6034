"""Means with 95% intervals, and the result of an evaluation."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from simyard.specs import Array
from simyard.statistics.metric_ranges import PROPORTION, UNBOUNDED, MeasureRange

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2  # The error probability of each bound.
NORMAL_QUANTILE = NormalDist().inv_cdf(1 - TAIL)
RELATIVE_ROUNDING_ERROR = 1e-6  # Of a sum of single-precision values.


class Estimate(BaseModel, frozen=True):
    """A mean with its 95% confidence interval."""

    mean: float
    """The sample mean."""
    low: float | None
    """The lower bound, or None if the sample has no variance to estimate an interval from."""
    high: float | None
    """The upper bound, or None if `low` is."""

    @property
    def interval(self) -> str:
        """The interval as text, with enough digits to distinguish its bounds."""
        if self.low is None or self.high is None:
            return "none"
        extra_digits = 0
        while extra_digits < 8 and format_number(self.low, extra_digits) == format_number(
            self.high, extra_digits
        ):
            extra_digits += 1
        return (
            f"{format_number(self.low, extra_digits)} to {format_number(self.high, extra_digits)}"
        )

    def __str__(self) -> str:
        return f"{format_number(self.mean)} ({self.interval})"


class Evaluation(BaseModel, frozen=True):
    """The estimated episode metrics of one target, and the settings that produced them."""

    episodes: int
    """The number of episodes."""
    metrics: dict[str, Estimate]
    """The estimate of each episode metric, by name."""
    player: str
    """The name of the evaluated target."""
    env: str
    """The env's id."""
    env_version: int
    """The version of the env's rules."""
    options: dict[str, Any]
    """The env options and the other `--set` values of the evaluation."""
    seed: int
    """The seed, which determines each episode together with its index."""
    first_episode: int
    """The index of the first episode."""
    greedy: bool
    """Whether the policy took its most probable actions instead of sampling them."""
    instances: int | None = None
    """The number of distinct instances played, or None unless the env has a fixed set."""


class Margins(NamedTuple):
    """The distances from a mean down to its lower bound and up to its upper bound."""

    below: float
    above: float


def format_number(value: float, extra_digits: int = 0) -> str:
    """Format `value` with four significant digits, or with all of its integer part."""
    if abs(value) >= 1000:
        return f"{value:,.{extra_digits}f}"
    return f"{value:.{4 + extra_digits}g}"


def estimate_metric_mean(
    values: Array, limits: MeasureRange = UNBOUNDED, instance_count: int | None = None
) -> Estimate:
    """Estimate a metric's mean from its values in consecutive episodes.

    Boolean `values` are a rate, whatever `limits` is. NaN values are omitted, and at least one
    must be a number. If the episodes cycle through `instance_count` instances, each instance is
    one observation.
    """
    is_rate = values.dtype == np.bool_
    limits = PROPORTION if is_rate else limits
    observations = average_by_instance(values, instance_count)
    observations = observations[~np.isnan(observations)]
    mean, count = float(observations.mean()), len(observations)
    if is_rate:
        margins: Margins | None = compute_rate_margins(mean, count)
    elif limits.is_proportion:
        margins = compute_proportion_margins(observations, count, limits)
    elif is_constant(observations, abs(mean)):
        margins = None
    else:
        margins = compute_student_margins(observations, count)
    return create_estimate(mean, margins, limits)


def create_estimate(mean: float, margins: Margins | None, limits: MeasureRange) -> Estimate:
    """Return `mean` with the interval that `margins` give, clipped to `limits`."""
    if margins is None:
        return Estimate(mean=mean, low=None, high=None)
    low = max(mean - margins.below, limits.low)
    high = min(mean + margins.above, limits.high)
    # Single-precision rounding in a simulator can put the mean itself just beyond a limit.
    return Estimate(mean=mean, low=min(low, mean), high=max(high, mean))


def average_by_instance(values: Array, instance_count: int | None) -> Array:
    """Average the repeats of each instance along the last axis, in double precision.

    Episodes whose indices are equal modulo `instance_count` play the same instance. NaN values
    are omitted, and an instance that has no other value gets NaN.
    """
    values = values.astype(np.float64)
    *outer_shape, episode_count = values.shape
    if instance_count is None or instance_count >= episode_count:
        return values
    padding = np.full((*outer_shape, -episode_count % instance_count), np.nan)
    repeats = np.concatenate([values, padding], axis=-1).reshape(*outer_shape, -1, instance_count)
    with np.errstate(invalid="ignore"):
        means: Array = np.nansum(repeats, axis=-2) / (~np.isnan(repeats)).sum(axis=-2)
    return means


def is_constant(values: Array, magnitude: float) -> bool:
    """Return whether `values` differ only by single-precision rounding at `magnitude`."""
    return bool(np.ptp(values) <= RELATIVE_ROUNDING_ERROR * magnitude)


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the half-width of Student's interval in standard errors."""
    from scipy import special  # slow to import, though three times quicker than scipy.stats

    return float(special.stdtrit(degrees_of_freedom, 1 - TAIL))


def compute_student_margins(values: Array, count: int) -> Margins:
    """Return Student's margins, with Johnson's (1978) skewness correction on the skewed side.

    `count` is the number of observations behind `values`, which must not be constant.
    """
    deviations = values - values.mean()
    variance = float(np.square(deviations).mean()) / len(values)  # Of the mean.
    third_moment = float((np.square(deviations) * deviations).mean()) / len(values) ** 2
    margin = compute_t_quantile(count - 1) * math.sqrt(variance * count / (count - 1))
    shift = (2 * NORMAL_QUANTILE**2 + 1) / 6 * third_moment / variance
    return Margins(margin + max(-shift, 0), margin + max(shift, 0))


def compute_rate_margins(rate: float, count: int) -> Margins:
    """Return the Clopper-Pearson margins of `rate` over `count` trials."""
    return Margins(_compute_binomial_margin(1 - rate, count), _compute_binomial_margin(rate, count))


def compute_proportion_margins(values: Array, count: int, limits: MeasureRange) -> Margins:
    """Return margins for the mean of bounded `values`, which hold `count` observations.

    Each bound is the Clopper-Pearson bound of the two-point distribution that has the sample's
    mean and variance and one point at that limit: the extremal case of Bennett's inequality. So
    episodes at a limit that are too rare to be in the sample are still allowed for.
    """
    mean = float(values.mean())
    variance = float(values.var()) * count / len(values)
    below, above = max(mean - limits.low, 0), max(limits.high - mean, 0)
    variance = min(variance, below * above)

    def compute_margin(distance: float) -> float:
        if distance == 0:
            return 0
        span = distance + variance / distance  # Between the two points.
        return span * _compute_binomial_margin(1 - distance / span, count)

    return Margins(compute_margin(below), compute_margin(above))


def _compute_binomial_margin(rate: float, count: int) -> float:
    """Return the distance from `rate` up to its Clopper-Pearson bound."""
    from scipy import special

    if rate >= 1:
        return 0
    return float(special.betaincinv(rate * count + 1, (1 - rate) * count, 1 - TAIL)) - rate
