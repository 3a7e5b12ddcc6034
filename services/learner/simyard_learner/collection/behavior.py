"""The behavior policy: how an algorithm selects its training actions, and what it records."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from simyard.policies import HiddenState, Policy, PolicyInput

LOG_PROB, VALUE = "log_prob", "value"  # the extras that `BehaviorPolicy` records


class BehaviorStep(NamedTuple):
    """One step's actions and extras, each shaped [1, envs, agents, ...], and the next state."""

    actions: dict[str, Tensor]
    extras: dict[str, Tensor]
    hidden_state: HiddenState


class BehaviorPolicy(nn.Module):
    """Samples from `policy`, and records the log-probabilities and the values.

    A subclass can add exploration. Like a policy's, its `forward` must be a pure tensor function.
    """

    def __init__(self, policy: Policy, extra_obs_keys: Sequence[str] = ()) -> None:
        """Have the rollout store `extra_obs_keys`, besides the observations that `policy` takes."""
        super().__init__()
        self.policy = policy
        self.obs_keys = (*policy.obs_keys, *extra_obs_keys)
        self.noise_size = policy.noise_size

    def create_hidden_state(self, env_count: int) -> HiddenState:
        """Return the policy's initial hidden state, plus any exploration state."""
        return self.policy.create_hidden_state(env_count)

    def forward(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> BehaviorStep:
        """Select one step's actions. `noise` is uniform, shaped [1, envs, agents, noise_size]."""
        sample = self.policy.act(inputs, hidden_state, noise)
        extras = {LOG_PROB: sample.log_prob, VALUE: sample.value}
        return BehaviorStep(sample.actions, extras, sample.hidden_state)
