"""Standardization by running statistics, for observations and for value targets."""

import math

import torch
from torch import Tensor, nn

from simyard.policies.protocols import AllReduceMean

MIN_UPDATE_RATE = 0.002  # The minimum weight of one update in the running statistics.


class RunningNormalizer(nn.Module):
    """Standardizes and clips each column, with statistics set by `update_normalization`."""

    mean: Tensor
    variance: Tensor
    update_count: Tensor

    def __init__(
        self,
        *shape: int,
        max_z_score: float = math.inf,
        initial_variance: float = 1.0,
        variance_epsilon: float = 1e-8,
        min_update_rate: float = MIN_UPDATE_RATE,
    ) -> None:
        """Normalize the last axes, of size `shape`. The first update replaces the statistics."""
        super().__init__()
        self._max_z_score, self._variance_epsilon = max_z_score, variance_epsilon
        self._min_update_rate = min_update_rate
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, initial_variance))
        self.register_buffer("update_count", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        """Return a standardized, clipped copy of `values`."""
        deviations = values.to(self.mean.dtype, copy=True).sub_(self.mean)
        return deviations.mul_(self.compute_scale()).clamp_(-self._max_z_score, self._max_z_score)

    def denormalize_values(self, z_scores: Tensor) -> Tensor:
        """Return the values whose standardization is `z_scores`."""
        return z_scores / self.compute_scale() + self.mean

    def compute_scale(self) -> Tensor:
        """Return the reciprocal of each column's standard deviation."""
        return (self.variance + self._variance_epsilon).rsqrt()

    @torch.no_grad()
    def update_normalization(
        self, rows: Tensor, mean: AllReduceMean, is_present: Tensor | None = None
    ) -> None:
        """Update the statistics from the present `rows`, averaged across ranks by `mean`.

        No present row leaves them unchanged. This never waits for a GPU.
        """
        rows = rows.double().reshape(-1, self.mean.numel())
        weights = rows.new_ones(len(rows)) if is_present is None else is_present.flatten().double()
        sums = [weights.sum().expand(rows.shape[1]), weights @ rows, weights @ rows.square()]
        counts, totals, squares = mean(torch.stack(sums))
        has_rows = counts[0] > 0
        count = counts[0].where(has_rows, 1)
        batch_mean = totals / count
        batch_variance = (squares / count - batch_mean.square()).clamp(min=0)
        update_count = self.update_count.add_(has_rows)
        rate = update_count.reciprocal().clamp(self._min_update_rate, 1) * has_rows
        shift = batch_mean.view_as(self.mean).float() - self.mean
        target_variance = batch_variance.view_as(self.mean).float() + (1 - rate) * shift.square()
        self.variance.lerp_(target_variance, rate)
        self.mean += rate * shift
