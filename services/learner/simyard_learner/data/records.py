"""Packs all tensors of a step into one row of bytes, so that one copy moves a whole episode."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

ALIGNMENT_BYTES = 8
INTEGER_DTYPES = {8: torch.int8, 16: torch.int16}
SCALE_SUFFIX = "/scale"


class Column(NamedTuple):
    """Where a tensor is stored in a record."""

    offset: int  # in bytes
    dtype: torch.dtype
    shape: torch.Size

    @property
    def end(self) -> int:
        """The offset of the first byte after the column."""
        return self.offset + self.shape.numel() * self.dtype.itemsize


class RecordLayout:
    """Converts between named tensors, shaped [time, envs, ...], and uint8 [time, envs, size].

    A quantized tensor is stored as integers, scaled so that the largest of them stands for the
    step's largest magnitude. Zeros stay exact, and a record of zeros decodes to zeros.
    """

    def __init__(
        self, example: Mapping[str, Tensor], quantized_names: Collection[str], bit_count: int
    ) -> None:
        """Store the floating-point tensors among `quantized_names` with `bit_count` bits."""
        self._dtype = INTEGER_DTYPES.get(bit_count, torch.float32)
        self._quantized_names = [
            name
            for name in quantized_names
            if bit_count in INTEGER_DTYPES and example[name].is_floating_point()
        ]
        self._columns: dict[str, Column] = {}
        self.size = 0  # of a record, in bytes
        for name, tensor in self._quantize_tensors(example).items():
            self._columns[name] = Column(self.size, tensor.dtype, tensor.shape[2:])
            self.size = math.ceil(self._columns[name].end / ALIGNMENT_BYTES) * ALIGNMENT_BYTES

    def encode_records(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return the records of `tensors`, in which a missing tensor is stored as zeros."""
        first_tensor = next(iter(tensors.values()))
        records = first_tensor.new_zeros(*first_tensor.shape[:2], self.size, dtype=torch.uint8)
        for name, tensor in self._quantize_tensors(tensors).items():
            self.get_column(records, name).copy_(tensor)
        return records

    def decode_records(self, records: Tensor) -> dict[str, Tensor]:
        """Return the tensors of `records`. Those that are not quantized are views."""
        tensors = {name: self.get_column(records, name) for name in self._columns}
        for name in self._quantized_names:
            tensors[name] = tensors[name].float().mul_(tensors.pop(name + SCALE_SUFFIX))
        return tensors

    def get_column(self, records: Tensor, name: str) -> Tensor:
        """Return a view of the tensor `name`, as it is stored in `records`."""
        column = self._columns[name]
        values = records[..., column.offset : column.end].view(column.dtype)
        return values.view(*records.shape[:-1], *column.shape)

    def _quantize_tensors(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        stored_tensors = dict(tensors)
        for name in self._quantized_names:
            values = tensors[name].float()
            magnitudes = values.abs().reshape(*values.shape[:2], -1).amax(2)
            scales = magnitudes.view(*magnitudes.shape, *[1] * (values.ndim - 2))
            scales = (scales / torch.iinfo(self._dtype).max).clamp(torch.finfo().tiny)
            stored_tensors[name] = (values / scales).round_().to(self._dtype)
            stored_tensors[name + SCALE_SUFFIX] = scales
        return stored_tensors
