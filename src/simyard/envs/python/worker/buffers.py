"""The arrays that a batch of envs reads and writes, laid out in one block of memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .spaces import Array

ALIGNMENT_BYTES = 64  # a cache line
ACTION_PREFIX, PAUSED, KEEPS_FINAL_FRAME = "actions/", "paused", "keeps_final_frame"


def build_row_dtype(fields: Iterable[Mapping[str, Any]]) -> np.dtype[np.void]:
    """Build the packed structured dtype that holds one env's values of all `fields`."""
    return np.dtype([(field["name"], field["dtype"], tuple(field["shape"])) for field in fields])


def count_buffer_bytes(description: Mapping[str, Any], env_count: int) -> int:
    """Return the size of the memory that `map_columns` needs for `env_count` envs."""
    row_dtype = build_row_dtype(_list_buffer_fields(description))
    return env_count * row_dtype.itemsize + len(row_dtype.names or ()) * ALIGNMENT_BYTES


def map_columns(
    description: Mapping[str, Any], env_count: int, memory: Any = None
) -> dict[str, Array]:
    """Return a contiguous array, shaped [env_count, ...], for each field of `description`.

    The arrays are views of the zero-filled buffer `memory`, or of a new one. A final field has a
    row for every env, which is valid only if that env's episode ended at the last step.
    """
    if memory is None:
        memory = np.zeros(count_buffer_bytes(description, env_count), np.uint8)
    columns, offset = {}, 0
    for field in _list_buffer_fields(description):
        column: Array = np.ndarray((env_count, *field["shape"]), field["dtype"], memory, offset)
        columns[field["name"]] = column
        offset += -(-column.nbytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES
    return columns


def slice_columns(columns: Mapping[str, Array], start: int, stop: int) -> dict[str, Array]:
    """Return views of the rows from `start` to `stop` of each column."""
    return {name: column[start:stop] for name, column in columns.items()}


def _list_buffer_fields(description: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [
        *description["fields"],
        *({**field, "name": ACTION_PREFIX + field["name"]} for field in description["actions"]),
        *({"name": name, "dtype": "bool", "shape": ()} for name in (PAUSED, KEEPS_FINAL_FRAME)),
    ]
