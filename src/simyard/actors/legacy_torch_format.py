"""Reads a state dict in the format of torch before 1.6, which PyMARL and on-policy pin.

`torch.load` reads that format only if it may execute code. The file is five pickles (a magic
number, a version, the platform, the object and the storage keys), and then each storage's bytes.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

HEADER_PICKLE_COUNT = 3
LENGTH_BYTES = 8  # before each storage: its element count


class StoredTensor(NamedTuple):
    """A view of the storage `key`."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class StateDictUnpickler(pickle.Unpickler):
    """Resolves only the names that a state dict needs, none of which has a side effect."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}  # by storage key

    def find_class(self, module: str, name: str) -> Any:
        """Return the replacement of `module.name`, or raise KeyError."""
        replacements = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *values: StoredTensor(*values[:4]),
            ("torch", "HalfStorage"): torch.float16,
            ("torch", "FloatStorage"): torch.float32,
            ("torch", "DoubleStorage"): torch.float64,
        }
        return replacements[module, name]

    def persistent_load(self, pid: Any) -> str:
        """Record a storage's dtype, and return its key."""
        _, dtype, key, *_ = pid
        self.dtypes[key] = dtype
        return str(key)


def read_legacy_state_dict(data: bytes) -> dict[str, Tensor]:
    """Return the tensors in `data` by name. Invalid data may raise any exception."""
    file = io.BytesIO(data)
    for _ in range(HEADER_PICKLE_COUNT):
        StateDictUnpickler(file).load()
    unpickler = StateDictUnpickler(file)
    stored_tensors: dict[str, StoredTensor] = unpickler.load()
    storages = {}
    for key in StateDictUnpickler(file).load():
        dtype, length = unpickler.dtypes[key], int.from_bytes(file.read(LENGTH_BYTES), "little")
        storages[key] = torch.frombuffer(bytearray(file.read(length * dtype.itemsize)), dtype=dtype)
    return {
        name: storages[key].as_strided(shape, strides, offset)
        for name, (key, offset, shape, strides) in stored_tensors.items()
    }
