"""The text of a metric's values, intervals and differences."""

import pytest

from simyard.metrics import EPISODE_METRICS
from simyard.statistics import metric_formatting as formatting
from simyard.statistics.intervals import Estimate

WIN_RATE, LENGTH = EPISODE_METRICS["won"], EPISODE_METRICS["length"]


@pytest.mark.parametrize(
    ("fraction", "expected_text"),
    [(0.875, "87.5%"), (0, "0%"), (1, "100%"), (0.9999, "99.99%"), (0.00002, "0.002%")],
)
def test_percentage_is_never_rounded_to_a_limit(fraction, expected_text):
    assert formatting.format_value(WIN_RATE, fraction) == expected_text


def test_quantity_has_its_unit():
    assert formatting.format_quantity(LENGTH, 24.125) == "24.12 steps"
    assert formatting.format_quantity(WIN_RATE, 0.5) == "50.0%"


def test_difference_is_signed_and_in_percentage_points():
    estimate = Estimate(mean=-0.125, low=-0.25, high=0.01)
    assert formatting.format_difference(WIN_RATE, estimate.mean) == "-12.5 pp"
    assert formatting.format_difference_interval(WIN_RATE, estimate) == "-25.0 to +1.0 pp"
    assert formatting.format_difference(LENGTH, 2.5) == "+2.5"
    assert formatting.format_difference(LENGTH, -0.0) == "0"


def test_missing_interval_is_none():
    assert formatting.format_interval(WIN_RATE, Estimate(mean=1, low=None, high=None)) == "none"
