"""Observations, state and masks computed from the unit table, with all of SMACv2's features.

The simulator writes the same arrays faster, so this runs only for features that it lacks.
"""

from functools import cached_property

import numpy as np

from simyard.simulators.battle.scenario import FIRST_TARGET, STOP
from simyard.smac.queries import UnitQueries
from simyard.smac.units import COOLDOWN, ENERGY, HEALTH, SHIELD, X, Y
from simyard.specs import Array


class FeatureComputation(UnitQueries):
    """Builds each array by concatenating blocks of columns, of shape [..., columns]."""

    @cached_property
    def _in_view(self) -> Array:
        """Whether each unit, dead or alive, is in each agent's view: bool [agents, units]."""
        if self.conic_fov:
            return self._find_reachable_units(self._sight_ranges)
        in_view: Array = np.abs(self._offsets) < self._sight_ranges
        return in_view

    def _compute_masks(self, ignores_range: bool) -> Array:
        """Return uint8 [agents, actions]."""
        count, alive = self.n_agents, self._unit_table[:, HEALTH] > 0
        is_healer = np.array([kind.healer is not None for kind in self._kinds])[self._kind_indices]
        is_ally = np.arange(len(alive)) < count
        targetable = alive & np.where(is_healer[:count, None], is_ally & ~is_healer, ~is_ally)
        if not ignores_range:
            ranges = np.array([[self.unit_shoot_range(agent)] for agent in range(count)])
            targetable &= self._find_reachable_units(ranges)

        masks = np.zeros((count, self.n_actions), np.uint8)
        masks[:, FIRST_TARGET : self.n_actions_no_attack] = 1
        targets = masks[:, self.n_actions_no_attack :]
        targets[:, : self.n_enemies] = targetable[:, count:]
        if self._scenario.has_healers:
            targets[:, :count] |= targetable[:, :count]
        basic_actions = self._simulation.get_array("in_range")[:, :FIRST_TARGET]
        masks *= basic_actions[:, STOP, None]  # false for an agent that is dead or must retreat
        masks[:, :FIRST_TARGET] = basic_actions
        return masks

    def _compute_observations(self, fully_observable: bool) -> Array:
        """Return float32 [agents, features], without regard to `prob_obs_enemy`."""
        native = self._simulation.get_array("agent")
        timestep = native[:, native.shape[1] - self.obs_timestep_number :]
        if not self.obs_starcraft:
            return timestep.copy()
        count, alive = self.n_agents, self._unit_table[:, HEALTH] > 0
        scaled = self._offsets / self._sight_ranges
        geometry = np.stack([np.abs(scaled), scaled.real, scaled.imag], axis=-1)
        is_visible = ((self._in_view | fully_observable) & alive)[..., None]
        enemy_rows = self._compute_enemy_rows(geometry[:, count:]) * is_visible[:, count:]
        ally_rows = self._compute_ally_rows(geometry[:, :count]) * is_visible[:, :count]
        blocks = [
            native[:, : self._scenario.move_width],
            enemy_rows.reshape(count, -1),
            ally_rows[~np.eye(count, dtype=bool)].reshape(count, -1),
            self._compute_own_rows(),
        ]
        features = np.where(alive[:count, None], np.hstack(blocks), 0)
        return np.hstack([features, timestep], dtype=np.float32)

    def _compute_state(self) -> Array:
        """Return the global state as float32."""
        count, table = self.n_agents, self._unit_table
        center = np.array([self.map_x, self.map_y]) / 2
        positions = (table[:, X : Y + 1] - center) / (self.max_distance_x, self.max_distance_y)
        gauges = [
            [table[agent, ENERGY if kind.healer else COOLDOWN] / kind.cooldown_or_energy_scale]
            for agent, kind in enumerate(map(self._get_kind, range(count)))
        ]
        health, shields, types = self._compute_unit_columns(is_ally=True)
        ally_blocks = [health, np.array(gauges), positions[:count], shields]
        ally_blocks += [*self._get_capability_columns(), self._get_fov_columns(), types]
        health, shields, types = self._compute_unit_columns(is_ally=False)
        enemy_blocks = [health, positions[count:], shields, types]

        alive = table[:, HEALTH, None] > 0
        parts = [
            np.where(alive[:count], np.hstack(ally_blocks), 0),
            np.where(alive[count:], np.hstack(enemy_blocks), 0),
        ]
        if self.state_last_action:
            parts.append(self.last_action)
        if self.state_timestep_number:
            parts.append(self._simulation.get_array("state")[-1:])
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)

    def _compute_capabilities(self) -> Array:
        """Return float32 [agents, capabilities]."""
        _, _, types = self._compute_unit_columns(is_ally=True)
        return np.hstack([*self._get_capability_columns(), types], dtype=np.float32)

    def _compute_enemy_rows(self, geometry: Array) -> Array:
        first = self.n_actions_no_attack
        # For a healer, column j is its mask for ally j, as in SMAC.
        is_targetable = self._compute_masks(False)[:, first : first + self.n_enemies, None]
        health, shields, types = self._compute_unit_columns(is_ally=False)
        details = np.hstack([health, shields, types] if self.obs_all_health else [types])
        is_shown = np.ones((self.n_agents, self.n_enemies), bool)
        if self.mask_enemies:
            is_shown = self.enemy_mask == 0
        return np.concatenate([is_targetable, geometry, details * is_shown[..., None]], axis=-1)

    def _compute_ally_rows(self, geometry: Array) -> Array:
        health, shields, types = self._compute_unit_columns(is_ally=True)
        attack_probabilities, health_levels = self._get_capability_columns()
        blocks = [health * (not self.zero_pad_health), shields] if self.obs_all_health else []
        blocks += [
            attack_probabilities * self.observe_attack_probs,
            health_levels * self.observe_teammate_health,
            types * self.observe_teammate_types,
        ]
        if self.obs_last_action:
            blocks.append(self.last_action)
        details = np.tile(np.hstack(blocks), (self.n_agents, 1, 1))
        return np.concatenate([np.ones_like(geometry[..., :1]), geometry, details], axis=-1)

    def _compute_own_rows(self) -> Array:
        health, shields, types = self._compute_unit_columns(is_ally=True)
        blocks = [health, shields] if self.obs_own_health else []
        blocks += self._get_capability_columns()
        if self.obs_own_pos:
            blocks.append(self._unit_table[: self.n_agents, X : Y + 1] / (self.map_x, self.map_y))
        return np.hstack([*blocks, self._get_fov_columns(), types])

    def _compute_unit_columns(self, is_ally: bool) -> tuple[Array, Array, Array]:
        """Return one side's health, shield and type blocks. An unused block has no columns."""
        side = slice(self.n_agents) if is_ally else slice(self.n_agents, None)
        table, kind_indices = self._unit_table[side], self._kind_indices[side]
        maxima = np.array([(kind.health, kind.shield or 1) for kind in self._kinds])[kind_indices]
        health, shields = np.hsplit(table[:, HEALTH : SHIELD + 1] / maxima, 2)
        if is_ally and self.stochastic_health:
            _, levels = self._get_capability_columns()
            health = (health - levels) / (1 - levels)
        names = list(self._scenario.unit_types)
        columns = np.array([self._get_type_column(names[kind], is_ally) for kind in kind_indices])
        types = columns[:, None] == np.arange(self.unit_type_bits)
        shield_bits = self.shield_bits_ally if is_ally else self.shield_bits_enemy
        return health, shields[:, :shield_bits], types

    def _get_capability_columns(self) -> list[Array]:
        """Return the blocks of the attack probabilities and the health levels."""
        capabilities = (
            self.agent_attack_probabilities if self.stochastic_attack else (),
            self.agent_health_levels if self.stochastic_health else (),
        )
        return [np.reshape(values, (self.n_agents, -1)) for values in capabilities]

    def _get_fov_columns(self) -> Array:
        return self.fov_directions[:, : 2 * self.conic_fov]

    def _find_reachable_units(self, ranges: Array) -> Array:
        """Return bool [agents, units]: within `ranges`, and in the cone if there is one."""
        is_reachable: Array = np.abs(self._offsets) <= ranges
        if self.conic_fov:
            is_reachable &= self._is_in_cone_angle(self._offsets, self.fov_directions[:, None])
        return is_reachable
