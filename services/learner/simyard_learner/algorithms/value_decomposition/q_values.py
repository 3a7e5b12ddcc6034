"""Reads any policy's logits as Q-values."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from torch import Tensor

from simyard.nn.distributions import MaskedCategorical
from simyard.policies.base import HiddenState, Policy, PolicyInput, PolicyOutput


@runtime_checkable
class ReadsLastActions(Protocol):
    """A policy whose input includes its last actions, which exploration may have replaced."""

    def forward_with_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> PolicyOutput:
        """Compute `forward` for consecutive steps, at which the agents took `actions`."""

    def record_actions(
        self, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> HiddenState:
        """Return `hidden_state` with the last step of `actions` as the agents' last actions."""


def get_q_values(output: PolicyOutput) -> Tensor:
    """Return the unmasked logits of the only head, shaped [time, envs, agents, actions]."""
    (distribution,) = output.distributions.values()
    assert isinstance(distribution, MaskedCategorical)
    return distribution.logits.float()


def compute_episode_q_values(
    policy: Policy, inputs: PolicyInput, actions: Mapping[str, Tensor]
) -> Tensor:
    """Return the Q-values of sequences that begin with an episode's first step."""
    hidden_state = policy.create_hidden_state(inputs.alive.shape[1])
    if isinstance(policy, ReadsLastActions):
        return get_q_values(policy.forward_with_actions(inputs, hidden_state, actions))
    return get_q_values(policy.forward(inputs, hidden_state))
