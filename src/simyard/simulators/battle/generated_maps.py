"""Builds the maps whose names state their armies, such as 12m, 12m_vs_14m and 4s6z."""

import math
import re
from typing import Any

from simyard.errors import OptionError
from simyard.simulators.battle.units import load_builtin_tables

MAX_UNITS_PER_TEAM = 256
NAME_FORMS = "Nm, Nm_vs_Mm or NsMz"
_ARMY_PATTERN = re.compile(
    r"(?P<marine>[0-9]{1,9})m|(?P<stalker>[0-9]{1,9})s(?P<zealot>[0-9]{1,9})z"
)
MAX_STRIP_ARMY_RADIUS = 3.5  # In cells. Larger armies would start within range on SMAC's terrain.
LARGE_TERRAIN_SIZE = 64
LARGE_TERRAIN_GAP = 10  # Cells between the fronts of two armies on the large terrain.
MAX_SMALL_TEAM_SIZE = 25
SMALL_STEP_LIMIT, MEDIUM_STEP_LIMIT, LARGE_STEP_LIMIT = 150, 180, 300


def generate_map_table(name: str) -> dict[str, Any] | None:
    """Return the content of the map `name`, or None if `name` does not have one of NAME_FORMS.

    Raises OptionError if a unit count in `name` is invalid.
    """
    army_names = name.split("_vs_", 1)
    allies, enemies = _parse_army(army_names[0]), _parse_army(army_names[-1])
    if allies is None or enemies is None:
        return None
    for army_name in army_names:
        _validate_army(name, army_name)
    radius = max(_estimate_radius(allies), _estimate_radius(enemies))
    if radius <= MAX_STRIP_ARMY_RADIUS:
        is_small = max(sum(allies.values()), sum(enemies.values())) <= MAX_SMALL_TEAM_SIZE
        terrain, limit = "strip", SMALL_STEP_LIMIT if is_small else MEDIUM_STEP_LIMIT
        center, offset = 16, 7
    else:
        terrain = "\n".join(["." * LARGE_TERRAIN_SIZE] * LARGE_TERRAIN_SIZE)
        limit = LARGE_STEP_LIMIT
        center, offset = LARGE_TERRAIN_SIZE // 2, math.ceil(radius + LARGE_TERRAIN_GAP / 2)
    west, east = [center - offset, center], [center + offset, center]
    has_smac_type_order = set(allies | enemies) == {"stalker", "zealot"}
    return {
        "limit": limit,
        "terrain": terrain,
        "border": 2,
        "allies": [{"unit": unit, "count": count, "at": west} for unit, count in allies.items()],
        "enemies": [{"unit": unit, "count": count, "at": east} for unit, count in enemies.items()],
        "objective": west,
        "enemy_types": ["zealot", "stalker"] if has_smac_type_order else None,
    }


def _parse_army(army_name: str) -> dict[str, int] | None:
    """Return the count of each unit type, or None if `army_name` is not Nm or NsMz."""
    match = _ARMY_PATTERN.fullmatch(army_name)
    return match and {unit: int(count) for unit, count in match.groupdict().items() if count}


def _validate_army(map_name: str, army_name: str) -> None:
    counts = re.findall("[0-9]+", army_name)
    if any(count.startswith("0") for count in counts):
        raise OptionError(
            f"map {map_name!r}: each unit count must be at least 1, with no leading zero"
        )
    team_size = sum(map(int, counts))
    if team_size > MAX_UNITS_PER_TEAM:
        raise OptionError(
            f"map {map_name!r}: a team has {team_size} units; the maximum is {MAX_UNITS_PER_TEAM}"
        )


def _estimate_radius(army: dict[str, int]) -> float:
    """Return the radius of a disc that holds `army` on its spawn lattice, in cells."""
    units = load_builtin_tables("units")
    area = sum(count * (2 * units[unit]["radius"]) ** 2 for unit, count in army.items())
    return math.sqrt(area / math.pi)
