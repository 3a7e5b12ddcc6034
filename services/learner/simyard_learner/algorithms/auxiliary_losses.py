"""The loss of a policy's win probability, which no action depends on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from simyard_learner.algorithms.advantages import compute_discounted_sums


class Outcomes(NamedTuple):
    """Where episodes ended, and where they were won. Both are bool [time, envs]."""

    dones: Tensor
    wins: Tensor


def find_outcomes(rewards: Tensor, terminated: Tensor, truncated: Tensor) -> Outcomes:
    """Count an episode as won if it terminates with a positive mean reward."""
    return Outcomes(terminated | truncated, terminated & (rewards.mean(-1) > 0))


def compute_win_targets(win_probabilities: Tensor, outcomes: Outcomes, gae_lambda: float) -> Tensor:
    """Compute lambda-return targets for `win_probabilities`, shaped [time, envs, agents].

    The target of an episode's final step is its outcome. If the last time step does not end an
    episode, its own prediction is its target.
    """
    dones, wins = outcomes.dones[..., None], outcomes.wins[..., None]
    next_terms = torch.cat([(1 - gae_lambda) * win_probabilities[1:], win_probabilities[-1:]])
    return compute_discounted_sums(next_terms.where(~dones, wins), ~dones * gae_lambda)


def compute_win_losses(win_logits: Tensor, outcomes: Outcomes, gae_lambda: float) -> Tensor:
    """Compute the cross-entropy of each of `win_logits`, shaped [time, envs, agents]."""
    targets = compute_win_targets(win_logits.detach().sigmoid(), outcomes, gae_lambda)
    return binary_cross_entropy_with_logits(win_logits, targets, reduction="none")
