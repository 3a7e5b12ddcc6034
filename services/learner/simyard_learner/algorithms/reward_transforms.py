"""Scheduled changes to the rewards that an algorithm trains on. Evaluation never sees them."""

from typing import NamedTuple

from torch import Tensor


class RewardTransform(NamedTuple):
    """The scalar coefficients of the transform at one point in training."""

    failure_cost: Tensor  # subtracted from a negative reward that terminates an episode
    team_weight: Tensor  # interpolates each reward toward its team's mean
    scale: Tensor

    def transform_rewards(self, rewards: Tensor, terminated: Tensor) -> Tensor:
        """Apply the cost, the team mixing and the scale to `rewards` [time, envs, agents]."""
        rewards = rewards - self.failure_cost * (terminated[..., None] & (rewards < 0))
        return self.scale * rewards.lerp(rewards.mean(-1, keepdim=True), self.team_weight)
