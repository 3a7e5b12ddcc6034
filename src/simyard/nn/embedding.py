"""An embedding table whose output is the sum of several embeddings per row."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

EMBEDDING_SCALE = 0.05


class EmbeddingSum(nn.Module):
    """Equals `nn.EmbeddingBag` in sum mode, with a backward pass that is fast for a small table."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, width) * EMBEDDING_SCALE)

    def forward(self, indices: Tensor) -> Tensor:
        """Map `indices`, [rows, n] with no repeat within a row, to sums shaped [rows, width]."""
        if not torch.is_grad_enabled():
            return _sum_embeddings(self.weight, indices)
        sums: Tensor = _EmbeddingSumFunction.apply(self.weight, indices)
        return sums


def _sum_embeddings(weight: Tensor, indices: Tensor) -> Tensor:
    if type(indices) is Tensor:
        return embedding_bag(indices, weight.detach(), mode="sum")
    return weight[indices].sum(1)  # While tracing: the compiler fuses this with the next layer.


class _EmbeddingSumFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, indices: Tensor) -> Tensor:
        ctx.indices, ctx.count = indices, len(weight)
        ctx.dtype = (
            torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else weight.dtype
        )
        return _sum_embeddings(weight, indices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), indices = gradients, ctx.indices
        if type(indices) is Tensor and indices.is_cpu:
            return _sum_sorted_rows(gradient, indices, ctx.count), None
        if indices.is_cpu:  # While tracing: this compiles to one vectorized loop.
            totals = gradient.new_zeros(ctx.count, gradient.shape[1])
            return totals.index_put((indices,), gradient[:, None], accumulate=True), None
        return multiply_by_indicators(gradient.to(ctx.dtype), indices, ctx.count).float(), None


def multiply_by_indicators(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    """Sum `rows` by each of their `indices` with one product; a GPU's atomics would collide."""
    padded_count = -(-count // 8) * 8  # tensor cores need aligned rows
    indicators = rows.new_zeros(len(indices), padded_count).scatter_(1, indices.long(), 1)
    return (indicators.T @ rows)[:count]


def _sum_sorted_rows(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    """Sum `rows` by each of their `indices` as another embedding bag, faster than torch's."""
    flat_indices = indices.numpy().ravel().astype(np.min_scalar_type(count))  # allows a radix sort
    row_indices = torch.from_numpy(flat_indices.argsort(kind="stable") // indices.shape[1])
    sizes = np.bincount(flat_indices, minlength=count)
    offsets = torch.from_numpy(sizes.cumsum() - sizes)
    return embedding_bag(row_indices, rows.contiguous(), offsets, mode="sum")
