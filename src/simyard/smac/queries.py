"""SMAC's methods that inspect the units, the terrain and the agents' fields of view."""

import enum
import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from simyard.errors import OptionError
from simyard.simulators.battle.scenario import FIRST_TARGET, NORTH
from simyard.simulators.battle.units import Unit as UnitType
from simyard.smac.attributes import EnvAttributes
from simyard.smac.units import HEALTH, DebugLine, Line, Position, Unit, X, Y, read_units
from simyard.specs import Array

MOVE_VECTORS = ((0, 1), (0, -1), (1, 0), (-1, 0))  # by Direction
# The offsets of the terrain samples around a unit, in multiples of move_amount.
SAMPLE_OFFSETS = ((0, 2), (0, -2), (2, 0), (-2, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
MIN_CONE_DIVISOR = 1e-7
# On these, SMACv2 compares allies with the enemies' type ids, so all get the last type column.
MAP_TYPES_WITH_ALLY_TYPE_QUIRK = ("MMM", "bane", "colossi_stalkers_zealots")
MAP_TYPES_WITH_MEDIVACS = ("MMM", "terran_gen")


class Direction(enum.IntEnum):
    """The argument of `can_move`."""

    NORTH = 0
    SOUTH = 1
    EAST = 2
    WEST = 3


class UnitQueries(EnvAttributes):
    """Reads the current step's units. The cached properties are cleared at each step."""

    @cached_property
    def agents(self) -> dict[int, Unit]:
        """The allies' records, by agent id."""
        return self._unit_records[0]

    @cached_property
    def enemies(self) -> dict[int, Unit]:
        """The enemies' records, by index."""
        return self._unit_records[1]

    @cached_property
    def previous_ally_units(self) -> dict[int, Unit] | None:
        """`agents` before the last step, or None at the start of an episode."""
        return self._read_previous_units(0)

    @cached_property
    def previous_enemy_units(self) -> dict[int, Unit] | None:
        """`enemies` before the last step, or None at the start of an episode."""
        return self._read_previous_units(1)

    @cached_property
    def last_action(self) -> Array:
        """The actions that were passed to the last step, one-hot: [agents, actions]."""
        if not self._last_actions:
            return np.zeros((self.n_agents, self.n_actions))
        return np.eye(self.n_actions)[self._last_actions]

    @property
    def new_unit_positions(self) -> Array:
        """The destination of each agent's most recent move: [agents, 2]."""
        self._update_last_moves()
        positions = np.zeros((self.n_agents, 2))
        for agent, (action, table) in self._last_moves.items():
            offset = np.multiply(MOVE_VECTORS[action - NORTH], self._move_amount)
            positions[agent] = table[agent, X : Y + 1] + offset
        return positions

    @property
    def obs_enemies(self) -> Array | None:
        """SMACv2's matrix [enemies, agents], with 1 where the agent may observe the enemy."""
        return self._sightings.get_matrix() if self._simulation.has_started else None

    @property
    def enemy_tags(self) -> list[int | None] | None:
        """For each enemy, the agent that saw it first."""
        return self._sightings.get_spotters() if self._simulation.has_started else None

    def get_unit_by_id(self, a_id: int) -> Unit:
        """Return the record of agent `a_id`."""
        self._simulation.require_started()
        return self.agents[range(self.n_agents)[a_id]]

    def get_unit_types(self) -> list[int] | None:
        """Return the type ids of the allies and then the enemies."""
        if self._unit_types is None:
            warnings.warn("get_unit_types() is None until reset() is called", stacklevel=2)
        return self._unit_types

    def get_unit_type_id(self, unit: Unit, ally: bool) -> int:
        """Return the index of the unit's type column, among the allies' or the enemies' columns."""
        return self._get_type_column(unit.name, ally)

    def unit_sight_range(self, agent_id: int) -> float:
        """Return the distance within which the agent observes units."""
        return self._scenario.get_sight_range(self._get_kind(agent_id))

    def unit_shoot_range(self, agent_id: int) -> float:
        """Return the distance within which the agent may select a target."""
        return self._scenario.get_target_range(self._get_kind(agent_id))

    def unit_max_cooldown(self, unit: Unit) -> float:
        """Return the divisor of the unit's cooldown or energy in the state."""
        default = 15  # SMAC's, which it applies to every enemy
        return (
            self._scenario.unit_types[unit.name].cooldown_or_energy_scale
            if unit.owner == 1
            else default
        )

    def unit_max_shield(self, unit: Unit) -> float | None:
        """Return the unit's full shield, or None if its type has no shield."""
        return unit.shield_max or None

    def only_medivac_left(self, ally: bool) -> bool:
        """Return whether the allies, or else the enemies, have no living units but healers."""
        if self.map_type not in MAP_TYPES_WITH_MEDIVACS:
            return False
        living = [unit for unit in (self.agents if ally else self.enemies).values() if unit.health]
        if not (living or ally or self._is_smacv2):
            return False  # SMAC requires a living enemy medivac
        return all(map(self._is_healer, living))

    @staticmethod
    def distance(x1: float, y1: float, x2: float, y2: float) -> float:
        """Return the Euclidean distance between two points."""
        return math.hypot(x2 - x1, y2 - y1)

    def check_bounds(self, x: float, y: float) -> bool:
        """Return whether the point is on the map."""
        return 0 <= x < self.map_x and 0 <= y < self.map_y

    def can_move(self, unit: Unit, direction: int) -> bool:
        """Return whether the cell that is half of `move_amount` away in `direction` is walkable."""
        east, north = MOVE_VECTORS[direction]
        x = int(unit.pos.x + east * self._move_amount / 2)
        y = int(unit.pos.y + north * self._move_amount / 2)
        return self.check_bounds(x, y) and bool(self.pathing_grid[x, y])

    def get_surrounding_points(
        self, unit: Unit, include_self: bool = False
    ) -> list[tuple[int, int]]:
        """Return the eight cells at which the terrain is sampled, then the unit's if requested."""
        x, y, scale = int(unit.pos.x), int(unit.pos.y), self._move_amount
        points = [(x + int(east * scale), y + int(north * scale)) for east, north in SAMPLE_OFFSETS]
        return [*points, (x, y)] if include_self else points

    def get_surrounding_pathing(self, unit: Unit) -> list[Any]:
        """Return whether each of the surrounding cells is walkable."""
        return self._sample_grid(self.pathing_grid, self.get_surrounding_points(unit))

    def get_surrounding_height(self, unit: Unit) -> list[Any]:
        """Return the height of each of the surrounding cells, and of the unit's own."""
        return self._sample_grid(self.terrain_height, self.get_surrounding_points(unit, True))

    def get_visibility_matrix(self) -> Array:
        """Return bool [agents, agents + enemies]: the living units within each agent's sight.

        As in SMAC, two allies see each other if the one with the lower id has the other in sight.
        """
        count, alive = self.n_agents, self._unit_table[:, HEALTH] > 0
        visible: Array = (np.abs(self._offsets) < self._sight_ranges) & alive & alive[:count, None]
        upper_triangle = np.triu(visible[:, :count], 1)
        visible[:, :count] = upper_triangle | upper_triangle.T
        return visible

    def is_position_in_cone(self, agent_id: int, pos: Position, range: str = "sight_range") -> bool:
        """Return whether `pos` is in the agent's field of view, up to the given `range`."""
        getters = {"sight_range": self.unit_sight_range, "shoot_range": self.unit_shoot_range}
        if range not in getters:
            raise OptionError(f"range must be 'sight_range' or 'shoot_range', not {range!r}")
        origin = self.get_unit_by_id(agent_id).pos
        offset = np.complex128(pos.x - origin.x, pos.y - origin.y)
        is_in_range = abs(offset) <= getters[range](agent_id)
        return bool(is_in_range and self._is_in_cone_angle(offset, self.fov_directions[agent_id]))

    def get_can_shoot(self, agent_id: int, t_unit: Unit) -> bool:
        """Return whether `t_unit` is within the agent's shooting range and field of view."""
        if self.conic_fov:
            return self.is_position_in_cone(agent_id, t_unit.pos, "shoot_range")
        distance = self._compute_distance(self.get_unit_by_id(agent_id), t_unit)
        return distance <= self.unit_shoot_range(agent_id)

    def agent_cone(self, agent_id: int) -> list[DebugLine]:
        """Return the two edges of the agent's field of view, from its last move's destination."""
        x, y = self.new_unit_positions[agent_id].tolist()
        east, north = self.fov_directions[agent_id]
        length, lines = self.unit_sight_range(agent_id), []
        for sign in (1, -1):
            angle = math.atan2(north, east) + sign * self.conic_fov_angle / 2
            end = Position(x + length * math.cos(angle), y + length * math.sin(angle))
            lines.append(DebugLine(Line(Position(x, y), end)))
        return lines

    @property
    def _unit_types(self) -> list[int] | None:
        if not self._simulation.has_started:
            return None
        return [unit.unit_type for unit in (*self.agents.values(), *self.enemies.values())]

    @cached_property
    def _unit_table(self) -> Array:
        return self._simulation.get_unit_table()

    @cached_property
    def _unit_records(self) -> tuple[dict[int, Unit], dict[int, Unit]]:
        if not self._simulation.has_started:
            return {}, {}
        return read_units(self._scenario, self._unit_table, self.ally_unit_map)

    @cached_property
    def _offsets(self) -> Array:
        """From each agent to each unit, as dx + i * dy: complex [agents, units]."""
        positions = self._unit_table[:, X : Y + 1].view(np.complex128)
        offsets: Array = positions.T - positions[: self.n_agents]
        return offsets

    @cached_property
    def _sight_ranges(self) -> Array:
        """Each agent's sight range: [agents, 1]."""
        return np.array([[self.unit_sight_range(agent)] for agent in range(self.n_agents)])

    @cached_property
    def _kinds(self) -> list[UnitType]:
        return list(self._scenario.unit_types.values())

    def _update_last_moves(self) -> None:
        agents = set(range(self.n_agents))  # whose last move is not yet found
        while agents and self._unread_steps:
            actions, table = self._unread_steps.pop()
            for agent in [each for each in agents if NORTH <= actions[each] < FIRST_TARGET]:
                self._last_moves[agent] = (actions[agent], table[0])
                agents.remove(agent)
        self._unread_steps.clear()

    def _get_kind(self, unit_index: int) -> UnitType:
        if self._kind_indices:
            return self._kinds[self._kind_indices[unit_index]]
        if self.use_unit_ranges:
            self._simulation.require_started()
        return self._kinds[0]  # the ranges are the same for all kinds

    def _get_type_column(self, unit_name: str, is_ally: bool) -> int:
        if is_ally and self._has_quirks and self.map_type in MAP_TYPES_WITH_ALLY_TYPE_QUIRK:
            return self.unit_type_bits - 1
        names = self._scenario.ally_types if is_ally else self._scenario.enemy_types
        return names.index(unit_name) if names else 0

    def _is_healer(self, unit: Unit) -> bool:
        return self._scenario.unit_types[unit.name].healer is not None

    def _compute_distance(self, unit: Unit, other: Unit) -> float:
        return self.distance(unit.pos.x, unit.pos.y, other.pos.x, other.pos.y)

    def _is_in_cone_angle(self, offsets: Any, directions: Array) -> Array:
        """Apply SMACv2's test, which compares slopes and so can accept a point behind the agent."""
        is_east = offsets.real > 0

        def clamp_to_side(x: Any) -> Array:
            east, west = np.maximum(x, MIN_CONE_DIVISOR), np.minimum(x, -MIN_CONE_DIVISOR)
            clamped: Array = np.where(is_east, east, west)
            return clamped

        target_angles = np.arctan(offsets.imag / clamp_to_side(offsets.real))
        view_angles = np.arctan(directions[..., 1] / clamp_to_side(directions[..., 0]))
        is_inside: Array = np.abs(target_angles - view_angles) < self.conic_fov_angle / 2
        return is_inside

    def _read_previous_units(self, side: int) -> dict[int, Unit] | None:
        if self._simulation.previous_table is None:
            return None
        table = self._simulation.get_unit_table(previous=True)
        return read_units(self._scenario, table, self.ally_unit_map)[side]

    def _sample_grid(self, grid: Array, points: list[tuple[int, int]]) -> list[Any]:
        return [grid[point] if self.check_bounds(*point) else 1 for point in points]
