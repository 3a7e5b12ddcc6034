"""The observation encoder, and linear layers with separate weights per group of agents."""

import math
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor, nn

from simyard.errors import OptionError, format_unknown_name
from simyard.nn.linear import make_linear
from simyard.nn.packing import PackedBatch, pack_members
from simyard.policies.base import PolicyInput
from simyard.specs import EnvSpec


def validate_observation_names(
    setting: str, names: Sequence[str] | None, valid_names: Collection[str]
) -> None:
    """Raise OptionError for `policy.<setting>` if any of `names` is not in `valid_names`."""
    unknown_names = set(names or ()) - set(valid_names)
    if unknown_names:
        raise OptionError(
            f"policy.{setting}: "
            + format_unknown_name("observation", min(unknown_names), valid_names)
        )


def select_agent_observations(spec: EnvSpec, names: Sequence[str] | None) -> tuple[str, ...]:
    """Validate `names` as per-agent observations, defaulting to all of those in `spec`."""
    agent_names = [name for name, field in spec.obs.items() if field.per_agent]
    validate_observation_names("obs_keys", names, agent_names)
    return tuple(names or agent_names)


class GroupedLinear(nn.Module):
    """A linear layer with separate weights for each group of agents."""

    def __init__(self, group_count: int, make_layer: Callable[[], nn.Linear]) -> None:
        super().__init__()
        self.group_layers = nn.ModuleList(make_layer() for _ in range(group_count))

    def forward(self, rows: Tensor, group_indices: Tensor | None) -> Tensor:
        """Apply each row's group's layer. `group_indices` is None if there is one group."""
        if group_indices is None:
            shared_outputs: Tensor = self.group_layers[0](rows)
            return shared_outputs
        outputs: Tensor | float = 0.0
        for group_index, layer in enumerate(self.group_layers):
            group = pack_members(group_indices == group_index)
            outputs = group.unpack_rows(layer(group.pack_rows(rows)), outputs)
        assert isinstance(outputs, Tensor)
        return outputs


class Encoder(nn.Module):
    """A linear layer and a ReLU. Team-level observations are encoded once per team."""

    def __init__(
        self,
        spec: EnvSpec,
        obs_keys: Sequence[str],
        width: int,
        group_count: int = 1,
        extra_width: int = 0,
    ) -> None:
        """Encode the observations in `obs_keys`, plus `extra_width` columns of extra inputs."""
        super().__init__()
        self._agent_obs_names = [name for name in obs_keys if spec.obs[name].per_agent]
        self._team_obs_names = [name for name in obs_keys if name not in self._agent_obs_names]
        agent_width = extra_width + sum(
            math.prod(spec.obs[name].shape[1:]) for name in self._agent_obs_names
        )
        team_width = sum(math.prod(spec.obs[name].shape) for name in self._team_obs_names)
        self.agent_layer = (
            GroupedLinear(group_count, lambda: make_linear(agent_width, width))
            if agent_width
            else None
        )
        self.team_layer = make_linear(team_width, width) if team_width else None

    def forward(
        self,
        inputs: PolicyInput,
        packed_agents: PackedBatch,
        group_indices: Tensor | None = None,
        extra_inputs: Sequence[Tensor] = (),
    ) -> Tensor:
        """Return the encoding of each living agent, shaped [rows, width]."""
        terms = []
        if self.agent_layer:
            parts = [*(inputs.features[name] for name in self._agent_obs_names), *extra_inputs]
            features = concatenate_features(
                [packed_agents.pack_rows(part.reshape(*packed_agents.shape, -1)) for part in parts]
            )
            terms.append(self.agent_layer(features, group_indices))
        if self.team_layer:
            team_count = inputs.episode_start.numel()
            features = concatenate_features(
                [inputs.features[name].reshape(team_count, -1) for name in self._team_obs_names]
            )
            terms.append(packed_agents.broadcast_to_rows(self.team_layer(features)))
        hidden: Tensor = sum(terms[1:], terms[0])
        return hidden.relu_()


def concatenate_features(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate the columns of `parts` as float32."""
    return (
        parts[0].float() if len(parts) == 1 else torch.cat([part.float() for part in parts], dim=1)
    )
