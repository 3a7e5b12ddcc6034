"""The statistics that average a minibatch's loss and normalize its advantages, over all ranks."""

from typing import NamedTuple

import torch
from torch import Tensor

from simyard_learner.distributed import ranks

EPSILON = 1e-8


class MinibatchStatistics(NamedTuple):
    """Scalars that cover a whole minibatch, across all threads and ranks."""

    value_weight: Tensor  # 1 / the number of living agents' steps
    policy_weight: Tensor  # 1 / the number of those steps that had a decision to make
    advantage_mean: Tensor
    advantage_scale: Tensor


def compute_step_sums(value_mask: Tensor, policy_mask: Tensor, advantages: Tensor) -> Tensor:
    """Sum over the agents, giving float64 [time x envs, 4].

    The columns are both masks' counts, and the masked advantages' sum and sum of squares.
    """
    masked = advantages.double() * policy_mask
    columns = [value_mask.double(), policy_mask.double(), masked, masked.square()]
    return torch.stack(columns, dim=-1).sum(2).flatten(0, 1)


def compute_minibatch_statistics(
    sequence_sums: Tensor, minibatch_size: int, advantage_scale: Tensor | None = None
) -> Tensor:
    """Return the fields of `MinibatchStatistics`, [minibatches, 4], with one all-reduce.

    Each run of `minibatch_size` rows of `sequence_sums` is a minibatch. If given,
    `advantage_scale` replaces each minibatch's standard deviation.
    """
    padding = -len(sequence_sums) % minibatch_size
    padded_sums = torch.nn.functional.pad(sequence_sums, (0, 0, 0, padding))
    sums = ranks.all_reduce_mean(padded_sums.view(-1, minibatch_size, 4).sum(1))
    weights = sums[:, :2].clamp(min=EPSILON).reciprocal()
    mean, mean_square = (sums[:, 2:] * weights[:, 1:]).chunk(2, dim=1)
    if advantage_scale is None:
        advantage_scale = (mean_square - mean.square()).clamp(min=0).sqrt()
    return torch.cat([weights, mean, advantage_scale.expand_as(mean) + EPSILON], dim=1).float()


class RunningRms:
    """The root mean square of the advantages, as an exponential moving average over rollouts.

    A single rollout's statistic grows with an outlier, which cancels most of that outlier's weight.
    """

    def __init__(self, horizon: int, device: torch.device) -> None:
        """Average over about `horizon` rollouts."""
        self._decay = 1 - 1 / horizon
        self.sums = torch.zeros(2, dtype=torch.float64, device=device)  # of squares, and of rows

    def update_rms(self, step_sums: Tensor) -> Tensor:
        """Add one rollout's result of `compute_step_sums`, and return the new estimate."""
        _, row_count, _, sum_of_squares = ranks.all_reduce_mean(step_sums.sum(0))
        self.sums.mul_(self._decay).add_(torch.stack([sum_of_squares, row_count]))
        return (self.sums[0] / self.sums[1].clamp(min=EPSILON)).sqrt()
