"""A behavior policy that mixes uniformly random actions into a policy's samples."""

import torch
from torch import Tensor

from simyard.nn.distributions import MaskedCategorical
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard.policies.actor_critic import LazyPolicyOutput
from simyard_learner.collection.behavior import VALUE, BehaviorPolicy, BehaviorStep

IS_PREFIX = "is_prefix"  # the extra that marks the steps of a random prefix
PREFIX_STEPS = "prefix_steps"  # the hidden state: counts down to 1, and is 0 before the first step


class ExplorationPolicy(BehaviorPolicy):
    """Adds a random action prefix and epsilon-random actions to a stateless single-agent policy."""

    def __init__(
        self,
        policy: Policy,
        max_prefix_steps: int = 0,
        epsilon: float = 0.0,
        record_values: bool = False,
    ) -> None:
        """Start each episode with 0 to `max_prefix_steps` random actions.

        Each later action is random with probability `epsilon`.
        """
        super().__init__(policy)
        self.noise_size = 3  # for the action, the prefix's length and the epsilon test
        self._max_prefix_steps, self._epsilon = max_prefix_steps, epsilon
        self._record_values = record_values

    def create_hidden_state(self, env_count: int) -> HiddenState:
        """Return the counter of the remaining prefix steps."""
        return {PREFIX_STEPS: next(self.parameters()).new_zeros(env_count, 1, 1)}

    def forward(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> BehaviorStep:
        """Sample actions. Zeroing the logits makes an action uniform over the legal ones."""
        action_noise, length_noise, epsilon_noise = noise.flatten(0, 2).chunk(3, dim=1)
        counters = hidden_state[PREFIX_STEPS][:, 0]
        is_episode_start = inputs.episode_start[0, :, None] | (counters == 0)
        prefix_length = (length_noise * (self._max_prefix_steps + 1)).floor()
        remaining_steps = torch.where(is_episode_start, prefix_length, counters - 1)
        is_prefix = remaining_steps > 0
        uses_policy = ~is_prefix & (epsilon_noise >= self._epsilon)

        output = LazyPolicyOutput(self.policy, inputs)
        mixed = MaskedCategorical(
            output.distribution.logits * uses_policy, output.distribution.mask
        )
        actions = dict.fromkeys(inputs.masks, mixed.sample(action_noise)[None, :, None])
        extras = {IS_PREFIX: is_prefix[None]}
        if self._record_values:
            extras[VALUE] = output.value[None, :, None]
        return BehaviorStep(actions, extras, {PREFIX_STEPS: remaining_steps.clamp(min=1)[:, None]})
