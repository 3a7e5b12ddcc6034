"""SMAC's methods that return observations, the state, capabilities and action masks."""

import functools
import math
import operator
from functools import cached_property
from typing import Any

import numpy as np

from simyard.smac.arguments import Arguments
from simyard.smac.features import FeatureComputation
from simyard.smac.layout import FeatureLayout
from simyard.specs import Array

MAX_SCALAR_DISTANCES = 150  # Up to this many, a Python loop is faster than NumPy's calls.


class ObservationMethods(FeatureComputation, FeatureLayout):
    """Selects the simulator's arrays or the computed ones, and applies SMACv2's sightings."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        self._has_custom_obs_agent = self._is_overridden("get_obs_agent")
        self._has_custom_state_dict = self._is_overridden("get_state_dict")
        self._has_custom_masks = self._is_overridden("get_avail_agent_actions")

    def get_obs(self) -> list[Array]:
        """Return a list with each agent's observation.

        As in SMACv2, the agents look for enemies in a random order. With `smacv2_quirks`, those
        that precede an enemy's spotter observe it only from the next call on.
        """
        if self._has_custom_obs_agent:
            return self._call_custom_obs_agent()
        observations = self._get_unfiltered_obs(self.fully_observable).copy()
        if self._tracks_sightings:
            self._apply_all_sightings(observations)
        return list(observations)

    def get_obs_agent(self, agent_id: int, fully_observable: bool = False) -> Array:
        """Return one agent's observation. With `fully_observable`, its sight has no limit."""
        observation: Array = self._get_unfiltered_obs(bool(fully_observable))[agent_id].copy()
        if self._tracks_sightings:
            if not self._has_quirks:
                self._order_agents()
            agent = range(self.n_agents)[agent_id]
            self._apply_sightings([agent], {agent: observation}, fully_observable)
        return observation

    def get_state(self) -> Array:
        """Return the global state or, with `obs_instead_of_state`, all observations in one."""
        if self.obs_instead_of_state:
            return np.concatenate(self.get_obs(), dtype=np.float32)
        if self._has_custom_state_dict:
            parts = self.get_state_dict().values()
            return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)
        return self._get_global_state().copy()

    def get_state_dict(self) -> dict[str, Any]:
        """Return the global state's parts: allies, enemies, and any last_action and timestep."""
        shapes = {
            "allies": (self.n_agents, len(self._ally_state_names)),
            "enemies": (self.n_enemies, len(self._scenario.enemy_features)),
        }
        if self.state_last_action:
            shapes["last_action"] = (self.n_agents, self.n_actions)
        remainder = self._get_global_state().astype(np.float64)
        parts: dict[str, Any] = {}
        for name, shape in shapes.items():
            values, remainder = np.split(remainder, [math.prod(shape)])
            parts[name] = values.reshape(shape)
        if self.state_timestep_number:
            parts["timestep"] = float(remainder[0])
        return parts

    def get_capabilities(self) -> Array:
        """Return all agents' capability vectors, concatenated."""
        return self._compute_capabilities().ravel()

    def get_capabilities_agent(self, agent_id: int) -> Array:
        """Return the agent's attack probability and health level, if any, and its type, one-hot."""
        capabilities: Array = self._compute_capabilities()[agent_id]
        return capabilities

    def get_avail_actions(self) -> list[list[int]]:
        """Return a list with each agent's action mask."""
        if self._has_custom_masks:
            return [self.get_avail_agent_actions(agent) for agent in range(self.n_agents)]
        masks: list[list[int]] = self._get_masks().tolist()
        return masks

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        """Return one agent's action mask."""
        mask: list[int] = self._get_masks()[agent_id].tolist()
        return mask

    def get_true_avail_agent_actions(self, agent_id: int) -> list[int]:
        """Return the mask that the agent would have with `action_mask=True`."""
        mask: list[int] = self._compute_masks(ignores_range=False)[agent_id].tolist()
        return mask

    @cached_property
    def _computed_masks(self) -> Array:
        return self._compute_masks(ignores_range=not self.action_mask)

    @cached_property
    def _computed_obs(self) -> dict[bool, Array]:
        """This step's results of `_compute_observations`, by its argument."""
        return {}

    @cached_property
    def _enemies_in_view(self) -> list[int]:
        """For each agent, a set in the form that Sightings takes. It may omit spotted enemies."""
        health, count = self._simulation.health, self.n_agents
        enemies = self._sightings.list_unspotted()
        if self.conic_fov or len(enemies) * count > MAX_SCALAR_DISTANCES:
            sets = self._sightings.pack_enemies(self._in_view[:, count:])
            return [each if health[agent] else 0 for agent, each in enumerate(sets)]
        positions, sets = self._simulation.list_positions(), [0] * count
        targets = [(positions[count + enemy], 1 << enemy) for enemy in enemies]
        for agent, (sight_range,) in enumerate(self._sight_ranges.tolist()):
            if health[agent]:
                position = positions[agent]
                for target, enemy_bit in targets:
                    if math.dist(position, target) < sight_range:
                        sets[agent] |= enemy_bit
        return sets

    def _get_masks(self) -> Array:
        if self._is_native:
            return self._simulation.get_mask().view(np.uint8)
        return self._computed_masks

    def _get_global_state(self) -> Array:
        return self._simulation.get_array("state") if self._is_native else self._compute_state()

    def _get_unfiltered_obs(self, fully_observable: bool) -> Array:
        if self._is_native and not fully_observable and not self.mask_enemies:
            return self._simulation.get_array("agent")
        if fully_observable not in self._computed_obs:
            self._computed_obs[fully_observable] = self._compute_observations(fully_observable)
        return self._computed_obs[fully_observable]

    def _has_new_sightings(self) -> bool:
        unspotted = self._sightings.unspotted
        if not (unspotted and self.obs_starcraft):
            return False
        simulation = self._simulation
        if self._is_native and 0 not in simulation.health[self.n_agents :]:
            # The simulator writes an agent's row of a living enemy only if that is in view.
            scenario = self._scenario
            columns = _list_enemy_columns(unspotted, scenario.move_width, scenario.enemy_width)
            if not np.count_nonzero(simulation.get_array("agent").take(columns, axis=1)):
                return False
        return bool(functools.reduce(operator.or_, self._enemies_in_view) & unspotted)

    def _apply_all_sightings(self, observations: Array) -> None:
        """Apply `_apply_sightings` to all agents, with one assignment if they share everything."""
        is_uniform = self._has_quirks and self.obs_starcraft and self._sightings.is_shared
        if not is_uniform or self._has_new_sightings():
            self._apply_sightings(self._order_agents(), observations, self.fully_observable)
        elif self._sightings.unspotted:
            start = self._scenario.move_width
            end = start + self._sightings.unspotted.bit_length() * self._scenario.enemy_width
            observations[:, start:end] = 0

    def _order_agents(self) -> list[int]:
        """Return the order in which the agents look. Without quirks, they all look at once."""
        if not self._has_new_sightings():
            return list(range(self.n_agents))
        order = self._sightings.draw_agent_order()
        if not self._has_quirks:
            for agent in order:
                self._sightings.record_sightings(agent, self._enemies_in_view[agent])
        return order

    def _apply_sightings(
        self,
        agents: list[int],
        observations: Array | dict[int, Array],
        fully_observable: bool,
    ) -> None:
        """Zero the rows of each agent's observation for the enemies that it may not observe.

        The `agents` look for enemies in the given order.
        """
        sightings = self._sightings
        if not self.obs_starcraft or sightings.is_all_observable():
            return
        start, width = self._scenario.move_width, self._scenario.enemy_width
        for agent in agents:
            if self._has_quirks:
                if sightings.unspotted:
                    sightings.record_sightings(agent, self._enemies_in_view[agent])
                # SMACv2 clears all rows so far whenever it reaches an enemy that is hidden.
                row_count = sightings.count_rows_to_last_hidden(agent)
                if row_count:
                    observations[agent][start : start + row_count * width] = 0
            elif not fully_observable:
                enemy_columns = observations[agent][start : start + self.n_enemies * width]
                enemy_columns.reshape(-1, width)[sightings.get_hidden_enemies(agent)] = 0

    def _call_custom_obs_agent(self) -> list[Array]:
        keywords = {"fully_observable": True} if self.fully_observable else {}
        order = self._order_agents() if self._tracks_sightings else range(self.n_agents)
        observations = {agent: self.get_obs_agent(agent, **keywords) for agent in order}
        return [observations[agent] for agent in range(self.n_agents)]


@functools.lru_cache(maxsize=4096)
def _list_enemy_columns(enemies: int, first_column: int, width: int) -> Array:
    """Return the observation columns of `enemies`, a set in the form that Sightings takes."""
    is_selected = [enemies >> enemy & 1 for enemy in range(enemies.bit_length())]
    return first_column + np.flatnonzero(np.repeat(is_selected, width))
