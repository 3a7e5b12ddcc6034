"""The map data model and its validation. Points are [x, y], with y increasing northward."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from simyard.config.documents import merge_tables
from simyard.config.settings import Settings
from simyard.errors import format_unknown_name
from simyard.simulators.battle.generated_maps import MAX_UNITS_PER_TEAM, generate_map_table
from simyard.simulators.battle.units import Unit, load_builtin_tables, resolve_inheritance

MAX_UNIT_TYPES = 32
TERRAIN_SIZES = range(8, 65)  # The valid terrain widths and heights, in cells.
EDGE_OFFSET = 1 / 1024  # In cells.
GROUND, CLIFF, NO_GROUND = "./^", "+", "#"

Count = Annotated[int, Field(ge=1, le=MAX_UNITS_PER_TEAM)]
Point = Annotated[
    list[Annotated[float, Field(ge=0, le=TERRAIN_SIZES[-1])]], Field(min_length=2, max_length=2)
]


class SpawnGroup(Settings):
    """Units of one type that spawn together."""

    unit: str
    """The name of the unit type."""
    count: Count = 1
    """The number of units."""
    at: Point
    """The point around which the units spawn."""


class WeightedUnit(Settings):
    """A unit type and its sampling weight in a team distribution."""

    unit: str
    """The name of the unit type."""
    weight: float = Field(ge=0.001, le=1000)
    """The relative probability of sampling this type."""
    support: bool = False
    """Whether this is a support unit, as every healer is. No team has only support units."""


class TeamDistribution(Settings):
    """The distribution from which teams and start positions are sampled, as in SMACv2."""

    allies: Count
    """The number of allied units."""
    enemies: Count
    """The number of enemy units.

    The larger team is a copy of the smaller one, plus additional sampled units.
    """
    units: list[WeightedUnit] = Field(min_length=1, max_length=MAX_UNIT_TYPES)
    """The unit types to sample from."""
    surrounded: float = Field(0.5, ge=0, le=1)
    """The probability of a surrounded start. Otherwise the start positions are mirrored."""


class Map(Settings):
    """A battle map. The key `like`, as in `like = "3m"`, inherits from a built-in map."""

    limit: int = Field(ge=1, le=10_000)
    """The number of steps after which the episode is truncated."""
    terrain: str = Field("open", max_length=10_000)
    """A built-in terrain's name, or lines of cells, north first.

    The cells are . low, ^ high, / ramp, + cliff face and # none.
    """
    border: int = Field(0, ge=0, le=16)
    """The number of unplayable cells at each edge."""
    allies: list[SpawnGroup] = Field(default_factory=list)
    """The spawn groups of the allied team."""
    enemies: list[SpawnGroup] = Field(default_factory=list)
    """The spawn groups of the enemy team."""
    lottery: TeamDistribution | None = None
    """The team distribution, which replaces `allies` and `enemies`."""
    objective: Point | None = None
    """The enemy's attack-move destination. If None, the enemy waits for allies to approach."""
    objective_spread: Point = Field(default_factory=lambda: [0.0, 0.0])
    """The maximum random offset of each episode's objective, per axis."""
    hunt: bool = False
    """Whether each idle enemy is ordered, every half second, to attack an ally at any distance."""
    hunt_target: Literal["nearest", "random"] = "nearest"
    """The ally that `hunt` selects. The enemy keeps that target until it dies."""
    enemy_types: list[str] | None = None
    """The order of the enemies' type columns, if it differs from the allies'."""
    units: dict[str, Unit] = Field(default_factory=dict, max_length=MAX_UNIT_TYPES)
    """Custom unit types, which override built-in types of the same name."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_like(cls, values: object) -> object:
        base_name = values.get("like") if isinstance(values, Mapping) else None
        if isinstance(values, Mapping) and isinstance(base_name, str):
            generated_table = _find_generated_table(base_name)
            if generated_table:
                overrides = {key: value for key, value in values.items() if key != "like"}
                return merge_tables(generated_table, overrides)
        return resolve_inheritance(values, "map")

    @model_validator(mode="after")
    def _validate_map(self) -> Self:
        self._check_terrain()
        for key_path, name in self._iter_unit_references():
            if name not in self.units and name not in load_builtin_tables("units"):
                known_units = load_builtin_tables("units") | self.units
                raise ValueError(f"{key_path}: {format_unknown_name('unit', name, known_units)}")
        if len(self.unit_types) > MAX_UNIT_TYPES:
            raise ValueError(
                f"the map uses {len(self.unit_types)} unit types; the maximum is {MAX_UNIT_TYPES}"
            )
        if self.enemy_types is not None and sorted(self.enemy_types) != sorted(self.type_columns):
            raise ValueError(f"enemy_types: must be {self.type_columns} in some order")
        if self.lottery is None:
            self._check_groups("allies", self.allies)
            self._check_groups("enemies", self.enemies)
        else:
            self._check_team_distribution(self.lottery)
        if self.objective is not None:
            (west, south), (east, north) = self.objective_box
            xs, ys = range(int(west), int(east) + 1), range(int(south), int(north) + 1)
            if min(west, south) < 0 or not all(self._is_ground(x, y) for x in xs for y in ys):
                raise ValueError(
                    f"objective: {self.objective}, with objective_spread {self.objective_spread},"
                    " must lie on walkable cells inside the border"
                )
        return self

    @functools.cached_property
    def rows(self) -> list[str]:
        """The terrain's rows of cells, north first."""
        text: str = load_builtin_tables("terrains").get(self.terrain, self.terrain)
        return text.split()

    @functools.cached_property
    def unit_types(self) -> dict[str, Unit]:
        """The unit types on this map, by name. Allies are indexed in this order."""
        names = sorted({name for _, name in self._iter_unit_references()})
        return {
            name: self.units.get(name) or Unit.parse(load_builtin_tables("units")[name], name)
            for name in names
        }

    @property
    def team_unit_names(self) -> tuple[set[str], set[str]]:
        """The names of the possible ally unit types and enemy unit types."""
        if self.lottery:
            return set(self.unit_types), set(self.unit_types)
        return {group.unit for group in self.allies}, {group.unit for group in self.enemies}

    @property
    def team_sizes(self) -> tuple[int, int]:
        """The number of allies and the number of enemies."""
        if self.lottery:
            return self.lottery.allies, self.lottery.enemies
        return sum(group.count for group in self.allies), sum(group.count for group in self.enemies)

    @property
    def type_columns(self) -> list[str]:
        """The names of the allies' type columns. Empty if each team has a single unit type."""
        if self.lottery:
            return list(dict.fromkeys(entry.unit for entry in self.lottery.units))
        return list(self.unit_types) if max(map(len, self.team_unit_names)) > 1 else []

    @property
    def objective_box(self) -> list[list[float]]:
        """The southwest and northeast corners of the objective's sampling region."""
        assert self.objective is not None
        (x, y), (spread_x, spread_y) = self.objective, self.objective_spread
        return [[x - spread_x, y - spread_y], [x + spread_x, y + spread_y]]

    @property
    def is_symmetric(self) -> bool:
        """Whether both teams have the same units, positions and terrain in their own views."""
        swapped = self.swap_teams()
        fields = {"allies", "lottery"}
        has_equal_teams = swapped.model_dump(include=fields) == self.model_dump(include=fields)
        return has_equal_teams and swapped.rows == self.rows

    def swap_teams(self) -> "Map":
        """Return this map as its enemies see it: rotated by 180 degrees, with them as the allies.

        Unless they hunt, the new enemies attack-move to the new allies' last spawn point.
        """
        width, height = len(self.rows[0]), len(self.rows)

        def rotate_point(x: float, y: float) -> list[float]:
            # A point on a cell's edge rotates into the adjacent cell, which may be another level.
            touched_cells = {
                self.rows[height - 1 - max(int(y - dy), 0)][max(int(x - dx), 0)]
                for dx, dy in ((0, 0), (EDGE_OFFSET, EDGE_OFFSET))
            }
            offset = EDGE_OFFSET if len(touched_cells) > 1 else 0
            return [round(width - x - offset, 6), round(height - y - offset, 6)]

        def rotate_groups(groups: list[SpawnGroup]) -> list[SpawnGroup]:
            return [group.model_copy(update={"at": rotate_point(*group.at)}) for group in groups]

        allies = rotate_groups(self.enemies)
        values: dict[str, Any] = {name: getattr(self, name) for name in Map.model_fields}
        values |= {
            "terrain": "\n".join(row[::-1] for row in reversed(self.rows)),
            "allies": allies,
            "enemies": rotate_groups(self.allies),
            "objective": allies[-1].at if allies and not self.hunt else None,
            "objective_spread": [0.0, 0.0],
        }
        if self.lottery:
            team_sizes = {"allies": self.lottery.enemies, "enemies": self.lottery.allies}
            values["lottery"] = self.lottery.model_copy(update=team_sizes)
            if self.objective:
                values |= {"objective": self.objective, "objective_spread": self.objective_spread}
        return Map.model_construct(**values)

    def is_support(self, entry: WeightedUnit) -> bool:
        """Return whether `entry` is marked as support or is a healer."""
        return entry.support or self.unit_types[entry.unit].healer is not None

    def _iter_unit_references(self) -> Iterator[tuple[str, str]]:
        """Yield the key path and the value of each reference to a unit type."""
        unit_lists: dict[str, Sequence[SpawnGroup | WeightedUnit]] = {
            "allies": self.allies,
            "enemies": self.enemies,
        }
        unit_lists["lottery.units"] = self.lottery.units if self.lottery else []
        for key_path, items in unit_lists.items():
            yield from ((f"{key_path}.{index}.unit", item.unit) for index, item in enumerate(items))

    def _is_ground(self, x: float, y: float) -> bool:
        width, height, border = len(self.rows[0]), len(self.rows), self.border
        inside = border <= x < width - border and border <= y < height - border
        return inside and self.rows[height - 1 - int(y)][int(x)] in GROUND

    def _check_terrain(self) -> None:
        rows = self.rows
        if len(rows) == 1 and rows[0][0].isalpha():
            raise ValueError(
                "terrain: "
                + format_unknown_name("terrain", rows[0], load_builtin_tables("terrains"))
            )
        if len(rows) not in TERRAIN_SIZES or len(rows[0]) not in TERRAIN_SIZES:
            raise ValueError(
                f"terrain: each side must be {TERRAIN_SIZES[0]} to {TERRAIN_SIZES[-1]} cells long"
            )
        for line_number, row in enumerate(rows, 1):
            if len(row) != len(rows[0]):
                raise ValueError(
                    f"terrain: line {line_number} has {len(row)} cells, not {len(rows[0])}"
                )
            invalid_cells = set(row) - set(GROUND + CLIFF + NO_GROUND)
            if invalid_cells:
                raise ValueError(
                    f"terrain: line {line_number} has {min(invalid_cells)!r}; use . ^ / + or #"
                )
        if 2 * self.border + 2 > min(len(rows), len(rows[0])):
            raise ValueError(
                f"border: {self.border} leaves no playable area; the maximum for this terrain is"
                f" {min(len(rows), len(rows[0])) // 2 - 1}"
            )

    def _check_groups(self, side: str, groups: list[SpawnGroup]) -> None:
        if not any(self.unit_types[group.unit].weapon for group in groups):
            raise ValueError(f"{side}: a side needs at least one unit with a weapon")
        unit_count = sum(group.count for group in groups)
        if unit_count > MAX_UNITS_PER_TEAM:
            raise ValueError(
                f"{side}: {unit_count} units exceed the maximum of {MAX_UNITS_PER_TEAM}"
            )
        for index, group in enumerate(groups):
            if not self._is_ground(*group.at):
                raise ValueError(f"{side}.{index}.at: {group.at} must be on a walkable cell")

    def _check_team_distribution(self, distribution: TeamDistribution) -> None:
        if self.allies or self.enemies:
            raise ValueError("lottery: set either this key or allies and enemies, not both")
        combat_weight = sum(
            entry.weight for entry in distribution.units if not self.is_support(entry)
        )
        if combat_weight < 0.1 * sum(entry.weight for entry in distribution.units):
            raise ValueError("lottery.units: support units may have at most 90% of the weight")
        if set("".join(self.rows)) != {"."}:
            raise ValueError("terrain: with the key lottery, every cell must be '.'")


def is_map_name(name: str) -> bool:
    """Return whether `name` is a listed or a generated map.

    Raises OptionError if `name` has a generated map's form, with an invalid unit count.
    """
    return name in load_builtin_tables("maps") or _find_generated_table(name) is not None


def _find_generated_table(name: str) -> dict[str, Any] | None:
    return None if name in load_builtin_tables("maps") else generate_map_table(name)


@functools.lru_cache
def load_builtin_map(name: str) -> Map:
    """Return the listed or generated map `name`. The result is cached."""
    return Map.parse({"like": name}, name)
