"""Reorders a batch's steps into whole episodes in an HDF5 file, in bounded memory."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from simyard.datasets import EPISODE_OFFSETS, is_per_episode
from simyard.errors import StoreError
from simyard.specs import Array, Field, sum_row_bytes
from simyard.store import StorePath

BUFFER_BYTES = 128 << 20  # Steps beyond this wait in a temporary file until their episodes end.
CHUNK_BYTES = 1 << 20  # of an HDF5 chunk, and of one write, whose rows then stay in the CPU's cache
MAX_CHUNK_ROWS = 1024  # keeps a small file small
GZIP_LEVEL = 1


class EpisodeWriter:
    """Appends blocks of episodes to a file. In a block, each slot plays one episode."""

    def __init__(self, file: h5py.File, fields: Sequence[Field], compress: bool) -> None:
        self._directory = Path(file.filename).parent
        self._datasets = {field.name: _create_dataset(file, field, compress) for field in fields}
        self._offsets = _create_dataset(file, Field(EPISODE_OFFSETS, np.dtype(np.int64), ()), False)
        _append_rows(self._offsets, np.zeros(1, np.int64))
        self.step_count = 0
        step_fields = [field for field in fields if not is_per_episode(field.name)]
        self.capacity = max(1, BUFFER_BYTES // sum_row_bytes(step_fields))  # in rows
        # The block's latest rows, in the order of arrival, and the slot of each.
        self._buffers = {
            field.name: np.empty((self.capacity, *field.shape), field.dtype)
            for field in step_fields
        }
        self._row_slots = np.empty(self.capacity, np.int16)  # which NumPy sorts by radix
        self._row_count = 0
        self._scratch = {  # holds the rows of one write
            name: np.empty_like(buffer[: max(1, CHUNK_BYTES // max(1, buffer[0].nbytes))])
            for name, buffer in self._buffers.items()
        }
        self._spill_file: IO[bytes] | None = None
        self._spilled_counts: list[Array] = []  # for each spill, the number of rows by slot
        self._episode_rows: dict[str, Array] = {}

    @contextmanager
    def record_block(self, slot_count: int) -> Iterator[None]:
        """Collect the rows of `slot_count` episodes, at most `capacity`, and then write them."""
        self._slot_count, self._spilled_counts = slot_count, []
        self._episode_rows = {
            name: np.empty((slot_count, *dataset.shape[1:]), dataset.dtype)
            for name, dataset in self._datasets.items()
            if is_per_episode(name)
        }
        with tempfile.TemporaryFile(dir=self._directory) as self._spill_file:
            yield
            self._write_block()

    def add_steps(self, arrays: Mapping[str, Array], slots: Array) -> None:
        """Add one step to the episodes of `slots`. Each array has a row for every slot."""
        if self._row_count + len(slots) > self.capacity:
            self._spill_rows()
        rows = slice(self._row_count, self._row_count + len(slots))
        for name, buffer in self._buffers.items():
            # The default mode would copy the rows twice.
            arrays[name].take(slots, axis=0, out=buffer[rows], mode="clip")
        self._row_slots[rows], self._row_count = slots, rows.stop

    def add_final_rows(self, arrays: Mapping[str, Array], slots: Array, row_indices: Array) -> None:
        """End the episodes of `slots`, whose per-episode values are at `row_indices`."""
        for name, episode_rows in self._episode_rows.items():
            episode_rows[slots] = arrays[name][row_indices]

    def _count_rows(self) -> Array:
        return np.bincount(self._row_slots[: self._row_count], minlength=self._slot_count)

    def _pop_sorted_rows(self) -> Iterator[tuple[str, int, Array]]:
        """Empty the buffers, and yield pieces of them sorted by slot, each with its first index."""
        order = self._row_slots[: self._row_count].argsort(kind="stable")
        for name, scratch in self._scratch.items():
            for start in range(0, len(order), len(scratch)):
                indices = order[start : start + len(scratch)]
                rows = scratch[: len(indices)]
                self._buffers[name].take(indices, axis=0, out=rows, mode="clip")
                yield name, start, rows
        self._row_count = 0

    def _spill_rows(self) -> None:
        assert self._spill_file is not None
        self._spilled_counts.append(self._count_rows())
        for _, _, rows in self._pop_sorted_rows():
            self._spill_file.write(rows.data)

    def _write_block(self) -> None:
        lengths = sum(self._spilled_counts, self._count_rows())
        ends = self.step_count + lengths.cumsum()
        for name in self._buffers:
            self._datasets[name].resize(ends[-1], axis=0)
        if self._spilled_counts:
            self._spill_rows()
            self._write_spilled_rows(ends - lengths)
        for name, start, rows in self._pop_sorted_rows():
            _write_rows(self._datasets[name], self.step_count + start, rows)
        for name, rows in self._episode_rows.items():
            _append_rows(self._datasets[name], rows)
        _append_rows(self._offsets, ends)
        self.step_count = int(ends[-1])

    def _write_spilled_rows(self, positions: Array) -> None:
        """Copy each spill's rows to the file, from each slot's position in `positions` on."""
        assert self._spill_file is not None
        self._spill_file.seek(0)
        for counts in self._spilled_counts:
            for name, buffer in self._buffers.items():
                for slot in counts.nonzero()[0]:
                    rows = buffer[: counts[slot]]
                    self._spill_file.readinto(rows.data)  # type: ignore[attr-defined]
                    _write_rows(self._datasets[name], positions[slot], rows)
            positions = positions + counts


@contextmanager
def create_file(path: StorePath, attributes: Mapping[str, Any]) -> Iterator[h5py.File]:
    """Yield a new HDF5 file, which appears at `path` only if the block completes."""
    directory = path.local and path.local.parent
    try:
        with ExitStack() as stack:
            if directory:
                directory.mkdir(parents=True, exist_ok=True)
            staging = stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", directory))
            staged_path = Path(staging, "dataset.h5")
            # Without a chunk cache, HDF5 writes rows straight from the caller's arrays.
            with h5py.File(staged_path, "w", rdcc_nbytes=0) as file:
                file.attrs.update(attributes)
                yield file
            if path.local:
                staged_path.rename(path.local)
            else:
                path.fs.put_file(str(staged_path), path.path)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {' '.join(str(error).split()):.300}") from None


def _create_dataset(file: h5py.File, field: Field, compress: bool) -> h5py.Dataset:
    chunk_rows = min(MAX_CHUNK_ROWS, max(1, CHUNK_BYTES // max(1, field.row_bytes)))
    compression = {"compression": "gzip", "compression_opts": GZIP_LEVEL} if compress else {}
    return file.create_dataset(
        field.name,
        (0, *field.shape),
        field.dtype,
        maxshape=(None, *(length or None for length in field.shape)),
        chunks=(chunk_rows, *(max(1, length) for length in field.shape)),
        fill_time="ifset" if compress else "never",
        rdcc_nbytes=2 * chunk_rows * field.row_bytes if compress else None,
        **compression,
    )


def _write_rows(dataset: h5py.Dataset, start: int, rows: Array) -> None:
    if math.prod(rows.shape):
        dataset.write_direct(rows, dest_sel=np.s_[start : start + len(rows)])


def _append_rows(dataset: h5py.Dataset, rows: Array) -> None:
    start = len(dataset)
    dataset.resize(start + len(rows), axis=0)
    _write_rows(dataset, start, rows)
