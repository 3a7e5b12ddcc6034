"""Reads a small table with named columns from CSV, as spreadsheets in any locale save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simyard.config.text_files import read_text
from simyard.errors import OptionError

DELIMITERS = ",;\t|"
UNIT_SUFFIX = re.compile(r"(?<=\S)\s*(\(.*\)|\[.*\])$")
# The pattern of a number for each decimal mark. The other mark, a space or an apostrophe may
# separate thousands.
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+)"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    """One row that is not blank."""

    location: str  # The file and the line, for error messages.
    cells: dict[str, str]  # The stripped cells that are not blank, by column name.


class Table(NamedTuple):
    """The rows below the header."""

    columns: list[str]  # In lower case, without a unit in parentheses or brackets.
    rows: list[Row]
    delimiter: str


def read_table(path: Path, key_columns: Collection[str]) -> Table:
    """Read the table whose header is the first row that names all of `key_columns`.

    Raises OptionError if there is no such row, or a value does not belong to exactly one column.
    """
    text = read_text(path)
    for delimiter in DELIMITERS:
        records = _iter_records(text, delimiter, path)
        try:
            columns = _find_header(records, key_columns)
        except OptionError:  # Quotes are only valid next to the file's own delimiter.
            continue
        if columns:
            break
    else:
        raise OptionError(
            f"{path} has no header row with the columns {' and '.join(key_columns)},"
            " separated by commas, semicolons or tabs"
        )
    [(name, count)] = Counter(filter(None, columns)).most_common(1)
    if count > 1:
        raise OptionError(f"{path}: {count} columns are named {name!r}")
    rows = [_build_row(location, cells, columns) for location, cells in records]
    return Table(list(filter(None, columns)), rows, delimiter)


def _iter_records(text: str, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the stripped cells of each record that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    first_line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield f"{path}, line {first_line}", cells
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise OptionError(f"{path}, line {first_line}: {error}") from None


def _find_header(
    records: Iterator[tuple[str, list[str]]], key_columns: Collection[str]
) -> list[str] | None:
    for _, cells in records:
        columns = [UNIT_SUFFIX.sub("", " ".join(cell[:1000].split())).lower() for cell in cells]
        if set(key_columns) <= set(columns):
            return [unicodedata.normalize("NFC", column) for column in columns]
    return None


def _build_row(location: str, cells: Sequence[str], columns: Sequence[str]) -> Row:
    named_cells = {}
    for index, cell in enumerate(cells):
        if not cell:
            continue
        if index >= len(columns) or not columns[index]:
            raise OptionError(
                f"{location}: {cell!r:.40} is in column {index + 1}, which has no header;"
                " name or delete the column, or quote the value that contains the delimiter"
            )
        named_cells[columns[index]] = cell
    return Row(location, named_cells)


def parse_numbers(table: Table, columns: Collection[str]) -> list[dict[str, float]]:
    """Return each row's values in `columns`, without blank cells.

    The whole table has one decimal mark. Raises OptionError for a cell that is not a number, for
    conflicting marks, and for a value such as 1,234 if no other cell determines the mark.
    """
    cells = [
        _parse_cell(row_index, row, column)
        for row_index, row in enumerate(table.rows)
        for column in columns
        if column in row.cells
    ]
    mark = _infer_decimal_mark(cells, table.delimiter)
    numbers: list[dict[str, float]] = [{} for _ in table.rows]
    for cell in cells:
        numbers[cell.row_index][cell.column] = cell.values[mark]
    return numbers


class _NumberCell(NamedTuple):
    row_index: int
    column: str
    text: str
    description: str  # The location and the text, for error messages.
    values: dict[str, float]  # The value under each decimal mark for which the text is valid.


def _parse_cell(row_index: int, row: Row, column: str) -> _NumberCell:
    # NFKC converts no-break spaces and full-width digits.
    text = unicodedata.normalize("NFKC", row.cells[column]).replace("\N{MINUS SIGN}", "-")
    description = f"{row.location}, column {column!r}: {row.cells[column]!r:.40}"
    values = {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
        for mark, pattern in NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }
    if not values:
        raise OptionError(f"{description} is not a number")
    return _NumberCell(row_index, column, text, description, values)


def _infer_decimal_mark(cells: Sequence[_NumberCell], delimiter: str) -> str:
    evidence: dict[str, _NumberCell] = {}
    for cell in cells:
        if len(cell.values) == 1:
            evidence.setdefault(next(iter(cell.values)), cell)
    if len(evidence) > 1:
        raise OptionError(
            f"{evidence[','].description} has a decimal comma, but {evidence['.'].description}"
            " has a decimal point; use one decimal mark"
        )
    if evidence:
        return next(iter(evidence))
    for cell in cells:
        # A locale that separates fields with commas does not separate thousands with points.
        if "," in cell.text or ("." in cell.text and delimiter != ","):
            raise OptionError(
                f"{cell.description} is ambiguous: it is {cell.values['.']:g} or"
                f" {cell.values[',']:g}; remove a thousands separator, or append 0 to a decimal"
            )
    return "."
