"""Packs the present members of padded sets into matrix rows: living agents, or visible units.

On a CPU, absent members get no row, so they cost no arithmetic. On a GPU, every member keeps its
row, because a data-dependent row count would need a host synchronization and prevent CUDA graphs.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

PADDED_DEVICE_TYPES = {"cuda"}


class PackedBatch(ABC):
    """A mapping between tensors shaped [*sets, max_size, ...] and rows, in row-major order.

    Absent members may have rows too. Those can hold any finite values, and affect no result.
    """

    def __init__(self, present: Tensor) -> None:
        self.present, self.shape = present, present.shape
        self.set_count, self.max_size = math.prod(present.shape[:-1]), present.shape[-1]

    @property
    @abstractmethod
    def flat_indices(self) -> Tensor:
        """Each row's index into the flattened [sets x max_size]."""

    @property
    def set_indices(self) -> Tensor:
        """Each row's index into the flattened set axes."""
        return self.flat_indices // self.max_size

    @property
    def member_indices(self) -> Tensor:
        """Each row's index within its set."""
        return self.flat_indices % self.max_size

    @property
    def row_indices(self) -> Tensor:
        """Each member's row, or -1 if it is absent, shaped [*sets, max_size]."""
        flat_indices = self.flat_indices
        return self.unpack_rows(torch.arange(flat_indices.size(0), device=flat_indices.device), -1)

    @abstractmethod
    def pack_rows(self, padded: Tensor) -> Tensor:
        """Convert [*sets, max_size, ...] to [rows, ...]."""

    @abstractmethod
    def unpack_rows(self, rows: Tensor, fill: Tensor | float = 0) -> Tensor:
        """Convert [rows, ...] to [*sets, max_size, ...]. Absent members take their `fill`."""

    @abstractmethod
    def broadcast_to_rows(self, values: Tensor) -> Tensor:
        """Convert [set_count, ...] to [rows, ...] by copying each set's values to its members."""

    @abstractmethod
    def sum_segments(self, rows: Tensor) -> Tensor:
        """Convert [rows, n] to [set_count, n] by summing each set's present members."""

    def zero_absent_rows(self, rows: Tensor) -> Tensor:
        """Return `rows` with zeros in any rows of absent members."""
        return rows

    def _flatten_members(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, len(self.shape) - 1)


class CompactBatch(PackedBatch):
    """Has rows for the present members only."""

    def __init__(self, present: Tensor) -> None:
        super().__init__(present)
        self._flat_indices = present.flatten().nonzero()[:, 0]
        self._set_indices: Tensor | None = None

    @property
    def flat_indices(self) -> Tensor:
        """Each row's index into the flattened [sets x max_size]."""
        return self._flat_indices

    @property
    def set_indices(self) -> Tensor:
        """Each row's index into the flattened set axes."""
        if self._set_indices is None:
            self._set_indices = super().set_indices
        return self._set_indices

    def pack_rows(self, padded: Tensor) -> Tensor:
        """Select the present members."""
        return self._flatten_members(padded).index_select(0, self._flat_indices)

    def unpack_rows(self, rows: Tensor, fill: Tensor | float = 0) -> Tensor:
        """Scatter `rows` over `fill`."""
        if isinstance(fill, Tensor):
            padded = self._flatten_members(fill).to(rows.dtype, copy=True)
        else:
            padded = rows.new_full((self.set_count * self.max_size, *rows.shape[1:]), fill)
        return padded.index_copy_(0, self._flat_indices, rows).view(*self.shape, *rows.shape[1:])

    def broadcast_to_rows(self, values: Tensor) -> Tensor:
        """Gather each row's set."""
        return values.index_select(0, self.set_indices)

    def sum_segments(self, rows: Tensor) -> Tensor:
        """Add each row to its set's total."""
        totals = rows.new_zeros(self.set_count, rows.shape[1])
        return scatter_add_rows_(totals, self.set_indices, rows)


class PaddedBatch(PackedBatch):
    """Has a row for every member, so that all shapes are static."""

    @property
    def flat_indices(self) -> Tensor:
        """Each row's index into the flattened [sets x max_size]."""
        return torch.arange(self.set_count * self.max_size, device=self.present.device)

    def pack_rows(self, padded: Tensor) -> Tensor:
        """Flatten the set and member axes."""
        return self._flatten_members(padded)

    def unpack_rows(self, rows: Tensor, fill: Tensor | float = 0) -> Tensor:
        """Replace the absent members' rows with `fill`."""
        padded = rows.reshape(*self.shape, *rows.shape[1:])
        return padded.where(self.present.view(*self.shape, *[1] * (rows.ndim - 1)), fill)

    def broadcast_to_rows(self, values: Tensor) -> Tensor:
        """Repeat each set's values."""
        return values[:, None].expand(-1, self.max_size, *values.shape[1:]).flatten(0, 1)

    def sum_segments(self, rows: Tensor) -> Tensor:
        """Sum over the member axis, with zeros for the absent members."""
        return self.unpack_rows(rows).sum(-2).view(self.set_count, rows.shape[1])

    def zero_absent_rows(self, rows: Tensor) -> Tensor:
        """Return `rows` with zeros in the rows of absent members."""
        return self.pack_rows(self.unpack_rows(rows))


def uses_padding(tensor: Tensor) -> bool:
    """Return whether shapes must be static: on the device of `tensor`, or in an ONNX export."""
    return tensor.device.type in PADDED_DEVICE_TYPES or torch.compiler.is_exporting()


def pack_members(present: Tensor) -> PackedBatch:
    """Return the packing that suits the device of `present`, a bool [*sets, max_size] tensor."""
    has_single_member = present.ndim > 1 and present.shape[-1] == 1
    if uses_padding(present) or has_single_member:
        return PaddedBatch(present)
    return CompactBatch(present)


def scatter_add_rows_(totals: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """Compute `totals[indices] += rows`, several times faster on a CPU than `index_add_`."""
    return totals.scatter_add_(0, indices[:, None].expand_as(rows), rows)
