"""Deterministic policies whose continuous actions are mapped to discrete ones by a fixed rule."""

from abc import abstractmethod

from pydantic import Field
from torch import Tensor

from simyard.nn.distributions import convert_uniform_to_normal
from simyard.policies.base import (
    ActionSample,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
    select_actions,
)
from simyard.policies.layers import build_categoricals
from simyard.specs import EnvSpec

EXPLORATION_NOISE = "exploration_noise"  # The key of the noise in the hidden state.
RAW = "continuous_actions"  # The key of the continuous actions among a rollout's actions.


class DeterministicSettings(PolicySettings):
    """The exploration noise settings of a `DeterministicPolicy`."""

    noise_std: float = Field(0.2, ge=0, le=2)
    """The standard deviation of each increment of the Ornstein-Uhlenbeck exploration noise."""
    noise_decay: float = Field(0.15, ge=0, le=1)
    """The fraction by which that noise decays per step."""


class DeterministicPolicy(Policy):
    """A DDPG-style actor and critic.

    The hidden state is the exploration noise, which is zero at episode starts and in greedy mode.
    """

    def __init__(self, spec: EnvSpec, width: int, settings: DeterministicSettings) -> None:
        super().__init__(spec)
        self.hidden_sizes, self.noise_size = {EXPLORATION_NOISE: width}, width
        self._noise_std, self._noise_decay = settings.noise_std, settings.noise_decay

    @abstractmethod
    def compute_raw_actions(self, inputs: PolicyInput) -> Tensor:
        """Return the continuous actions before the tanh, shaped [time, envs, agents, width]."""

    @abstractmethod
    def compute_q_values(self, inputs: PolicyInput, raw_actions: Tensor) -> Tensor:
        """Return the joint action's Q-values, shaped [time, envs, agents], with 0 if dead."""

    @abstractmethod
    def compute_action_scores(self, inputs: PolicyInput, raw_actions: Tensor) -> dict[str, Tensor]:
        """Score how well each discrete action matches `raw_actions`, by head. Higher is better."""

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Return the noise-free action scores as logits, and the Q-values as values."""
        raw_actions = self.compute_raw_actions(inputs).tanh()
        return PolicyOutput(
            build_categoricals(self.compute_action_scores(inputs, raw_actions), inputs.masks),
            self.compute_q_values(inputs, raw_actions),
            hidden_state,
        )

    def act(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor | None
    ) -> ActionSample:
        """Select the best-scoring legal actions, adding exploration noise if given `noise`."""
        raw_actions = self.compute_raw_actions(inputs).tanh()
        if noise is not None:
            previous = hidden_state[EXPLORATION_NOISE] * ~inputs.episode_start[0, :, None, None]
            increment = convert_uniform_to_normal(noise[0]) * self._noise_std
            exploration_noise = previous * (1 - self._noise_decay) + increment
            hidden_state = {EXPLORATION_NOISE: exploration_noise}
            raw_actions = (raw_actions + exploration_noise).clamp_(-1, 1)
        zeros = raw_actions.new_zeros(inputs.alive.shape)
        scores = self.compute_action_scores(inputs, raw_actions)
        actions = select_actions(build_categoricals(scores, inputs.masks))
        return ActionSample(actions | {RAW: raw_actions}, zeros, zeros, hidden_state)
