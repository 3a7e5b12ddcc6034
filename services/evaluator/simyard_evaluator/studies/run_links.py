"""Links a study's run directories, which are named by digests, under their conditions' names."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simyard.store import StorePath
from simyard_evaluator.studies.config import RUNS_DIRECTORY, Cell

LINKS_DIRECTORY = "studies/named-runs"  # In the run store.
MAX_NAME_LENGTH = 60  # In characters, each of which may take 4 of a file name's 255 bytes.


def link_runs(store: StorePath, title: str, cells: Sequence[Cell]) -> None:
    """Replace the symbolic links of the study `title`: one for each group of runs in `cells`.

    The links are a convenience, so a store that does not support them gets none.
    """
    if store.local is None:
        return
    directory = store.local / LINKS_DIRECTORY / title
    names: dict[str, str] = {}  # By group path. Conditions that share runs use the first's name.
    for cell in cells:
        if cell.training and cell.training.group_path not in names:
            name = re.sub(r"[^\w,+=-]", "_", ",".join(cell.condition.values()))[:MAX_NAME_LENGTH]
            is_taken = name in names.values()
            names[cell.training.group_path] = f"{name}.{len(names)}" if is_taken else name
    with suppress(OSError):
        for link in filter(Path.is_symlink, list(directory.glob("*"))):
            link.unlink()
        for group_path, name in names.items():
            directory.mkdir(parents=True, exist_ok=True)
            (directory / name).symlink_to(os.path.relpath(store.local / group_path, directory))


def find_condition_name(run_directory: StorePath) -> str | None:
    """Return the name under which a study links the run's group, if one does."""
    if run_directory.local is None:
        return None
    group_directory = run_directory.local.parent
    if not group_directory.parent.match(RUNS_DIRECTORY):
        return None
    store = group_directory.parents[len(Path(RUNS_DIRECTORY).parts)]
    for link in sorted((store / LINKS_DIRECTORY).glob("*/*")):
        if link.resolve() == group_directory.resolve():
            return link.name
    return None
