"""Formats a metric's values as text. A fraction whose unit is "%" becomes a percentage."""

from simyard.metrics import Metric
from simyard.statistics.intervals import Estimate, format_number

MAX_PERCENT_DECIMALS = 6
PERCENTAGE_POINTS = "pp"


def format_value(metric: Metric, value: float) -> str:
    """Return "87.5%" for a percentage, and otherwise four significant digits with no unit."""
    return f"{_format_percentage(value)}%" if metric.is_percentage else format_number(value)


def format_quantity(metric: Metric, value: float) -> str:
    """Return the value with its unit, such as "87.5%" or "24.1 steps"."""
    text = format_value(metric, value)
    return text if metric.is_percentage else f"{text} {metric.unit}".rstrip()


def format_interval(metric: Metric, estimate: Estimate) -> str:
    """Return the confidence interval, such as "82.8% to 91.3%", or "none" if there is none."""
    if estimate.low is None or estimate.high is None or not metric.is_percentage:
        return estimate.interval
    return f"{format_value(metric, estimate.low)} to {format_value(metric, estimate.high)}"


def format_difference(metric: Metric, value: float) -> str:
    """Return a signed difference, such as "+1.25", or "-12.5 pp" (points) for a percentage."""
    sign = "+" if value > 0 else ""
    if metric.is_percentage:
        return f"{sign}{_format_percentage(value)} {PERCENTAGE_POINTS}"
    return sign + format_number(value + 0.0)  # Adding 0.0 turns -0.0 into 0.0.


def format_difference_interval(metric: Metric, estimate: Estimate) -> str:
    """Return the confidence interval of a difference, such as "-15.0 to -9.1 pp", or "none"."""
    if estimate.low is None or estimate.high is None:
        return estimate.interval
    low_text = format_difference(metric, estimate.low).removesuffix(f" {PERCENTAGE_POINTS}")
    return f"{low_text} to {format_difference(metric, estimate.high)}"


def _format_percentage(fraction: float) -> str:
    """Use one decimal, or more where rounding would turn a rare event into 0% or 100%."""
    percentage, decimals = 100 * fraction + 0.0, 1
    exact_percentage = round(percentage, MAX_PERCENT_DECIMALS)
    if exact_percentage in (0, 100, -100):
        return f"{exact_percentage + 0.0:.0f}"
    while abs(round(percentage, decimals)) in (0, 100):
        decimals += 1
    return f"{percentage:,.{decimals}f}"
