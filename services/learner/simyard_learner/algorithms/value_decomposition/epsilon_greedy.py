"""The behavior policy of Q-learning."""

from collections.abc import Sequence

import torch
from torch import Tensor

from simyard.nn.distributions import MASKED_LOGIT
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard_learner.algorithms.value_decomposition.q_values import ReadsLastActions, get_q_values
from simyard_learner.collection.behavior import VALUE, BehaviorPolicy, BehaviorStep


class EpsilonGreedyPolicy(BehaviorPolicy):
    """Each agent takes a random legal action with probability `epsilon`, or else its best one."""

    def __init__(self, policy: Policy, extra_obs_keys: Sequence[str], epsilon: float) -> None:
        super().__init__(policy, extra_obs_keys)
        self.noise_size = 2  # for the random action and the epsilon test
        self.epsilon: Tensor
        self.register_buffer("epsilon", next(policy.parameters()).new_tensor(epsilon))

    def forward(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> BehaviorStep:
        """Select one step's actions, and record the best legal Q-values."""
        output = self.policy.forward(inputs, hidden_state)
        ((head, mask),) = inputs.masks.items()
        best_values, best_actions = get_q_values(output).where(mask, MASKED_LOGIT).max(-1)
        legal_counts = mask.cumsum(-1)
        random_actions = (legal_counts <= noise[..., :1] * legal_counts[..., -1:]).sum(-1)
        explores = (noise[..., 1] < self.epsilon) & inputs.alive
        actions = {head: torch.where(explores, random_actions, best_actions)}
        hidden_state = output.hidden_state
        if isinstance(self.policy, ReadsLastActions):
            hidden_state = self.policy.record_actions(hidden_state, actions)
        return BehaviorStep(actions, {VALUE: best_values}, hidden_state)
