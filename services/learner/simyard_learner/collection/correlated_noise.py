"""A behavior policy whose exploration noise is correlated over time at first."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from simyard.nn.distributions import convert_uniform_to_normal
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard_learner.collection.behavior import BehaviorPolicy, BehaviorStep

CORRELATION = 0.8  # between the noise of consecutive steps
MAX_UNIFORM_SAMPLE = 1 - 2.0**-24  # the largest float32 below 1
# The hidden state: each action component's AR(1) noise, and the number of steps taken.
NOISE_STATE, STEP_COUNT = "action_noise", "step_count"


class CorrelatedNoisePolicy(BehaviorPolicy):
    """Samples actions with stationary AR(1) noise for each env's first steps.

    Independent noise averages out in a system with inertia, which then explores little. Each
    step's noise is still uniform, so the recorded log-probabilities are the policy's own.
    Correlation biases the policy gradient toward slow motions, so later steps do without it.
    """

    def __init__(self, policy: Policy, extra_obs_keys: Sequence[str], step_limit: int) -> None:
        """Correlate the noise of each env's first `step_limit` steps, across its episodes."""
        super().__init__(policy, extra_obs_keys)
        self._step_limit = step_limit

    def create_hidden_state(self, env_count: int) -> HiddenState:
        """Return the policy's hidden state, and zeros for the exploration state."""
        parameter, shape = next(self.parameters()), (env_count, self.policy.agent_count)
        return super().create_hidden_state(env_count) | {
            NOISE_STATE: parameter.new_zeros(*shape, self.policy.noise_size),
            STEP_COUNT: parameter.new_zeros(*shape, 1),
        }

    def forward(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> BehaviorStep:
        """Correlate `noise` with that of the env's previous steps, and then sample."""
        step_count = hidden_state[STEP_COUNT]
        innovation = math.sqrt(1 - CORRELATION**2) * convert_uniform_to_normal(noise[0])
        normal_noise = innovation.add(hidden_state[NOISE_STATE], alpha=CORRELATION)
        correlated_noise: Tensor = torch.special.ndtr(normal_noise).clamp(max=MAX_UNIFORM_SAMPLE)
        noise = correlated_noise.where(step_count < self._step_limit, noise)
        step = super().forward(inputs, hidden_state, noise)
        exploration_state = {NOISE_STATE: normal_noise, STEP_COUNT: step_count + 1}
        return step._replace(hidden_state=step.hidden_state | exploration_state)
