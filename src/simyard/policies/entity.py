"""A battle policy with an entity encoder and per-target logits.

It is invariant to the order of the other units, and scores each attack from its own target's
features, so one set of weights serves any team size. Its logits can also be trained as Q-values.
"""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard import simulators
from simyard.errors import OptionError
from simyard.nn.attention import Attention, AttentionOutput, MemberEncoder
from simyard.nn.distributions import MaskedCategorical
from simyard.nn.linear import LinearReluStack, make_linear, make_output_linear
from simyard.nn.packing import PackedBatch, pack_members
from simyard.nn.set_decoder import Decoder, MemberInputs
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)
from simyard.policies.layers import GRU_STATE, AgentGru, Heads
from simyard.policies.q_network import require_single_discrete_head
from simyard.simulators.battle.scenario import FIRST_TARGET, Scenario
from simyard.specs import EnvSpec

OBS_KEY = "agent"
COUNT_SCALE = 0.2  # of the numbers of units in sight, which attention's weighted mean would lose


@POLICIES.register("entity")
class EntitySettings(PolicySettings):
    """The settings of `EntityPolicy`."""

    width: int = Field(128, ge=1, le=8192)
    """The number of units in each hidden layer."""
    depth: int = Field(2, ge=1, le=32)
    """The number of hidden layers after the entity encoders."""
    entity_width: int = Field(32, ge=1, le=1024)
    """The size of a unit's embedding."""
    heads: int = Field(4, ge=1, le=64)
    """The number of attention heads over the units in sight. It must divide entity_width."""
    memory: int = Field(0, ge=0, le=8192)
    """The hidden size of a GRU over time after the hidden layers. With 0, there is no GRU."""
    team_critic: bool = False
    """Whether values also depend on the other living agents' features. Actions never do."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env is not a battle."""
        if simulators.parse_env_id(spec.env_id)[0] != "battle":
            raise OptionError(
                f"policy {self.kind} reads a battle's units, so it cannot play {spec.env_id};"
                " set policy.kind to mlp or q_network"
            )
        if self.entity_width % self.heads:
            raise OptionError(
                f"policy.heads = {self.heads} must divide entity_width = {self.entity_width}"
            )
        require_single_discrete_head(spec, f"policy {self.kind}")
        return EntityPolicy(spec, self)


class EncodedUnits(NamedTuple):
    """One team's units in each agent's sight."""

    sets: PackedBatch  # [agent rows, units]
    features: Tensor  # [rows of `sets`, n]
    attention: AttentionOutput


class UnitEncoder(nn.Module):
    """Embeds the units of one team that an agent sees, and attends over them."""

    def __init__(self, feature_count: int, settings: EntitySettings) -> None:
        super().__init__()
        self.embedding = make_linear(feature_count, settings.entity_width)
        self.attention = Attention(settings.entity_width, settings.heads)

    def forward(self, queries: Tensor, table: Tensor, is_visible: Tensor) -> EncodedUnits:
        """Encode `table`, shaped [agent rows, units, features]."""
        sets = pack_members(is_visible)
        features = sets.pack_rows(table)
        encoder = MemberEncoder(self.embedding.weight, self.embedding.bias, 0)
        return EncodedUnits(sets, features, self.attention(queries, features, sets, encoder))


class TeamCritic(nn.Module):
    """Values each agent from its own features and the mean of all living agents' features."""

    def __init__(self, feature_count: int, width: int) -> None:
        super().__init__()
        self.agent_layer = make_linear(feature_count, width, gain=1)
        self.team_layer = make_linear(feature_count + 1, width, gain=1)
        self.output = make_output_linear(width, 1, gain=1)

    def forward(self, features: Tensor, agents: PackedBatch) -> Tensor:
        """Return a value for each row of `agents`, from `features` shaped [rows, n]."""
        living_counts = agents.present.reshape(agents.set_count, -1).sum(1, keepdim=True)
        means = agents.sum_segments(features) / living_counts.clamp(min=1)
        team_terms = self.team_layer(torch.cat([means, living_counts / agents.max_size], dim=1))
        hidden = self.agent_layer(features) + agents.broadcast_to_rows(team_terms)
        values: Tensor = self.output(hidden.relu())
        return values[:, 0]


class EntityPolicy(Policy):
    """Attends over the enemies and the allies in sight, and scores each of them as a target."""

    def __init__(self, spec: EnvSpec, settings: EntitySettings) -> None:
        super().__init__(spec)
        self._scenario = scenario = Scenario.from_spec(spec)
        (self._head,) = spec.heads
        self.obs_keys = (OBS_KEY,)
        self.hidden_sizes = {GRU_STATE: settings.memory} if settings.memory else {}
        width, entity_width = settings.width, settings.entity_width
        # The observation's parts: moves, enemies, other allies, and the agent's own features.
        self._part_sizes = [
            scenario.move_width,
            scenario.enemy_count * scenario.enemy_width,
            (scenario.ally_count - 1) * scenario.ally_width,
        ]
        self._part_sizes.append(spec.obs[OBS_KEY].shape[-1] - sum(self._part_sizes))

        own_size = scenario.move_width + self._part_sizes[-1] + 2
        self.own_encoder = LinearReluStack([own_size, entity_width])
        self.enemy_encoder = UnitEncoder(scenario.enemy_width, settings)
        self.ally_encoder = UnitEncoder(scenario.ally_width, settings)
        self.trunk = LinearReluStack([3 * entity_width, *[width] * settings.depth])
        self.rnn = (
            AgentGru(width, settings.memory, has_relu_inputs=True) if settings.memory else None
        )
        hidden_width = settings.memory or width
        # After the actions without a target comes one logit that all targets share.
        self.heads = Heads(hidden_width, {self._head: FIRST_TARGET + 1})
        self.attack_decoder = Decoder(hidden_width, scenario.enemy_width, entity_width, 1, 0)
        self.heal_decoder = None
        if scenario.has_healers:
            self.heal_decoder = Decoder(hidden_width, scenario.ally_width, entity_width, 1, 0)
        self.critic = TeamCritic(hidden_width, width) if settings.team_critic else None

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the logits, the values and the hidden state after the last step."""
        scenario, packed_agents = self._scenario, pack_members(inputs.alive)
        obs = packed_agents.pack_rows(inputs.features[OBS_KEY])
        moves, enemies, allies, own = torch.split(obs, self._part_sizes, dim=1)
        enemies = torch.unflatten(enemies, 1, (scenario.enemy_count, scenario.enemy_width))
        allies = torch.unflatten(allies, 1, (scenario.ally_count - 1, scenario.ally_width))
        # An enemy's row starts with whether it is in range and its distance, an ally's with a 1.
        sees_enemy, sees_ally = enemies[..., 0] + enemies[..., 1] > 0, allies[..., 0] > 0
        counts = torch.stack([sees_enemy.sum(1), sees_ally.sum(1)], dim=1) * COUNT_SCALE

        queries = self.own_encoder(torch.cat([moves, own, counts], dim=1))
        enemy_units = self.enemy_encoder(queries, enemies, sees_enemy)
        ally_units = self.ally_encoder(queries, allies, sees_ally)
        summaries = [queries, enemy_units.attention.outputs, ally_units.attention.outputs]
        hidden = self.trunk(torch.cat(summaries, dim=1))
        if self.rnn:
            hidden, hidden_state = self.rnn(
                hidden, packed_agents, inputs.episode_start, hidden_state
            )

        head_logits, value = self.heads(hidden)
        target_logits = self._score_units(self.attack_decoder, hidden, enemy_units)
        if self.heal_decoder:
            target_logits = self._add_heal_logits(
                target_logits, hidden, ally_units, own, packed_agents.member_indices
            )
        move_logits, shared_logit = head_logits[self._head].split([FIRST_TARGET, 1], dim=1)
        # Adding the value changes no probability, and makes Q-values a dueling network's.
        logits = torch.cat([move_logits, target_logits + shared_logit], dim=1) + value[:, None]
        if self.critic:
            value = self.critic(hidden, packed_agents)
        distribution = MaskedCategorical(
            packed_agents.unpack_rows(logits), inputs.masks[self._head]
        )
        return PolicyOutput(
            {self._head: distribution}, packed_agents.unpack_rows(value), hidden_state
        )

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layers."""
        layers: list[nn.Module] = [self.heads, self.attack_decoder.output]
        if self.heal_decoder:
            layers.append(self.heal_decoder.output)
        if self.critic:
            layers.append(self.critic.output)
        return [parameter for layer in layers for parameter in layer.parameters()]

    def _score_units(self, decoder: Decoder, hidden: Tensor, units: EncodedUnits) -> Tensor:
        """Return a logit for each agent row and unit, which is 0 for a unit out of sight."""
        _, embeddings, weights = units.attention
        inputs = MemberInputs(embeddings, units.features, weights[:, :0])
        return units.sets.unpack_rows(decoder(hidden, inputs, units.sets))

    def _add_heal_logits(
        self,
        attack_logits: Tensor,
        hidden: Tensor,
        ally_units: EncodedUnits,
        own_features: Tensor,
        agent_indices: Tensor,
    ) -> Tensor:
        """Return the target logits, in which a healer's target i is ally i and not enemy i."""
        assert self.heal_decoder is not None
        target_count = self._scenario.action_count - FIRST_TARGET
        ally_logits = self._score_units(self.heal_decoder, hidden, ally_units)
        ally_logits = _pad_columns(ally_logits, target_count)
        # An observation omits the agent itself, so later allies are one row earlier.
        targets = torch.arange(target_count, device=hidden.device)
        heal_logits = ally_logits.gather(1, targets - (targets > agent_indices[:, None]).long())
        attack_logits = _pad_columns(attack_logits, target_count)
        return heal_logits.where(self._find_healers(own_features), attack_logits)

    def _find_healers(self, own_features: Tensor) -> Tensor:
        """Return whether each agent is a healer, shaped [rows, 1], from its type's column."""
        scenario = self._scenario
        first_column = scenario.own_width - len(scenario.ally_types)
        is_healer = torch.zeros_like(own_features[:, :1], dtype=torch.bool)
        for column, name in enumerate(scenario.ally_types, first_column):
            if name in scenario.unit_types and scenario.unit_types[name].healer:
                is_healer = is_healer | (own_features[:, column, None] > 0)
        return is_healer


def _pad_columns(rows: Tensor, column_count: int) -> Tensor:
    """Append columns of zeros. Unlike torch's `pad`, this traces with an unknown row count."""
    return torch.cat([rows, rows.new_zeros(rows.shape[0], column_count - rows.shape[1])], dim=1)
