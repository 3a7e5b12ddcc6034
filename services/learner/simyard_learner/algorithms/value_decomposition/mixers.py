"""Mixers, which combine the agents' Q-values into the values that are fitted to the rewards.

Each takes Q-values shaped [time, envs, agents], and returns [time, envs, 1] for a team value or
[time, envs, agents] for individual ones.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simyard.errors import OptionError, format_unknown_name
from simyard.nn.cpu_matmul import Linear
from simyard.nn.linear import Float32Linear
from simyard.policies import PolicyInput
from simyard.policies.encoder import concatenate_features
from simyard.specs import EnvSpec
from simyard_learner.algorithms.advantages import fill_dead_agent_values
from simyard_learner.algorithms.value_decomposition.settings import ValueDecompositionSettings


class Mixer(nn.Module):
    """The base class of mixers."""

    obs_keys: Sequence[str] = ()
    """The observations that the mixer reads."""


class IndependentMixer(Mixer):
    """IQL (Tampuu et al., 2017): each agent's Q-value is fitted to its own reward."""

    def __init__(self, rewards_dead_agents: bool) -> None:
        super().__init__()
        self._rewards_dead_agents = rewards_dead_agents

    def forward(self, q_values: Tensor, inputs: PolicyInput) -> Tensor:
        """Return each agent's Q-value, or for a dead agent the value of its later rewards."""
        return fill_dead_agent_values(q_values, inputs.alive, self._rewards_dead_agents)


class SumMixer(Mixer):
    """VDN (Sunehag et al., 2018)."""

    def forward(self, q_values: Tensor, inputs: PolicyInput) -> Tensor:
        """Return the sum of the living agents' Q-values."""
        return (q_values * inputs.alive).sum(-1, keepdim=True)


class QmixMixer(Mixer):
    """QMIX (Rashid et al., 2018): a network whose non-negative weights depend on the state."""

    def __init__(self, spec: EnvSpec, settings: ValueDecompositionSettings) -> None:
        super().__init__()
        team_keys = [name for name, field in spec.obs.items() if not field.per_agent]
        self.obs_keys = settings.mixer_reads or team_keys or list(spec.obs)
        state_size = sum(math.prod(spec.obs[name].shape) for name in self.obs_keys)
        width, hypernetwork_width = settings.mixer_width, settings.hypernetwork_width
        # The three hypernetworks' first layers are one product.
        self._hidden_sizes = [hypernetwork_width, hypernetwork_width, width]
        self.state_layer = Linear(state_size, sum(self._hidden_sizes))
        self.hidden_weights = Float32Linear(hypernetwork_width, spec.agents * width)
        self.hidden_biases = Float32Linear(state_size, width)
        self.output_weights = Float32Linear(hypernetwork_width, width)
        self.output_bias = Float32Linear(width, 1)

    def forward(self, q_values: Tensor, inputs: PolicyInput) -> Tensor:
        """Return the team's value, which never decreases with a living agent's Q-value."""
        step_count = inputs.episode_start.numel()
        states = concatenate_features(
            [inputs.features[name].reshape(step_count, -1) for name in self.obs_keys]
        )
        first, second, third = self.state_layer(states, 0).split(self._hidden_sizes, dim=1)
        agent_values = (q_values * inputs.alive).view(step_count, -1, 1)
        weights = self.hidden_weights(first).abs().view(step_count, q_values.shape[-1], -1)
        hidden = nn.functional.elu((agent_values * weights).sum(1) + self.hidden_biases(states))
        values = (hidden * self.output_weights(second).abs()).sum(1) + self.output_bias(third)[:, 0]
        return torch.reshape(values, (*q_values.shape[:-1], 1))

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return every parameter, since the hypernetworks' outputs must keep their scale."""
        return list(self.parameters())


def build_mixer(spec: EnvSpec, settings: ValueDecompositionSettings) -> Mixer:
    """Build the mixer that `settings` selects."""
    for name in settings.mixer_reads or ():
        if name not in spec.obs:
            message = format_unknown_name("observation", name, spec.obs)
            raise OptionError(f"value_decomposition.mixer_reads: {message}")
    match settings.mixer:
        case "none":
            return IndependentMixer(spec.rewards_dead_agents)
        case "sum":
            return SumMixer()
        case "qmix":
            return QmixMixer(spec, settings)
