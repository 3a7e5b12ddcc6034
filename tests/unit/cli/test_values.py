"""The spellings of counts and of --set values."""

import pytest
import typer

from simyard.cli.counts import parse_count
from simyard.config.documents import parse_assignments


@pytest.mark.parametrize(
    "text", ["2500000", "2_500_000", "2,500,000", "2.5e6", "25E+5", "2.5M", "2.5m", " 2500k "]
)
def test_count_spellings_are_equal(text):
    assert parse_count(text) == 2_500_000


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "1.5", "1.000", "2,5M", "1.0001k", "1e-3", "inf", "9" * 5000]
)
def test_count_that_is_ambiguous_or_not_positive_integer_is_rejected(text):
    with pytest.raises(typer.BadParameter, match="positive integer"):
        parse_count(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("False", False),
        ("True", True),
        ("None", None),
        ("null", None),
        (".001", 0.001),
        ("-1.e-3", -0.001),
        ("none", "none"),
        ('"False"', "False"),
        ("./1.", "./1."),
    ],
)
def test_assignment_accepts_python_scalars(text, expected):
    value = parse_assignments([f"key={text}"])["key"]
    assert (value, type(value)) == (expected, type(expected))
