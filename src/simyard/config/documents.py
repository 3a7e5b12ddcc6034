"""Reads and merges unvalidated settings from TOML files, JSON files and `--set`."""

import copy
import datetime
import functools
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simyard.config.plain_data import MAX_DEPTH, check_plain_data
from simyard.config.text_files import read_text
from simyard.errors import OptionError, format_unknown_name

BUDGET_KEYS = {"minutes", "steps"}  # of a recipe
_NON_TOML_CONSTANTS = {"True": True, "False": False, "None": None, "null": None}
_NON_TOML_FLOAT = r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?"  # such as .001, or 1.e-3


@dataclass(frozen=True)
class BuiltinConfigs:
    """A directory of built-in TOML files of one `kind`, which users can select by name."""

    kind: str
    directory: Path

    def list_names(self) -> list[str]:
        """Return the sorted names of the built-in files, without their suffix."""
        return sorted(path.stem for path in self.directory.glob("*.toml"))

    def get_path(self, name: object) -> Path:
        """Return the path of the built-in file `name`. Raises OptionError if there is none."""
        if name not in self.list_names():
            raise OptionError(format_unknown_name(self.kind, name, self.list_names()))
        return self.directory / f"{name}.toml"

    def resolve_name_or_path(self, name: str) -> Path:
        """Return the built-in file `name`, or else `name` as a path if it denotes a file."""
        path = Path(name)
        is_file = name not in self.list_names() and (path.suffix or path.is_file())
        return path if is_file else self.get_path(name)


def read_toml(path: Path) -> dict[str, Any]:
    """Read the TOML file at `path`. Raises OptionError if it is unreadable or invalid."""
    return _read_document(path, "TOML", tomllib.loads)


def read_json(path: Path) -> dict[str, Any]:
    """Read the JSON object at `path`. Raises OptionError if it is unreadable or invalid."""
    return _read_document(
        path, "JSON", functools.partial(json.loads, object_pairs_hook=_reject_duplicate_keys)
    )


def _read_document(path: Path, format_name: str, loads: Callable[[str], object]) -> dict[str, Any]:
    text = read_text(path)
    try:
        content = loads(text)
    except RecursionError:
        raise OptionError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        # The line itself shows what an editor may hide, such as a no-break space.
        line_match = re.search(r"line (\d+),? column", str(error))
        line = ": " + repr(text.split("\n")[int(line_match[1]) - 1])[:100] if line_match else ""
        raise OptionError(f"{path} is not valid {format_name}: {error}{line}") from None
    if not isinstance(content, dict):
        raise OptionError(f"{path} must hold one object, in braces")
    check_plain_data(content, str(path))
    return content


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"the key {key!r} is given {count} times in one object")
    return dict(pairs)


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of `base` with `overrides` applied, merging nested tables recursively."""
    result = copy.deepcopy(dict(base))
    for key, value in overrides.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge_tables(result[key], value) if both_tables else value
    return result


def merge_training_settings(
    settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `settings` with `overrides`. A budget in either unit replaces the earlier one."""
    replaced_keys = BUDGET_KEYS if overrides.keys() & BUDGET_KEYS else set()
    kept_settings = {key: value for key, value in settings.items() if key not in replaced_keys}
    return merge_tables(kept_settings, overrides)


def parse_assignments(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Parse ["a.b=1", "c=text"] into {"a": {"b": 1}, "c": "text"}.

    Each value is parsed as TOML, and is kept as a string if that fails. Python's True, False, None
    and floats such as .5 are accepted too.
    """
    tables: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise OptionError(f"--set takes KEY=VALUE, not {assignment!r}")
        table = nest_key(key.strip(), _parse_value(key.strip(), text))
        check_plain_data(table, "--set")
        tables = merge_tables(tables, table)
    return tables


def _parse_value(key: str, text: str) -> object:
    """Parse `text` as a TOML value or a Python scalar. Anything else, and a date, stays text."""
    if text.strip() in _NON_TOML_CONSTANTS:
        return _NON_TOML_CONSTANTS[text.strip()]
    if re.fullmatch(_NON_TOML_FLOAT, text.strip(), re.ASCII):
        return float(text)
    try:
        value: object = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
    except (ValueError, RecursionError):
        raise OptionError(f"--set: {key:.80}: the value is too long or too deeply nested") from None
    return text.strip() if isinstance(value, datetime.date | datetime.time) else value


def nest_key(name: str, value: object) -> dict[str, Any]:
    """Expand the dotted `name` into nested tables: ("a.b", 1) gives {"a": {"b": 1}}."""
    outer, *inner = name.split(".")
    return {outer: functools.reduce(lambda table, key: {key: table}, reversed(inner), value)}


def flatten_tables(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return each value that is not a table by its dotted name: {"a": {"b": 1}} as {"a.b": 1}."""
    values: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, Mapping):
            values |= flatten_tables(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values
