"""Reads a capcoal instance in the format that its file's suffix selects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from simyard.config.documents import read_json, read_toml
from simyard.errors import OptionError
from simyard.simulators.capcoal.instance import Instance
from simyard.simulators.capcoal.instance_csv import read_instance_csv

CSV_SUFFIXES = (".csv", ".tsv")
READERS: Mapping[str, Callable[[Path], dict[str, Any]]] = {
    ".json": read_json,
    ".toml": read_toml,
    **dict.fromkeys(CSV_SUFFIXES, read_instance_csv),
}


def read_instance(path: Path, agents_path: Path | None = None) -> Instance:
    """Read and validate the instance in `path`. Raises OptionError that names the file.

    If `agents_path` is given, both files are CSV, and `path` has only the tasks.
    """
    if agents_path is None:
        read_file = READERS.get(path.suffix.lower())
        if not read_file:
            raise OptionError(f"{path} must end in one of {', '.join(READERS)}")
        return Instance.parse(read_file(path), str(path))
    for file in (path, agents_path):
        if file.suffix.lower() not in CSV_SUFFIXES:
            raise OptionError(f"with --agents, {file} must end in {' or '.join(CSV_SUFFIXES)}")
    return Instance.parse(read_instance_csv(path, agents_path), f"{path} with {agents_path}")
