"""Checks of a command's output paths, which it makes before any work.

Declare the arguments as `str`: a `Path` would turn `s3://bucket` into the local `s3:/bucket`.
"""

import os
import posixpath

from simyard.errors import OptionError, StoreError
from simyard.store import StorePath

HTML_SUFFIXES = (".html", ".htm")
# A directory with one of these suffixes was meant to be a file.
FILE_SUFFIXES = (
    *HTML_SUFFIXES,
    *(".csv", ".json", ".jsonl", ".toml", ".tsv", ".txt", ".xlsx", ".xml", ".yaml", ".yml"),
    *(".gif", ".jpeg", ".jpg", ".pdf", ".png", ".svg", ".npz", ".tar", ".gz", ".zip"),
)


def check_output_file(location: str, parameter: str, *suffixes: str) -> StorePath:
    """Return the file at `location`, which must be new and end in one of `suffixes`."""
    file = StorePath.from_location(location)
    if _get_suffix(file) not in suffixes or location.endswith("/"):
        raise OptionError(
            f"{parameter} must end in {' or '.join(suffixes)}, the format that is written;"
            f" got {location!r}"
        )
    if os.path.lexists(file.path) if file.local else file.is_file():
        raise StoreError(f"{location} exists already; choose a new name")
    _require_writable(file)
    return file


def check_output_directory(location: str, parameter: str) -> StorePath:
    """Return the directory at `location`, which must be new or empty, and not named as a file."""
    directory = StorePath.from_location(location)
    if _get_suffix(directory) in FILE_SUFFIXES:
        raise OptionError(
            f"{parameter} names a directory, so it must not end in {_get_suffix(directory)};"
            f" got {location!r}"
        )
    if directory.is_file() or directory.list_names():
        raise StoreError(f"{location} is a file or a non-empty directory; choose another name")
    _require_writable(directory)
    return directory


def _get_suffix(output: StorePath) -> str:
    return posixpath.splitext(output.path)[1].lower()


def _require_writable(output: StorePath) -> None:
    """Check that the nearest existing ancestor of a local `output` is a writable directory."""
    if output.local is None:
        return
    ancestor = next(filter(os.path.exists, (output.local, *output.local.parents)))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        raise StoreError(f"cannot write {output}: {ancestor} is not a writable directory")
