"""Reads a CSV file of demonstrations as a table of numbers: features, action, optional mask."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from simyard.errors import LimitError, NotFoundError, OptionError, format_unknown_name
from simyard.specs import Array
from simyard.store import StorePath

MAX_ROWS = 2_000_000
MAX_FILE_BYTES = 1 << 29
DELIMITERS = "\t;,| "  # by priority: a file with tabs or semicolons may have decimal commas
DELIMITER_SAMPLE_LINES = 20
ACTION_NAMES = ("action", "actions")
MASK_NAME = re.compile(r"mask|legal|avail")
SEPARATOR = re.compile(r"[\W_]")
NUMBERED_NAME = re.compile(r"(\D*)(\d{1,9})\D*")


class RowLayout(NamedTuple):
    """What a row must contain."""

    feature_count: int
    action_count: int
    feature_names: Sequence[str]  # empty if the simulator does not name its features

    @property
    def widths(self) -> tuple[int, int]:
        """The number of values in a row without a mask, and with one."""
        return self.feature_count + 1, self.feature_count + 1 + self.action_count


class NumberTable(NamedTuple):
    """The file's numbers, with the columns in the order features, action, mask."""

    values: Array  # [rows, columns]
    row_numbers: list[int]  # of each row in the file, from 1
    column_numbers: list[int]  # of each column in the file, from 1


def read_table(path: StorePath, layout: RowLayout) -> NumberTable:
    """Read `path`, and order its columns by the header if it has one.

    Raises OptionError that names the row and the column of the first invalid cell.
    """
    columns: list[int] = []  # indices in the file; empty until the header or the first data row
    cell_count, has_decimal_commas = 0, None
    rows: list[Array] = []
    row_numbers = []
    for row_number, cells in _iter_rows(path, layout):
        location = f"{path}, row {row_number}"
        if not columns:
            filled = [cell for cell in cells if cell.strip()]
            is_text = sum(not _is_number(cell) for cell in filled) > len(filled) / 2
            if is_text and len(filled) <= layout.feature_count / 2:  # a title above the table
                continue
            cell_count = len(cells)
            if is_text:
                columns = _order_columns(cells, layout, location)
                continue
            columns = list(range(_count_data_columns(cells, layout, location)))
        if len(cells) != cell_count:
            raise OptionError(f"{location}: it has {len(cells)} values, not {cell_count}")
        selected = [cells[column] for column in columns]
        has_decimal_commas = _check_decimal_mark("".join(selected), has_decimal_commas, location)
        rows.append(_parse_numbers(selected, columns, bool(has_decimal_commas), location))
        row_numbers.append(row_number)
        if len(rows) > MAX_ROWS:
            raise LimitError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    if not rows:
        raise OptionError(f"{path} holds no states and actions")
    return NumberTable(np.stack(rows), row_numbers, [column + 1 for column in columns])


def _iter_rows(path: StorePath, layout: RowLayout) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not blank."""
    if not path.is_file():
        raise NotFoundError(f"there is no file of demonstrations at {path}")
    if path.fs.size(path.path) > MAX_FILE_BYTES:
        raise LimitError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    lines = io.TextIOWrapper(io.BytesIO(path.read()), "utf-8-sig", newline="")
    try:
        delimiter = _find_delimiter(list(islice(lines, DELIMITER_SAMPLE_LINES)), layout)
        lines.seek(0)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise OptionError(f"{path}, row {reader.line_num}: {error}") from None


def _find_delimiter(lines: Sequence[str], layout: RowLayout) -> str:
    """Return the first delimiter that splits a line into a whole row, or else the most frequent."""
    counts = {
        delimiter: max((line.count(delimiter) for line in lines), default=0)
        for delimiter in DELIMITERS
    }
    return max(DELIMITERS, key=lambda delimiter: min(counts[delimiter], layout.feature_count))


def _count_data_columns(cells: Sequence[str], layout: RowLayout, location: str) -> int:
    """Return the row's width without trailing blank cells, if that is the width of a valid row."""
    count = len(cells)
    while not cells[count - 1].strip():
        count -= 1
    _check_width(count, layout, location)
    return count


def _check_width(count: int, layout: RowLayout, location: str) -> None:
    widths = layout.widths
    if count not in widths:
        raise OptionError(
            f"{location}: it has {count} values, not {widths[0]} or {widths[1]}; a row is"
            f" {layout.feature_count} features, the action and, in every row or none, a mask of"
            f" {layout.action_count}"
        )


def _order_columns(header: Sequence[str], layout: RowLayout, location: str) -> list[int]:
    """Return the indices of the features, the action and the mask, in that order.

    A column with a blank name, such as a data frame's index, is left out.
    """
    names = {index: cell.strip("# \t").lower() for index, cell in enumerate(header) if cell.strip()}
    if len(names) not in layout.widths:
        recognized_names = _drop_unrelated_columns(names, layout)
        names = recognized_names if len(recognized_names) in layout.widths else names
    _check_width(len(names), layout, location)
    action_columns = [index for index, name in names.items() if name in ACTION_NAMES]
    if len(action_columns) > 1:
        raise OptionError(f"{location}: {len(action_columns)} columns are named 'action'")
    default_action_column = list(names)[layout.feature_count]
    (action_column,) = action_columns or [default_action_column]
    action_name = names.pop(action_column)
    stem_counts = Counter(map(_get_stem, names.values()))
    is_part_of_series = _get_stem(action_name) in stem_counts and _get_number(action_name) >= 0
    if action_name in layout.feature_names or (is_part_of_series and len(stem_counts) > 1):
        raise OptionError(f"{location}: no column is named 'action'")

    mask_columns = []
    if len(names) > layout.feature_count:
        mask_columns = _find_mask_columns(names, layout)
        if not mask_columns and action_column != default_action_column:
            raise OptionError(
                f"{location}: the mask's columns cannot be identified; name them mask_0 to"
                f" mask_{layout.action_count - 1}"
            )
        mask_columns = mask_columns or list(names)[layout.feature_count :]
    mask_names = {index: names.pop(index) for index in mask_columns}
    return [*_order_features(names, layout, location), action_column, *_sort_by_number(mask_names)]


def _drop_unrelated_columns(names: dict[int, str], layout: RowLayout) -> dict[int, str]:
    """Keep the known names and the numbered series, which drops columns such as `episode`."""
    stem_counts = Counter(map(_get_stem, names.values()))
    known_names = {*layout.feature_names, *ACTION_NAMES}
    return {
        index: name
        for index, name in names.items()
        if name in known_names or MASK_NAME.search(name) or stem_counts[_get_stem(name)] > 1
    }


def _find_mask_columns(names: dict[int, str], layout: RowLayout) -> list[int]:
    """Return the columns that are named as a mask, or else the only series of a mask's length."""
    columns = [index for index, name in names.items() if MASK_NAME.search(name)]
    if len(columns) == layout.action_count:
        return columns
    stem_counts = Counter(map(_get_stem, names.values()))
    stems = [stem for stem, count in stem_counts.items() if count == layout.action_count]
    return [index for index, name in names.items() if [_get_stem(name)] == stems]


def _order_features(names: dict[int, str], layout: RowLayout, location: str) -> list[int]:
    """Order by the simulator's names if the header mostly uses them, and otherwise by number."""
    columns = _map_feature_names_to_columns(names, layout)
    if len(columns.keys() & set(layout.feature_names)) <= layout.feature_count / 2:
        return _sort_by_number(names)
    for name in layout.feature_names:
        if name not in columns:
            unrecognized = [column for column in columns if column not in layout.feature_names]
            problem = f"the feature {name!r} has no column"
            if unrecognized:
                problem = format_unknown_name(
                    "feature", unrecognized[0], set(layout.feature_names) - {*columns}
                )
            raise OptionError(f"{location}: {problem}")
    return [columns[name] for name in layout.feature_names]


def _map_feature_names_to_columns(names: dict[int, str], layout: RowLayout) -> dict[str, int]:
    """Return each column's index by its name, in the simulator's spelling if it names a feature.

    Separators and a prefix of all `names` are ignored: `obs.foe-dx` matches `foe_dx`.
    """
    letters_by_position = map(set, zip(*names.values(), strict=False))
    prefix_length = len(list(takewhile(lambda letters: len(letters) == 1, letters_by_position)))
    spellings = {SEPARATOR.sub("", name): name for name in layout.feature_names}
    return {
        spellings.get(SEPARATOR.sub("", name[prefix_length:]), name): index
        for index, name in names.items()
    }


def _sort_by_number(names: dict[int, str]) -> list[int]:
    """Sort one numbered series, such as f0, f1, f2. Any other names keep the file's order."""
    if len(set(map(_get_stem, names.values()))) > 1:
        return list(names)
    return sorted(names, key=lambda index: _get_number(names[index]))


def _get_stem(name: str) -> str:
    match = NUMBERED_NAME.fullmatch(name)
    return match[1] if match else name


def _get_number(name: str) -> int:
    match = NUMBERED_NAME.fullmatch(name)
    return int(match[2]) if match else -1


def _check_decimal_mark(text: str, has_commas: bool | None, location: str) -> bool | None:
    """Return whether the file has decimal commas, or None while no row has had either mark."""
    marks = {mark == "," for mark in ",." if mark in text} | ({has_commas} - {None})
    if len(marks) > 1:
        raise OptionError(
            f"{location}: the file's numbers contain both ',' and '.'; write them with one decimal"
            " mark and no thousands separator"
        )
    return next(iter(marks), None)


def _parse_numbers(
    cells: Sequence[str], columns: Sequence[int], has_decimal_commas: bool, location: str
) -> Array:
    numbers = [cell.replace(",", ".") for cell in cells] if has_decimal_commas else cells
    try:
        return np.array(numbers, np.float64)
    except ValueError:
        index = next(index for index, cell in enumerate(cells) if not _is_number(cell))
        raise OptionError(
            f"{location}, column {columns[index] + 1}: {cells[index]!r:.40} is not a number"
        ) from None


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True
