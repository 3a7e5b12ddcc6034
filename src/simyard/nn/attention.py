"""Attention over the packed members of variable-size sets."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from simyard.nn.cpu_matmul import apply_linear, apply_relu_
from simyard.nn.distributions import MASKED_LOGIT
from simyard.nn.linear import make_linear
from simyard.nn.packing import CompactBatch, PackedBatch
from simyard.nn.set_kernels import attend_sets


class MemberEncoder(NamedTuple):
    """The linear layer and leaky ReLU that embed each member of a set."""

    weight: Tensor  # [width, input size]
    bias: Tensor
    negative_slope: float


class Addends(NamedTuple):
    """Vectors that are added to the encoder's preactivations, each to one member of its own set."""

    rows: Tensor  # [rows of `sources`, width]
    sources: PackedBatch  # [sets, max sources]
    targets: Tensor  # int64 [sets, max sources]: a member's index, or -1. It may be absent.


class AttentionOutput(NamedTuple):
    """The results of `Attention`."""

    outputs: Tensor  # [sets, width]
    embeddings: Tensor  # [rows, width]
    weights: Tensor  # [rows, heads]


class Attention(nn.Module):
    """Embeds the members of each set, and applies multi-head attention with one query per set.

    Each head uses its slice of an embedding as both key and value, without a projection.
    """

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.query = make_linear(width, width, gain=1)
        self.output = make_linear(width, width, gain=1)
        self._head_count, self._scale = head_count, 1 / math.sqrt(width // head_count)

    def forward(
        self,
        queries: Tensor,
        inputs: Tensor,
        sets: PackedBatch,
        encoder: MemberEncoder,
        addends: Addends | None = None,
    ) -> AttentionOutput:
        """Attend over `inputs`, the rows of `sets`. An empty set attends to a vector of zeros."""
        queries = apply_linear(
            queries, self.query.weight * self._scale, self.query.bias * self._scale
        )
        if isinstance(sets, CompactBatch):
            results = self._attend_fused(queries, inputs, sets, encoder, addends)
        else:
            results = self._attend_padded(queries, inputs, sets, encoder, addends)
        return results._replace(outputs=self.output(results.outputs))

    def _attend_fused(
        self,
        queries: Tensor,
        inputs: Tensor,
        sets: CompactBatch,
        encoder: MemberEncoder,
        addends: Addends | None,
    ) -> AttentionOutput:
        if addends:
            targets = addends.targets
            target_rows = sets.row_indices.gather(1, targets.clamp(min=0))
            has_target = (targets >= 0) & addends.sources.present
            addend_rows = addends.sources.pack_rows(target_rows.where(has_target, -1))
            addend_values = addends.rows
        else:
            addend_rows = queries.new_empty(0, dtype=torch.int64)
            addend_values = queries.new_empty(0, queries.shape[1])
        parameters = torch.cat([encoder.weight.T, encoder.bias[None]])
        return AttentionOutput(
            *attend_sets(
                sets,
                inputs,
                parameters,
                queries,
                addend_rows,
                addend_values,
                self._head_count,
                encoder.negative_slope,
            )
        )

    def _attend_padded(
        self,
        queries: Tensor,
        inputs: Tensor,
        sets: PackedBatch,
        encoder: MemberEncoder,
        addends: Addends | None,
    ) -> AttentionOutput:
        """Compute the same results from broadcasts and sums, which a compiler can fuse."""
        preactivations = apply_linear(inputs, encoder.weight, encoder.bias)
        if addends:
            members = torch.arange(sets.max_size, device=inputs.device)
            is_target = addends.targets[:, None] == members[:, None]
            # A product with a 0/1 matrix needs no atomic additions, unlike a scatter.
            sums = is_target.to(addends.rows.dtype) @ addends.sources.unpack_rows(addends.rows)
            preactivations = preactivations + sets.pack_rows(sums)
        embeddings = apply_relu_(preactivations, encoder.negative_slope)
        head_shape = (self._head_count, queries.shape[1] // self._head_count)
        values = embeddings.view(*sets.shape, *head_shape)
        scores = (values * queries.view(-1, 1, *head_shape)).sum(3, dtype=torch.float32)
        present = sets.present[..., None]
        weights = (scores.where(present, MASKED_LOGIT).softmax(1) * present).to(values.dtype)
        outputs = (values * weights[..., None]).sum(1).flatten(1)
        return AttentionOutput(outputs, embeddings, sets.pack_rows(weights))
