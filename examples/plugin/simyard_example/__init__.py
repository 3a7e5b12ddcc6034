"""An example plug-in: a gated network for any env, and PPO with another policy loss."""

import math
from typing import ClassVar

import torch
from pydantic import Field
from torch import nn

from simyard.metrics import Metric
from simyard.policies import Policy, PolicyOutput, PolicySettings
from simyard.policies.action_heads import ActionHeads
from simyard_learner.algorithms.ppo import Ppo, PpoSettings


class GatedSettings(PolicySettings):
    """A recipe's `[policy]` table, with `kind = "gated"`."""

    width: int = Field(64, ge=1)
    """Units in each hidden layer."""

    def build(self, spec):
        """Build the policy for the env that `spec` describes."""
        return GatedPolicy(spec, self.width)


class GatedPolicy(Policy):
    """Two gated linear units over an agent's flattened observations. All agents share it."""

    def __init__(self, spec, width):
        super().__init__(spec)
        self.obs_keys = tuple(name for name, field in spec.obs.items() if field.per_agent)
        input_size = sum(math.prod(spec.obs[name].shape[1:]) for name in self.obs_keys)
        self.trunk = nn.Sequential(
            nn.Linear(input_size, 2 * width), nn.GLU(), nn.Linear(width, 2 * width), nn.GLU()
        )
        self.action_heads = ActionHeads(width, spec)
        self.value_head = nn.Linear(width, 1)

    def forward(self, inputs, hidden_state):
        """Map observations, shaped [time, envs, agents, ...], to distributions and values."""
        parts = [inputs.features[name].reshape(*inputs.alive.shape, -1) for name in self.obs_keys]
        hidden = self.trunk(torch.cat(parts, dim=-1).float())
        value = self.value_head(hidden)[..., 0].float()
        return PolicyOutput(self.action_heads(hidden, inputs.masks), value, hidden_state)


class QuadraticPpoSettings(PpoSettings):
    """A recipe's `[quadratic_ppo]` table, which also takes every setting of `[ppo]`."""

    radius: float = Field(0.2, gt=0)
    """The distance from 1 of the probability ratio at which the loss is lowest."""


class QuadraticPpo(Ppo):
    """Penalizes the probability ratio's squared distance from 1, where PPO clips the ratio."""

    METRIC_DEFINITIONS: ClassVar = {
        "policy": Metric("Policy loss", "loss", "The penalty minus the weighted advantage."),
        "penalty": Metric("Ratio penalty", "loss", "The ratio's weighted squared distance from 1."),
    }
    settings: QuadraticPpoSettings

    def compute_policy_loss(self, batch):
        """Return the loss and its metrics, as weighted sums over the minibatch's agent steps."""
        ratio = (batch.evaluation.log_prob - batch.data.log_probs).exp()
        advantages, weights = batch.data.advantages, batch.policy_loss_weights
        penalty = advantages.abs() * (ratio - 1).square() / (2 * self.settings.radius)
        loss = ((penalty - ratio * advantages) * weights).sum()
        return loss, {"policy": loss, "penalty": (penalty * weights).sum()}
