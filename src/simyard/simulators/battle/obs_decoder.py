"""Decodes a battle's normalized state vector into game units."""

from dataclasses import dataclass

import numpy as np

from simyard.simulators.battle.scenario import Scenario
from simyard.specs import Array


@dataclass(frozen=True)
class TeamState:
    """One team in a batch of envs. Arrays have leading shape [envs, units]; dead units are zero."""

    type_index: Array  # Indices into Scenario.unit_types.
    positions: Array  # [envs, units, 2]
    health: Array
    shield: Array
    cooldown_or_energy: Array  # The cooldown is in game loops. Zero for enemies.

    @property
    def alive(self) -> Array:
        """Whether each unit is alive."""
        return self.health > 0


class StateDecoder:
    """Decodes the observation `state` of one scenario."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        battle_map, units = scenario.map, scenario.unit_types.values()
        self._map_size = np.array([len(battle_map.rows[0]), len(battle_map.rows)])
        self._scales = np.array(
            [(unit.health, unit.shield, unit.cooldown_or_energy_scale) for unit in units]
        )

    def __call__(self, state: Array) -> tuple[TeamState, TeamState]:
        """Return the allies and the enemies encoded in `state`, shaped [envs, state size]."""
        scenario, teams = self._scenario, []
        for unit_count, features, types, names in zip(
            (scenario.ally_count, scenario.enemy_count),
            (scenario.ally_features, scenario.enemy_features),
            (scenario.ally_types, scenario.enemy_types),
            scenario.map.team_unit_names,
            strict=True,
        ):
            rows, state = np.split(state, [unit_count * len(features)], axis=1)
            teams.append(
                self._decode_team(
                    rows.reshape(-1, unit_count, len(features)), features, types, names
                )
            )
        return teams[0], teams[1]

    def _decode_team(
        self, rows: Array, features: list[str], types: list[str], names: set[str]
    ) -> TeamState:
        def get_column(name: str) -> Array:
            return rows[..., features.index(name)] if name in features else rows[..., 0] * 0

        type_indices = np.array(
            [list(self._scenario.unit_types).index(name) for name in types or names]
        )
        type_index = type_indices[rows[..., -len(type_indices) :].argmax(axis=-1)]
        max_health, max_shield, cooldown_or_energy_scale = np.moveaxis(
            self._scales[type_index], -1, 0
        )
        offset = np.stack([get_column("rel_x"), get_column("rel_y")], axis=-1)
        playable_size = self._map_size - 2 * self._scenario.map.border
        return TeamState(
            type_index=type_index,
            positions=self._map_size / 2 + offset * playable_size,
            health=get_column("health") * max_health,
            shield=get_column("shield") * max_shield,
            cooldown_or_energy=get_column("energy/cooldown") * cooldown_or_energy_scale,
        )
