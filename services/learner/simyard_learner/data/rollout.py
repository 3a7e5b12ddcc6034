"""The transitions that were collected from a batch of envs."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from simyard.policies import HiddenState, PolicyInput


class Truncations(NamedTuple):
    """The final states of a rollout's truncated episodes."""

    step_indices: Tensor  # [episodes]: the step that truncated each
    env_indices: Tensor  # [episodes]
    inputs: PolicyInput  # [1, episodes, ...]
    hidden_state: HiddenState  # [episodes, agents, size]


@dataclass(frozen=True)
class Rollout:
    """Consecutive transitions, on the training device. Each tensor starts with [time, envs].

    Row t holds step t's observation, action and resulting reward. After an episode's last step,
    `next_inputs` and `next_extras` describe the following episode's first state.
    """

    inputs: PolicyInput
    """The policy's inputs before each step."""
    hidden_states: HiddenState
    """The hidden state before each step. Each tensor is shaped [time, envs, agents, size]."""
    active: Tensor
    """Whether the agent had a decision to make, bool [time, envs, agents]."""
    actions: dict[str, Tensor]
    """The actions, by head."""
    extras: dict[str, Tensor]
    """What the behavior policy recorded, such as log-probabilities and values, by name."""
    reward: Tensor
    """The rewards, shaped [time, envs, agents]."""
    elapsed: Tensor
    """Each step's duration in game time, shaped [time, envs]."""
    terminated: Tensor
    """Whether the step terminated its episode, bool [time, envs]."""
    truncated: Tensor
    """Whether the step truncated its episode, bool [time, envs]."""
    next_inputs: PolicyInput
    """The policy's inputs after each step."""
    next_extras: dict[str, Tensor]
    """What the behavior policy recorded for the state after each step."""
    truncations: Truncations | None
    """The final states of the truncated episodes, or None if there are none."""
