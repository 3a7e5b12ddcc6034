"""A policy for any env: any observations, any actions, and any number of agents."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.linear import LinearReluStack, make_linear, make_output_linear
from simyard.nn.packing import PackedBatch, PaddedBatch, pack_members
from simyard.policies.action_heads import ActionHeads
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)
from simyard.policies.encoder import validate_observation_names
from simyard.policies.layers import CRITIC_GRU_STATE, GRU_STATE, AgentGru
from simyard.policies.observation_encoder import ObservationEncoder
from simyard.policies.protocols import AllReduceMean
from simyard.specs import EnvSpec

# The shared observations, or the roots of their dotted keys, that only the critic takes.
GLOBAL_STATE_KEYS = ("state", "agent_state")


@POLICIES.register("general")
class GeneralSettings(PolicySettings):
    """The settings of `GeneralPolicy`."""

    width: int = Field(128, ge=1, le=8192)
    """The number of units in each hidden layer."""
    depth: int = Field(2, ge=1, le=32)
    """The number of hidden layers in each of the actor and the critic."""
    memory: int = Field(0, ge=0, le=8192)
    """The hidden size of a GRU over time after the hidden layers. With 0, there is no GRU."""
    initial_std: float | None = Field(None, gt=0)
    """The initial standard deviation of a continuous action, as a fraction of half its range.

    The default is 0.5 divided by the square root of the number of continuous components.
    """
    obs_keys: list[str] | None = Field(None, min_length=1)
    """The observations of both networks. The default is all except the global state."""
    critic_obs_keys: list[str] | None = None
    """The additional observations of the critic. The default is the global state."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if an observation is unknown or there is none."""
        validate_observation_names("obs_keys", self.obs_keys, spec.obs)
        validate_observation_names("critic_obs_keys", self.critic_obs_keys, spec.obs)
        state_keys = [
            name
            for name, field in spec.obs.items()
            if not field.per_agent and name.split(".")[0] in GLOBAL_STATE_KEYS
        ]
        actor_keys = self.obs_keys or [name for name in spec.obs if name not in state_keys]
        if not actor_keys:
            raise OptionError(
                f"{spec.env_id} has no observation for the actor; set policy.obs_keys"
            )
        critic_keys = state_keys if self.critic_obs_keys is None else self.critic_obs_keys
        critic_keys = [name for name in critic_keys if name not in actor_keys]
        return GeneralPolicy(spec, self, actor_keys, critic_keys)


class ObservationGroup(ObservationEncoder):
    """Encodes observations that are either all per agent, or all shared by the team."""

    def __init__(self, spec: EnvSpec, names: Sequence[str]) -> None:
        super().__init__({name: spec.obs[name] for name in names})
        self.per_agent = spec.obs[names[0]].per_agent

    def list_rows(self, inputs: PolicyInput, packed_agents: PackedBatch) -> list[Tensor]:
        """Return the observations, with a row for each packed agent, or else for each team."""
        observations = [inputs.features[name] for name in self.names]
        if self.per_agent:
            shape = packed_agents.shape
            return [packed_agents.pack_rows(obs.reshape(*shape, -1)) for obs in observations]
        return [obs.reshape(packed_agents.set_count, -1) for obs in observations]


class Trunk(nn.Module):
    """The hidden layers of the actor or of the critic."""

    def __init__(
        self,
        groups: Sequence[ObservationGroup],
        agent_count: int,
        settings: GeneralSettings,
        state_key: str,
    ) -> None:
        super().__init__()
        width, memory = settings.width, settings.memory
        self._per_agent = [group.per_agent for group in groups]
        self.input_layers = nn.ModuleList(make_linear(group.width, width) for group in groups)
        self.agent_embedding = (
            nn.Parameter(torch.zeros(agent_count, width)) if agent_count > 1 else None
        )
        self.hidden_layers = LinearReluStack([width] * settings.depth)
        self.rnn = AgentGru(width, memory, True, state_key) if memory else None

    def forward(
        self,
        encodings: Sequence[Tensor],
        packed_agents: PackedBatch,
        episode_start: Tensor,
        hidden_state: HiddenState,
    ) -> tuple[Tensor, HiddenState]:
        """Map the groups' `encodings` to a row for each packed agent, and the next hidden state."""
        terms = [
            layer.forward(rows) if per_agent else packed_agents.broadcast_to_rows(layer(rows))
            for layer, rows, per_agent in zip(
                self.input_layers, encodings, self._per_agent, strict=True
            )
        ]
        if self.agent_embedding is not None:
            embeddings = self.agent_embedding.expand(*packed_agents.shape, -1)
            terms.append(packed_agents.pack_rows(embeddings))
        hidden = self.hidden_layers.forward(sum(terms[1:], terms[0]).relu())
        if self.rnn:
            return self.rnn.forward(hidden, packed_agents, episode_start, hidden_state)
        return hidden, hidden_state


class GeneralPolicy(Policy):
    """Separate actor and critic networks over shared encoders. All agents share the weights."""

    def __init__(
        self,
        spec: EnvSpec,
        settings: GeneralSettings,
        actor_keys: Sequence[str],
        critic_keys: Sequence[str],
    ) -> None:
        """Give the actor the observations `actor_keys`, and the critic `critic_keys` too."""
        super().__init__(spec)
        self.obs_keys = tuple(dict.fromkeys([*actor_keys, *critic_keys]))
        if settings.memory:
            self.hidden_sizes = dict.fromkeys([GRU_STATE, CRITIC_GRU_STATE], settings.memory)
        actor_groups = _group_observations(spec, actor_keys)
        self._groups = actor_groups + _group_observations(spec, critic_keys)
        self.encoders = nn.ModuleList(self._groups)
        self.actor = Trunk(actor_groups, spec.agents, settings, GRU_STATE)
        self.critic = Trunk(self._groups, spec.agents, settings, CRITIC_GRU_STATE)
        output_width = settings.memory or settings.width
        self.heads = ActionHeads(output_width, spec, settings.initial_std)
        self.value_layer = make_output_linear(output_width, 1, gain=1)

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the distributions, the values and the hidden state after the last step."""
        # A compiled convolution needs a static batch size.
        has_images = any(group.has_images for group in self._groups)
        agents = PaddedBatch(inputs.alive) if has_images else pack_members(inputs.alive)
        encodings = [group.forward(group.list_rows(inputs, agents)) for group in self._groups]
        actor_encodings = encodings[: len(self.actor.input_layers)]
        starts = inputs.episode_start
        actor_rows, hidden_state = self.actor(actor_encodings, agents, starts, hidden_state)
        critic_rows, hidden_state = self.critic(encodings, agents, starts, hidden_state)
        value = agents.unpack_rows(self.value_layer(critic_rows))[..., 0]
        return PolicyOutput(self.heads(actor_rows, inputs.masks, agents), value, hidden_state)

    def update_normalization(self, inputs: PolicyInput, mean: AllReduceMean) -> None:
        """Update the observation statistics from the living agents' steps."""
        for group in self._groups:
            is_present = inputs.alive if group.per_agent else inputs.alive.any(-1)
            rows = group.list_rows(inputs, PaddedBatch(inputs.alive))
            group.update_normalization(rows, mean, is_present.flatten())

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layers and the agent embeddings."""
        embeddings = [self.actor.agent_embedding, self.critic.agent_embedding]
        return [
            *self.heads.parameters(),
            *self.value_layer.parameters(),
            *(embedding for embedding in embeddings if embedding is not None),
        ]


def _group_observations(spec: EnvSpec, names: Sequence[str]) -> list[ObservationGroup]:
    agent_names = [name for name in dict.fromkeys(names) if spec.obs[name].per_agent]
    team_names = [name for name in dict.fromkeys(names) if name not in agent_names]
    return [ObservationGroup(spec, group) for group in (agent_names, team_names) if group]
