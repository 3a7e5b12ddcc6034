"""Encodes tables as CSV that spreadsheets open without evaluating any text."""

import csv
import io
from collections.abc import Iterable, Sequence

FORMULA_PREFIXES = tuple("=+-@")


def encode_csv(rows: Iterable[Sequence[object]], *, quote_text: bool = False) -> bytes:
    """Encode `rows` as CSV, with a byte-order mark so that Excel detects UTF-8.

    With `quote_text`, every string is quoted, which distinguishes the name "007" from a number.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS if quote_text else csv.QUOTE_MINIMAL)
    for row in rows:
        writer.writerow([_escape_formula(cell) for cell in row])
    return text.getvalue().encode("utf-8-sig")


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
