"""Muon (Jordan et al., 2024): momentum SGD whose matrix updates are approximately orthogonalized.

torch.optim.Muon always computes in bfloat16, which is many times slower on CPUs that emulate it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simyard.nn.cpu_matmul import add_matrix_product, multiply_matrices
from simyard_learner.execution.executor import Executor

MOMENTUM = 0.95
NEWTON_SCHULZ_ITERATIONS = 5
# (a, b, c): each iteration maps a singular value s to a s + b s^3 + c s^5.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MIN_NORM = 1e-7
# Up to this size, a product costs little more than its call, so all such matrices share a batch.
MAX_BATCHED_SIZES = {"cpu": 64, "cuda": 512}


class MuonMatrix(NamedTuple):
    """A parameter with its gradient and momentum, all viewed as the same wide matrix."""

    weight: Tensor
    gradient: Tensor
    momentum: Tensor
    gain: float  # of the step, so that its RMS per output does not depend on the shape


def orthogonalize_matrices(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return matrices with the same singular vectors, and singular values near 1.

    `matrices` is [rows, columns] or a batch of such, with rows <= columns. Padding with zeros does
    not change the result. The Newton-Schulz iterations and the result use `dtype`.
    """
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    norms = torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=MIN_NORM)
    matrices = (matrices / norms).to(dtype)
    is_batch = matrices.ndim == 3
    multiply = torch.bmm if is_batch else multiply_matrices
    add_product = torch.baddbmm if is_batch else add_matrix_product
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = multiply(matrices, matrices.mT)
        gram_polynomial = add_product(gram, gram, gram, beta=b, alpha=c)
        matrices = add_product(matrices, gram_polynomial, matrices, beta=a)
    return matrices


class MuonStep:
    """Updates fixed matrices with Nesterov momentum and decoupled weight decay."""

    def __init__(
        self,
        tensors: Sequence[tuple[Tensor, Tensor, Tensor]],
        weight_decay: float,
        executor: Executor,
    ) -> None:
        """Take each parameter's weight, gradient and momentum, which `apply` uses in place."""
        self._weight_decay, self._executor = weight_decay, executor
        matrices = [_view_as_wide_matrix(*triple) for triple in tensors]
        matrices.sort(key=_estimate_cost, reverse=True)
        max_size = MAX_BATCHED_SIZES[executor.device.type]
        small_matrices = [matrix for matrix in matrices if matrix.weight.shape[1] <= max_size]
        batches = [[matrix] for matrix in matrices if matrix.weight.shape[1] > max_size]
        batches += [small_matrices] if small_matrices else []
        self._batches_by_thread: list[list[list[MuonMatrix]]] = [
            [] for _ in range(min(executor.shard_count, len(batches)))
        ]
        for batch in batches:
            least_loaded = min(self._batches_by_thread, key=_estimate_total_cost)
            least_loaded.append(batch)

    def apply(self, learning_rate: Tensor) -> None:
        """Take one step along the current gradients."""
        decay_factor = 1 - learning_rate * self._weight_decay

        def update_batches(batches: list[list[MuonMatrix]]) -> None:
            for batch in batches:
                for matrix, direction in zip(batch, self._compute_directions(batch), strict=True):
                    if self._weight_decay:
                        matrix.weight.mul_(decay_factor)
                    matrix.weight.addcmul_(direction, learning_rate, value=-matrix.gain)

        self._executor.thread_pool.map(update_batches, self._batches_by_thread)

    def _compute_directions(self, batch: list[MuonMatrix]) -> list[Tensor]:
        shapes = [matrix.weight.shape for matrix in batch]
        padded = batch[0].weight.new_zeros(len(batch), *map(max, zip(*shapes, strict=True)))
        for matrix, update, (row_count, column_count) in zip(batch, padded, shapes, strict=True):
            momentum = matrix.momentum.lerp_(matrix.gradient, 1 - MOMENTUM)
            torch.lerp(matrix.gradient, momentum, MOMENTUM, out=update[:row_count, :column_count])
        directions = orthogonalize_matrices(padded.squeeze(0), self._executor.compute_dtype)
        return [
            direction[:row_count, :column_count]
            for direction, (row_count, column_count) in zip(
                directions.view_as(padded), shapes, strict=True
            )
        ]


def _view_as_wide_matrix(weight: Tensor, gradient: Tensor, momentum: Tensor) -> MuonMatrix:
    weight, gradient, momentum = (
        tensor.view(len(tensor), -1) for tensor in (weight, gradient, momentum)
    )
    row_count, column_count = weight.shape
    if row_count <= column_count:
        return MuonMatrix(weight, gradient, momentum, 1.0)
    return MuonMatrix(weight.T, gradient.T, momentum.T, (row_count / column_count) ** 0.5)


def _estimate_cost(matrix: MuonMatrix) -> int:
    row_count, column_count = matrix.weight.shape
    return row_count**2 * (2 * column_count + row_count)


def _estimate_total_cost(batches: list[list[MuonMatrix]]) -> int:
    return sum(_estimate_cost(matrix) for batch in batches for matrix in batch)
