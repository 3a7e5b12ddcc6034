"""Separate actor and critic MLPs, as used in feedback-based tree search."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.linear import LOGITS_GAIN, RELU_GAIN, make_linear, make_output_linear
from simyard.policies.actor_critic import SeparateActorCritic
from simyard.policies.base import POLICIES, Policy, PolicyInput, PolicySettings
from simyard.policies.encoder import concatenate_features, select_agent_observations
from simyard.specs import EnvSpec

Widths = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(min_length=1, max_length=32)]
HIDDEN_GAINS = {"selu": 1.0, "relu": RELU_GAIN}  # by activation


@POLICIES.register("twin")
class SeparateMlpSettings(PolicySettings):
    """The settings of `SeparateMlpPolicy`."""

    actor_widths: Widths = Field([64] * 5)
    """The number of units in each hidden layer of the actor."""
    critic_widths: Widths = Field([64] * 2)
    """The number of units in each hidden layer of the critic."""
    activation: Literal["selu", "relu"] = "selu"
    """The activation function after each hidden layer."""
    initial_action_probabilities: list[Annotated[float, Field(gt=0)]] | None = None
    """The relative probability of each action at initialization. The default is uniform."""
    obs_keys: list[str] | None = None
    """The observations of both networks. The default is all per-agent observations."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError for a wrong count of initial probabilities."""
        action_count = sum(spec.heads.values())
        if (
            self.initial_action_probabilities is not None
            and len(self.initial_action_probabilities) != action_count
        ):
            raise OptionError(
                f"policy.initial_action_probabilities has"
                f" {len(self.initial_action_probabilities)} numbers,"
                f" and {spec.env_id} has {action_count} actions"
            )
        return SeparateMlpPolicy(spec, self)


class FeedForwardNetwork(nn.Module):
    """An MLP whose linear output layer is initialized with `gain`."""

    def __init__(self, widths: Sequence[int], outputs: int, activation: str, gain: float) -> None:
        super().__init__()
        self._uses_relu, hidden_gain = activation == "relu", HIDDEN_GAINS[activation]
        self.hidden = nn.ModuleList(make_linear(*pair, hidden_gain) for pair in pairwise(widths))
        self.output = make_output_linear(widths[-1], outputs, gain)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [rows, widths[0]] to [rows, outputs]."""
        # A search runs this on a few rows, where `Module.__call__` costs as much as a layer.
        for layer in self.hidden:
            if self._uses_relu:
                rows = layer.forward(rows, negative_slope=0.0)
            else:
                rows = torch.selu_(layer.forward(rows))
        return self.output.forward(rows)


class SeparateMlpPolicy(SeparateActorCritic):
    """An actor MLP and a critic MLP that read the same observations."""

    def __init__(self, spec: EnvSpec, settings: SeparateMlpSettings) -> None:
        super().__init__(spec)
        self.obs_keys, self._heads = select_agent_observations(spec, settings.obs_keys), spec.heads
        input_width = sum(math.prod(spec.obs[name].shape[1:]) for name in self.obs_keys)
        action_count, activation = sum(spec.heads.values()), settings.activation
        self.actor = FeedForwardNetwork(
            [input_width, *settings.actor_widths], action_count, activation, LOGITS_GAIN
        )
        self.critic = FeedForwardNetwork(
            [input_width, *settings.critic_widths], 1, activation, LOGITS_GAIN
        )
        if settings.initial_action_probabilities:
            with torch.no_grad():
                self.actor.output.bias.copy_(
                    torch.tensor(settings.initial_action_probabilities).log()
                )

    def compute_logits(self, inputs: PolicyInput) -> dict[str, Tensor]:
        """Return unmasked logits by head, shaped [time, envs, agents, choices]."""
        outputs = self.actor.forward(self._flatten_observations(inputs))
        outputs = outputs.view(*inputs.alive.shape, -1)
        if len(self._heads) == 1:
            return dict.fromkeys(self._heads, outputs)
        parts = torch.split(outputs, list(self._heads.values()), dim=-1)
        return dict(zip(self._heads, parts, strict=True))

    def compute_value(self, inputs: PolicyInput) -> Tensor:
        """Return the critic's values, shaped [time, envs, agents]."""
        return self.critic.forward(self._flatten_observations(inputs)).view(inputs.alive.shape)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of both output layers."""
        return [*self.actor.output.parameters(), *self.critic.output.parameters()]

    def _flatten_observations(self, inputs: PolicyInput) -> Tensor:
        return concatenate_features(
            [inputs.features[name].reshape(inputs.alive.numel(), -1) for name in self.obs_keys]
        )
