"""Value bootstrapping and generalized advantage estimation (GAE), discounted by game time."""

from typing import NamedTuple

import torch
from torch import Tensor

from simyard.policies import Policy
from simyard.policies.normalization import RunningNormalizer
from simyard.policies.protocols import DeadAgentCritic
from simyard_learner.collection.behavior import VALUE
from simyard_learner.data.rollout import Rollout


class Transitions(NamedTuple):
    """What a value target depends on. Each tensor is [time, envs, agents] or [time, envs]."""

    rewards: Tensor
    values: Tensor
    next_values: Tensor  # 0 after termination; V(final state) after truncation
    elapsed: Tensor
    terminated: Tensor
    truncated: Tensor


class TransitionBuilder:
    """Derives `Transitions` from rollouts that recorded values, always at the same addresses."""

    def __init__(
        self,
        policy: Policy,
        rewards_dead_agents: bool,
        return_normalizer: RunningNormalizer | None = None,
    ) -> None:
        """If `return_normalizer` is given, the policy's values are standardized by it."""
        self._policy, self._rewards_dead_agents = policy, rewards_dead_agents
        self._return_normalizer = return_normalizer
        self._predicts_dead_agent_values = isinstance(policy, DeadAgentCritic)
        self._buffers: Tensor | None = None

    @torch.no_grad()
    def build_transitions(self, rollout: Rollout) -> Transitions:
        """Return the transitions of `rollout`. The next call overwrites their values."""
        if self._buffers is None:
            self._buffers = rollout.reward.new_empty(2, *rollout.reward.shape)
        values, next_values = self._buffers
        values.copy_(self._fill_values(rollout.extras[VALUE], rollout.inputs.alive))
        next_values[:-1] = values[1:]
        next_values[-1] = self._fill_values(
            rollout.next_extras[VALUE][-1], rollout.next_inputs.alive[-1]
        )
        next_values.masked_fill_(rollout.terminated[..., None], 0)
        if rollout.truncations:
            step_indices, env_indices, inputs, hidden_state = rollout.truncations
            final_values = self._policy.forward(inputs, hidden_state).value
            next_values[step_indices, env_indices] = self._fill_values(final_values, inputs.alive)[
                0
            ]
        return Transitions(
            rollout.reward,
            values,
            next_values,
            rollout.elapsed,
            rollout.terminated,
            rollout.truncated,
        )

    def _fill_values(self, values: Tensor, alive: Tensor) -> Tensor:
        if self._return_normalizer:
            values = self._return_normalizer.denormalize_values(values)
        if self._predicts_dead_agent_values:
            return values
        return fill_dead_agent_values(values, alive, self._rewards_dead_agents)


def fill_dead_agent_values(values: Tensor, alive: Tensor, rewards_dead_agents: bool) -> Tensor:
    """Replace dead agents' values: with the living agents' mean if `rewards_dead_agents`, or 0."""
    values = values * alive
    if not rewards_dead_agents or values.shape[-1] == 1:
        return values
    alive_mean = values.sum(-1, keepdim=True) / alive.sum(-1, keepdim=True).clamp(min=1)
    return values.where(alive, alive_mean)


def compute_gae(transitions: Transitions, gamma: Tensor | float, gae_lambda: float) -> Tensor:
    """Compute GAE advantages, shaped [time, envs, agents]. Adding the values gives the returns.

    Dead agents' values carry their later rewards back to their last action.
    """
    rewards, values, next_values, elapsed, terminated, truncated = transitions
    discounts = (gamma**elapsed).unsqueeze(-1)
    td_errors = rewards + discounts * next_values - values
    trace_decays = discounts * ~(terminated | truncated).unsqueeze(-1) * gae_lambda
    return compute_discounted_sums(td_errors, trace_decays)


def compute_discounted_sums(terms: Tensor, decays: Tensor) -> Tensor:
    """Solve sums[t] = terms[t] + decays[t] * sums[t + 1] along the first axis, with 0 at the end.

    Each pass doubles the number of steps that a sum covers, so T steps take log2(T) passes.
    """
    sums, span = terms.clone(), 1
    while span < len(terms):
        decays = decays[: len(terms) - span]
        sums[:-span] += decays * sums[span:]
        decays = decays[:-span] * decays[span:]
        span *= 2
    return sums
