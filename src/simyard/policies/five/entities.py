"""Encoders for entity tables.

Each row is bytes: categorical symbols, then numeric columns. A first symbol of 0 marks padding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simyard.nn import packing
from simyard.nn.cpu_matmul import apply_linear
from simyard.nn.linear import make_linear
from simyard.policies.five.entity_kernels import MAX_Z_SCORE, encode_table
from simyard.policies.normalization import RunningNormalizer
from simyard.policies.protocols import AllReduceMean

INPUT_ALIGNMENT = 8  # Tensor cores need rows of a multiple of this many bfloat16 values.


def create_byte_normalizer(*shape: int) -> RunningNormalizer:
    """Create a normalizer for uint8 features whose last axes have the size `shape`."""
    return RunningNormalizer(
        *shape, max_z_score=MAX_Z_SCORE, initial_variance=64.0**2, variance_epsilon=0.01
    )


class EntityGroup(NamedTuple):
    """An entity table, and the part of its encoding that other tables do not share."""

    table: Tensor  # uint8 [sets, max_size, columns]
    layer: nn.Linear | None = None  # a third layer
    # [n x max_size, width], added to the output of `layer`. Each run of sets / n sets shares rows.
    addends: Tensor | None = None
    member_width: int = 0  # the number of each row's leading outputs to return


class EncodedSets(NamedTuple):
    """The encoding of an entity table, after the last ReLU."""

    pooled: Tensor  # [sets, width]: each set's maximum, or zeros for an empty set
    members: Tensor  # [sets, max_size, member_width], with zeros for absent rows


class EntityEncoder(nn.Module):
    """A two-layer ReLU MLP over a row's normalized numeric columns and one-hot symbols."""

    def __init__(self, vocabulary_sizes: Sequence[int], column_count: int, width: int) -> None:
        """Encode rows that begin with one symbol per entry of `vocabulary_sizes`."""
        super().__init__()
        self._vocabulary_sizes = list(vocabulary_sizes)
        numeric_count = column_count - len(vocabulary_sizes)
        self.normalizer = create_byte_normalizer(numeric_count)
        self.input_layer = make_linear(numeric_count + sum(vocabulary_sizes), width)
        self.output_layer = make_linear(width, width)

    def forward(self, groups: Sequence[EntityGroup]) -> list[EncodedSets]:
        """Encode and max-pool each group. Every tied maximum gets the full gradient."""
        weight = self.input_layer.weight
        is_compact = weight.is_cpu and not packing.uses_padding(weight)
        if not is_compact or weight.dtype != torch.float32:
            return self._encode_padded(groups)
        statistics = torch.stack([self.normalizer.mean, self.normalizer.compute_scale()])
        encodings = []
        for table, layer, addends, member_width in groups:
            layers = [self.input_layer, self.output_layer, *([layer] if layer else [])]
            outputs = encode_table(
                table, self._vocabulary_sizes, statistics, layers, addends, member_width
            )
            encodings.append(EncodedSets(*outputs))
        return encodings

    def encode_and_pool(self, table: Tensor) -> Tensor:
        """Encode `table` and max-pool each set, giving [sets, width]."""
        return self.forward([EntityGroup(table)])[0].pooled

    def update_normalization(self, table: Tensor, mean: AllReduceMean) -> None:
        """Update the normalizer from the present rows of `table`."""
        numbers = table[..., len(self._vocabulary_sizes) :]
        self.normalizer.update_normalization(numbers, mean, table[..., 0] != 0)

    def _encode_padded(self, groups: Sequence[EntityGroup]) -> list[EncodedSets]:
        """Compute every row, present or not, with one product per shared layer for all groups."""
        tables = [group.table.flatten(0, 1) for group in groups]
        shared_rows = self.output_layer(self._apply_input_layer(torch.cat(tables)), 0)
        group_rows = shared_rows.split([table.shape[0] for table in tables])
        encodings = []
        for (table, layer, addends, member_width), rows in zip(groups, group_rows, strict=True):
            if layer:
                rows = layer(rows)
                if addends is not None:
                    set_addends = torch.unflatten(addends, 0, (-1, 1, table.shape[1]))
                    rows = rows.view(set_addends.shape[0], -1, *set_addends.shape[2:]) + set_addends
                rows = rows.relu()
            members = rows.reshape(*table.shape[:2], -1) * (table[..., :1] != 0)
            encodings.append(EncodedSets(_MaxPool.apply(members), members[..., :member_width]))
        return encodings

    def _apply_input_layer(self, rows: Tensor) -> Tensor:
        padding = -self.input_layer.in_features % INPUT_ALIGNMENT
        one_hot_sizes = [*self._vocabulary_sizes[:-1], self._vocabulary_sizes[-1] + padding]
        one_hots = [
            rows[:, column, None] == torch.arange(size, device=rows.device)
            for column, size in enumerate(one_hot_sizes)
        ]
        inputs = torch.cat([self.normalizer(rows[:, len(one_hots) :]), *one_hots], dim=1)
        weight = nn.functional.pad(self.input_layer.weight, (0, padding))
        return apply_linear(inputs, weight, self.input_layer.bias, 0)


class _MaxPool(torch.autograd.Function):
    """`amax(1)`, except that every tied maximum gets the full gradient, as in the CPU's kernel."""

    @staticmethod
    def forward(ctx: Any, members: Tensor) -> Tensor:
        pooled = members.amax(1)
        ctx.save_for_backward(members, pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        members, pooled = ctx.saved_tensors
        member_grads: Tensor = gradients[0][:, None] * (members == pooled[:, None])
        return member_grads
