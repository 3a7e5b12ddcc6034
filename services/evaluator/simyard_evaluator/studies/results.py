"""Writes the result files of a study or a search without overwriting earlier results."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from simyard.store import StorePath

ARCHIVE_DIRECTORY, INCOMPLETE_DIRECTORY = "earlier", "incomplete"
INTERIM_DIRECTORY = "interim"  # The results so far of an unfinished study.
PAPER_DIRECTORY = "paper"  # The names of its files depend on the study.
_PAPER_FILE_PATTERN = re.compile(r"table-.+\.tex|(curves|iqm)-.+\.pdf|marl-eval\.json")


def save_results(directory: StorePath, files: Mapping[str, bytes], is_complete: bool) -> StorePath:
    """Write `files`, which maps names to contents, and return the directory that holds them.

    If `directory` holds other results, complete results replace them once they are copied to
    `earlier/N`, and incomplete results go to `incomplete` instead.
    """
    existing_files = {
        name: (directory / name).read()
        for name in {*files, *_list_paper_files(directory)}
        if (directory / name).is_file()
    }
    if any(content != files.get(name) for name, content in existing_files.items()):
        if not is_complete:
            return save_results(directory / INCOMPLETE_DIRECTORY, files, is_complete=True)
        archive_numbers = [
            int(name) for name in (directory / ARCHIVE_DIRECTORY).list_names() if name.isdecimal()
        ]
        _write_files(
            directory / ARCHIVE_DIRECTORY / str(max(archive_numbers, default=0) + 1), existing_files
        )
    _write_files(directory, files)
    return directory


def save_interim_results(directory: StorePath, files: Mapping[str, bytes]) -> StorePath:
    """Replace the interim results in `directory` with `files`, and return their directory."""
    _write_files(directory / INTERIM_DIRECTORY, files)
    return directory / INTERIM_DIRECTORY


def remove_interim_results(directory: StorePath, names: Iterable[str]) -> None:
    """Delete the interim files `names` and the interim paper files, which are now outdated."""
    interim_directory = directory / INTERIM_DIRECTORY
    for name in (*names, *_list_paper_files(interim_directory)):
        (interim_directory / name).remove()
    if interim_directory.local:
        with suppress(OSError):  # It is missing, or holds a user's files.
            os.removedirs(interim_directory.local / PAPER_DIRECTORY)


def _list_paper_files(directory: StorePath) -> list[str]:
    """Return the paths of the generated files in the paper directory, but not of users' files."""
    names = (directory / PAPER_DIRECTORY).list_names()
    return [f"{PAPER_DIRECTORY}/{name}" for name in names if _PAPER_FILE_PATTERN.fullmatch(name)]


def _write_files(directory: StorePath, files: Mapping[str, bytes]) -> None:
    for name in _list_paper_files(directory):
        if name not in files:
            (directory / name).remove()
    for name, content in files.items():
        (directory / name).write(content)
