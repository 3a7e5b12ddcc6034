"""The map registry of SMAC and SMACv2, derived from the battle's built-in maps."""

from collections.abc import Collection
from typing import Any

from simyard.errors import format_unknown_name
from simyard.simulators.battle.maps import Map, is_map_name, load_builtin_map
from simyard.simulators.battle.scenario import CUSTOM
from simyard.simulators.battle.units import load_builtin_tables
from simyard.smac.base import UnknownNameError

# Each of SMACv2's maps, and the built-in map that has its terrain and its type columns.
GENERATED_MAPS = {
    "10gen_terran": "terran_10_vs_10",
    "10gen_zerg": "zerg_10_vs_10",
    "10gen_protoss": "protoss_10_vs_10",
}
GENERATED_MAP_FILE = "32x32_flat"
GENERATED_MAP_TYPES = {"T": "terran_gen", "Z": "zerg_gen", "P": "protoss_gen"}
# By the allies' unit names, sorted.
MAP_TYPES = {
    ("marine",): "marines",
    ("zealot",): "zealots",
    ("stalker",): "stalkers",
    ("colossus",): "colossus",
    ("hydralisk",): "hydralisks",
    ("baneling", "zergling"): "bane",
    ("stalker", "zealot"): "stalkers_and_zealots",
    ("colossus", "stalker", "zealot"): "colossi_stalkers_zealots",
    ("marauder", "marine", "medivac"): "MMM",
}


def get_map_params(map_name: str) -> dict[str, Any]:
    """Return the team sizes, the step limit, the races and the type columns of a built-in map."""
    if map_name not in GENERATED_MAPS and not is_map_name(map_name):
        raise UnknownNameError(f"map_name: {format_unknown_name('map', map_name, get_map_names())}")
    return compute_map_params(load_builtin_map(GENERATED_MAPS.get(map_name, map_name)))


def get_smac_map_registry() -> dict[str, dict[str, Any]]:
    """Return the result of `get_map_params` for every built-in map, by name."""
    return {name: get_map_params(name) for name in get_map_names() if name != CUSTOM}


def get_map_names() -> list[str]:
    """Return the names of SMACv2's generated maps and of the battle's built-in maps."""
    return [*GENERATED_MAPS, *load_builtin_tables("maps")]


def compute_map_params(battle_map: Map) -> dict[str, Any]:
    """Return the registry entry that SMAC would have for `battle_map`."""
    ally_names, enemy_names = battle_map.team_unit_names
    ally_race = _get_race(battle_map, ally_names)
    params = {
        "n_agents": battle_map.team_sizes[0],
        "n_enemies": battle_map.team_sizes[1],
        "limit": battle_map.limit,
        "a_race": ally_race,
        "b_race": _get_race(battle_map, enemy_names),
        "unit_type_bits": len(battle_map.type_columns),
        "map_type": MAP_TYPES.get(tuple(sorted(ally_names)), CUSTOM),
    }
    if battle_map.lottery:
        params |= {"map_type": GENERATED_MAP_TYPES[ally_race], "map_name": GENERATED_MAP_FILE}
    return params


def _get_race(battle_map: Map, unit_names: Collection[str]) -> str:
    """Classify a team: Protoss units have shields, and Zerg units regenerate."""
    units = [battle_map.unit_types[name] for name in unit_names]
    if any(unit.shield for unit in units):
        return "P"
    return "Z" if any(unit.regeneration for unit in units) else "T"
