"""BiCNet as published by Peng et al. (2017), for the battle simulator.

The actor and the critic each have a GRU over the agent axis. A continuous action has three
components: attack or move, an angle and a distance.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from simyard import simulators
from simyard.errors import OptionError
from simyard.nn.linear import LOGITS_GAIN, make_output_linear
from simyard.nn.packing import pack_members
from simyard.policies.base import POLICIES, HiddenState, Policy, PolicyInput
from simyard.policies.bicnet.communication import BidirectionalGruLayer
from simyard.policies.bicnet.deterministic import DeterministicPolicy, DeterministicSettings
from simyard.policies.bicnet.relay_metrics import METRICS, compute_message_variance
from simyard.policies.encoder import Encoder
from simyard.simulators.battle.obs_decoder import StateDecoder
from simyard.simulators.battle.scenario import FIRST_TARGET, MOVE_DIRECTIONS, NORTH, Scenario
from simyard.specs import Array, EnvSpec

RAW_ACTION_WIDTH = 3
SCORE_OFFSET = 10.0  # Exceeds any distance or cosine, so it orders the action types.


@POLICIES.register("bicnet_paper")
class PaperSettings(DeterministicSettings):
    """The settings of `PaperBicnetPolicy`."""

    width: int = Field(128, ge=1, le=8192)
    """The width of each agent's encoding, in the actor and in the critic."""
    message_width: int = Field(64, ge=1, le=2048)
    """The width of a message in one direction."""

    initial_attack_bias: float = Field(0.5, ge=-3, le=3)
    """The initial bias toward attacking, without which early defeats teach the team to flee."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env is not a battle."""
        if simulators.parse_env_id(spec.env_id)[0] != "battle":
            raise OptionError(f"policy {self.kind} aims at units, so it cannot play {spec.env_id}")
        return PaperBicnetPolicy(spec, self)


class BicnetNetwork(nn.Module):
    """An encoder, a bidirectional GRU over agents and a linear head: the actor or the critic."""

    def __init__(
        self,
        spec: EnvSpec,
        settings: PaperSettings,
        obs_keys: Sequence[str],
        extra_width: int,
        outputs: int,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(spec, obs_keys, settings.width, extra_width=extra_width)
        self.communication_layer = BidirectionalGruLayer(
            settings.width, settings.message_width, spec.agents
        )
        self.communication_layer.gru.has_relu_inputs = True
        self.head = make_output_linear(
            settings.width + 2 * settings.message_width, outputs, LOGITS_GAIN
        )

    def forward(self, inputs: PolicyInput, *extra_inputs: Tensor) -> Tensor:
        """Return the head's outputs, shaped [time, envs, agents, outputs]."""
        packed_agents = pack_members(inputs.alive)
        encoding = self.encoder(inputs, packed_agents, extra_inputs=extra_inputs)
        context = self.communication_layer(encoding, packed_agents).context
        return packed_agents.unpack_rows(self.head(torch.cat([encoding, context], dim=1)))

    def compute_messages(self, inputs: PolicyInput) -> Tensor:
        """Return the messages sent, shaped [time, envs, agents, n]."""
        packed_agents = pack_members(inputs.alive)
        encoding = self.encoder(inputs, packed_agents)
        return packed_agents.unpack_rows(self.communication_layer(encoding, packed_agents).messages)


class PaperBicnetPolicy(DeterministicPolicy):
    """BiCNet with a deterministic actor and a Q-value critic that also reads the state."""

    METRIC_DEFINITIONS = METRICS
    obs_keys = ("agent", "state")

    def __init__(self, spec: EnvSpec, settings: PaperSettings) -> None:
        super().__init__(spec, RAW_ACTION_WIDTH, settings)
        self._scenario = scenario = Scenario.from_spec(spec)
        self._read_state, units = StateDecoder(scenario), scenario.unit_types.values()
        self._is_healer = np.array([unit.healer is not None for unit in units])
        self._target_range = np.array([scenario.get_target_range(unit) for unit in units])
        self._move_directions = nn.Buffer(
            torch.tensor(MOVE_DIRECTIONS, dtype=torch.float32), persistent=False
        )
        self.actor = BicnetNetwork(spec, settings, ["agent"], 0, RAW_ACTION_WIDTH)
        nn.init.constant_(self.actor.head.bias[0], settings.initial_attack_bias)
        self.critic = BicnetNetwork(spec, settings, self.obs_keys, RAW_ACTION_WIDTH, 1)

    def preprocess_obs(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute each target's offset from each agent, in units of the agent's target range.

        Only `compute_action_scores` reads the offsets, and only those of legal targets matter.
        """
        allies, enemies = self._read_state(obs["state"])
        target_count = self._scenario.action_count - FIRST_TARGET
        ally_positions, enemy_positions = (
            army.positions.take(range(target_count), 1, mode="clip") for army in (allies, enemies)
        )
        targets = np.where(
            self._is_healer[allies.type_index, None, None],
            ally_positions[:, None],
            enemy_positions[:, None],
        )
        offsets = (targets - allies.positions[:, :, None]) / self._target_range[
            allies.type_index, None, None
        ]
        return {"targets": offsets.astype(np.float32)}

    def preprocess_tensors(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the offsets of `preprocess_obs` in torch, for an export."""
        scenario, battle_map = self._scenario, self._scenario.map
        sizes = (len(battle_map.rows[0]), len(battle_map.rows))
        playable_size = torch.tensor(sizes) - 2 * battle_map.border
        target_indices = torch.arange(scenario.action_count - FIRST_TARGET)
        teams, candidates, start = [], [], 0
        for unit_count, features in (
            (scenario.ally_count, scenario.ally_features),
            (scenario.enemy_count, scenario.enemy_features),
        ):
            rows = obs["state"].narrow(1, start, unit_count * len(features))
            start += rows.shape[1]
            rows = torch.unflatten(rows, 1, (unit_count, len(features)))
            positions = rows.narrow(2, features.index("rel_x"), 2) * playable_size
            teams.append((rows, positions))
            candidates.append(positions[:, None, target_indices.clamp(max=unit_count - 1)])
        ally_rows, ally_positions = teams[0]
        names = scenario.ally_types or battle_map.team_unit_names[0]
        kinds = [list(scenario.unit_types).index(name) for name in names]
        columns = ally_rows[..., -len(kinds) :].argmax(-1)[..., None, None]
        targets = torch.where(
            torch.tensor(self._is_healer[kinds])[columns], candidates[0], candidates[1]
        )
        ranges = torch.tensor(self._target_range[kinds], dtype=torch.float32)[columns]
        return {"targets": (targets - ally_positions[:, :, None]) / ranges}

    def compute_raw_actions(self, inputs: PolicyInput) -> Tensor:
        """Return the actor's outputs before the tanh."""
        raw_actions: Tensor = self.actor(inputs)
        return raw_actions

    def compute_q_values(self, inputs: PolicyInput, raw_actions: Tensor) -> Tensor:
        """Return the critic's Q-value of `raw_actions` for each agent."""
        values: Tensor = self.critic(inputs, raw_actions)
        return values[..., 0]

    def compute_action_scores(self, inputs: PolicyInput, raw_actions: Tensor) -> dict[str, Tensor]:
        """Score an attack's targets by distance to the aim point. With no legal target, move."""
        attack, angle, distance = torch.split(raw_actions, 1, dim=-1)
        heading = torch.cat([(math.pi * angle).cos(), (math.pi * angle).sin()], dim=-1)
        aim_point = heading * (distance + 1) / 2
        target_distances = (inputs.features["targets"] - aim_point.unsqueeze(-2)).norm(dim=-1)
        move_scores = (heading.unsqueeze(-2) * self._move_directions).sum(-1)
        idle_scores = raw_actions.new_full((*inputs.alive.shape, NORTH), -2 * SCORE_OFFSET)
        targets = torch.where(attack >= 0, SCORE_OFFSET, -SCORE_OFFSET) - target_distances
        return {"action": torch.cat([idle_scores, move_scores, targets], dim=-1)}

    def compute_messages(self, inputs: PolicyInput, hidden_state: HiddenState) -> Tensor:
        """Return the actor's messages."""
        return self.actor.compute_messages(inputs)

    def compute_diagnostics(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> dict[str, Tensor]:
        """Compute the variance of the actor's messages."""
        return compute_message_variance(inputs, self.actor.compute_messages(inputs))

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of both heads."""
        return [*self.actor.head.parameters(), *self.critic.head.parameters()]
