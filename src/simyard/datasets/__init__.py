"""Reads the offline datasets that `simyard dataset` records. See docs/reference/file-formats.md."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from simyard.errors import NotFoundError, OptionError, StoreError, format_unknown_name
from simyard.specs import Array
from simyard.store import StorePath, check_format

FORMAT = 1
DATASET_SUFFIXES = (".h5", ".hdf5")
ACTION_PREFIX = "action/"
EPISODE_OFFSETS = "episode_offsets"  # [episodes + 1]: the first row of each, and the row count
PER_EPISODE_PREFIXES = ("final_", "episodes/")  # of the arrays that have a row for each episode


class Dataset:
    """An open dataset: a sequence of episodes, each of which is a dict of arrays by name.

    An episode's per-step arrays are shaped [length, ...]. The others have no leading axis.
    """

    def __init__(self, path: str | Path | StorePath) -> None:
        """Open the file at `path`, local or on S3. Raises StoreError if it is not a dataset."""
        self.path = path if isinstance(path, StorePath) else StorePath.from_location(path)
        if not self.path.is_file():
            raise NotFoundError(f"there is no dataset at {self.path}")
        with ExitStack() as resources, self._translate_errors():
            source = self.path.local or resources.enter_context(self.path.fs.open(self.path.path))
            file = resources.enter_context(h5py.File(source, "r"))
            check_format(self.path, np.asarray(file.attrs["format"]).item(), FORMAT)
            self.env: str = str(file.attrs["env"])
            """The id of the recorded env."""
            self.env_version = int(file.attrs["env_version"])
            """The version of its rules."""
            self.env_options: dict[str, Any] = json.loads(file.attrs["env_options"])
            """The options with which it was recorded."""
            self._arrays: dict[str, h5py.Dataset] = {}
            file.visititems(self._add_array)  # which follows no link to another file
            self.episode_offsets: Array = self._arrays.pop(EPISODE_OFFSETS)[:]
            """The first row of each episode, followed by the total number of rows."""
            self._validate_row_counts()
            self._resources = resources.pop_all()

    @property
    def step_count(self) -> int:
        """The number of steps in all episodes."""
        return int(self.episode_offsets[-1])

    @property
    def layouts(self) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        """The dtype of each array, and the shape of one of its rows, by name."""
        return {name: (array.dtype, array.shape[1:]) for name, array in self._arrays.items()}

    def read_array(self, name: str, rows: slice | int = slice(None)) -> Array:
        """Return `rows` of the array `name`, or all of them."""
        if name not in self._arrays:
            raise OptionError(f"{self.path}: {format_unknown_name('array', name, self._arrays)}")
        with self._translate_errors():
            array: Array = self._arrays[name][rows]
        return array

    def close(self) -> None:
        """Close the file."""
        self._resources.close()

    def __len__(self) -> int:
        return len(self.episode_offsets) - 1

    def __getitem__(self, index: int) -> dict[str, Array]:
        episode = range(len(self))[index]
        steps = slice(*self.episode_offsets[episode : episode + 2])
        return {
            name: self.read_array(name, episode if is_per_episode(name) else steps)
            for name in self._arrays
        }

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.__getitem__, range(len(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add_array(self, name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise StoreError(f"{self.path} keeps the array {name!r:.80} in another file")
            self._arrays[name] = item

    def _validate_row_counts(self) -> None:
        offsets = self.episode_offsets
        is_index_list = offsets.ndim == 1 and offsets.dtype.kind in "iu" and len(offsets) > 1
        if not is_index_list or offsets[0] != 0 or (offsets[1:] <= offsets[:-1]).any():
            raise StoreError(f"{self.path}: {EPISODE_OFFSETS} must be increasing integers from 0")
        for name, array in self._arrays.items():
            expected_count = len(self) if is_per_episode(name) else self.step_count
            if array.shape[:1] != (expected_count,):
                raise StoreError(
                    f"{self.path}: the array {name!r:.80} must have {expected_count:,} rows, but"
                    f" its shape is {list(array.shape)}"
                )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, OptionError):
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise StoreError(
                f"{self.path} is damaged, or is not a simyard dataset: {error!s:.200}"
            ) from None


def is_per_episode(name: str) -> bool:
    """Return whether the array `name` has a row for each episode, and not for each step."""
    return name.startswith(PER_EPISODE_PREFIXES)
