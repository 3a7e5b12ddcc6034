"""Reads a capcoal instance from CSV: one file with a `kind` column, or a file of each kind."""

import math
from pathlib import Path
from typing import Any

from simyard.config.csv_tables import Row, parse_numbers, read_table
from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.capcoal.instance import MAX_AGENTS, MAX_TASKS

POSITION_COLUMNS = ("x", "y")
KIND_COLUMN = "kind"
NAME_COLUMNS = ("name", "task", "agent", "id")  # The first that is not blank is used.
IGNORED_COLUMNS = ("note", "notes", "comment", "comments", "remarks", "description")
# The column that only this kind has. It is required, so that a misspelling cannot become a skill.
OWN_COLUMNS = {"agent": "speed", "task": "duration"}


def read_instance_csv(path: Path, agents_path: Path | None = None) -> dict[str, Any]:
    """Return the unvalidated instance in `path`, which has only tasks if `agents_path` is given."""
    if agents_path is None:
        return _read_entries(path, None)
    return {
        "agents": _read_entries(agents_path, "agent")["agents"],
        "tasks": _read_entries(path, "task")["tasks"],
    }


def _read_entries(path: Path, file_kind: str | None) -> dict[str, list[dict[str, Any]]]:
    """Return the file's `agents` and `tasks`. If `file_kind` is given, every row must be of it."""
    table = read_table(path, POSITION_COLUMNS)
    if file_kind is None and KIND_COLUMN not in table.columns:
        raise OptionError(
            f"{path} has no column {KIND_COLUMN!r} that says agent or task in each row;"
            " add it, or give a file of tasks with --agents FILE"
        )
    if len(table.rows) > MAX_AGENTS + MAX_TASKS:
        raise OptionError(
            f"{path} has {len(table.rows):,} rows, and the limits are {MAX_AGENTS} agents"
            f" and {MAX_TASKS} tasks"
        )
    text_columns = (KIND_COLUMN, *NAME_COLUMNS, *IGNORED_COLUMNS)
    number_columns = [column for column in table.columns if column not in text_columns]
    entries: dict[str, list[dict[str, Any]]] = {"agents": [], "tasks": []}
    row_values = parse_numbers(table, number_columns)
    if _ends_with_totals(row_values):
        raise OptionError(
            f"{table.rows[-1].location}: this row has the sums of the rows above;"
            " delete it if it is a totals row, or else move it up"
        )
    for row, numbers in zip(table.rows, row_values, strict=True):
        kind = _parse_kind(row, file_kind)
        if OWN_COLUMNS[kind] not in table.columns:
            raise OptionError(
                f"{path} has no column {OWN_COLUMNS[kind]!r}, which {kind}s need;"
                f" its columns are {table.columns!r:.200}"
            )
        entries[f"{kind}s"].append(_build_entry(kind, row, numbers))
    for kind in [file_kind] if file_kind else OWN_COLUMNS:
        if not entries[f"{kind}s"]:
            raise OptionError(f"{path} has no {kind}s")
    return entries


def _ends_with_totals(row_values: list[dict[str, float]]) -> bool:
    """Return whether each value of the last row is the sum of two or more rows above it."""
    if len(row_values) < 3 or not row_values[-1]:
        return False
    *other_rows, last_row = row_values
    return all(
        math.isclose(value, sum(row.get(column, 0) for row in other_rows), rel_tol=1e-6)
        for column, value in last_row.items()
    )


def _parse_kind(row: Row, file_kind: str | None) -> str:
    kind = row.cells.get(KIND_COLUMN, file_kind or "").lower()
    if kind not in OWN_COLUMNS:
        raise OptionError(f"{row.location}: {format_unknown_name('kind', kind, OWN_COLUMNS)}")
    if file_kind and kind != file_kind:
        raise OptionError(f"{row.location}: with --agents, this file must have only {file_kind}s")
    return kind


def _build_entry(kind: str, row: Row, numbers: dict[str, float]) -> dict[str, Any]:
    """Return one agent or task as in JSON. Each column without another meaning is a skill."""
    own_column = OWN_COLUMNS[kind]
    for column in (*POSITION_COLUMNS, own_column):
        if column not in numbers:
            raise OptionError(f"{row.location}: this {kind}'s {column} is blank")
    amounts = dict(numbers)
    position = [amounts.pop(column) for column in POSITION_COLUMNS]
    entry: dict[str, Any] = {own_column: amounts.pop(own_column)}
    for column in OWN_COLUMNS.values():
        if amounts.pop(column, 0):
            raise OptionError(f"{row.location}: {kind}s have no {column}; leave it blank")
    names = [row.cells[column] for column in NAME_COLUMNS if column in row.cells]
    if names:
        entry["name"] = " ".join(names[0].splitlines())  # A cell may wrap onto several lines.
    amounts = {skill: amount for skill, amount in amounts.items() if amount}
    if kind == "agent":
        return entry | {"home": position, "skills": amounts}
    return entry | {"place": position, "needs": amounts}
