"""Parses the counts that users type, such as 2000000, 2_000_000, 2,000,000, 2e6 and 2M."""

import re
from decimal import Decimal

import typer

MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_COUNT_PATTERN = re.compile(
    r"(?P<number>[1-9]\d{0,2}(,\d{3}){1,6}|\d(_?\d){0,20}(\.\d{1,20})?(e\+?\d{1,2})?)(?P<unit>[kmb]?)",
    re.ASCII | re.IGNORECASE,
)


def parse_count(text: str) -> int:
    """Return the positive integer that `text` denotes. Raises typer.BadParameter otherwise."""
    match = _COUNT_PATTERN.fullmatch(text.strip())
    # 1.000 is a thousand in many locales, so a decimal point needs an exponent or a unit.
    if match and not re.fullmatch(r"[\d_]+\.\d+", match[0]):
        count = Decimal(match["number"].replace(",", "")) * MULTIPLIERS[match["unit"].lower()]
        if count >= 1 and count == int(count):
            return int(count)
    raise typer.BadParameter(
        f"expected a positive integer, such as 500000, 500k, 2M or 2e6, not {text!r:.80}"
    )
