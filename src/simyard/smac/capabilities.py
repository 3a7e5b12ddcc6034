"""Validation of SMACv2's `capability_config`, and of the `episode_config` that is drawn from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simyard.config.settings import Settings
from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.battle.maps import Count, TeamDistribution
from simyard.simulators.battle.units import load_builtin_tables
from simyard.smac.base import CannotResetException
from simyard.smac.distributions import convert_to_plain, get_distribution
from simyard.specs import Array

SIZE_KEYS = ("n_units", "n_enemies")
# SMACv2's start positions for the allies and the enemies, without `start_positions`.
DEFAULT_POSITIONS = ((8.0, 16.0), (24.0, 16.0))
SIDE_NAMES = ("ally", "enemy")


class TeamSizes(Settings):
    """The number of units on each side."""

    n_units: Count
    n_enemies: Count


def complete_capability_config(
    config: Mapping[str, Any], map_sizes: tuple[int, int]
) -> dict[str, Any]:
    """Return a copy of `config` in which each entry has its `env_key` and both team sizes.

    The sizes come from the top level of `config`, or else from `team_gen`, or else from the map.
    """
    entries = {key: entry for key, entry in config.items() if key not in SIZE_KEYS}
    for key, entry in entries.items():
        if not isinstance(entry, Mapping):
            raise OptionError(f"capability_config: {key} must be a dict, not {entry!r:.80}")
    sizes = dict(zip(SIZE_KEYS, map_sizes, strict=True))
    for source in (entries.get("team_gen", {}), config):
        sizes |= {key: source[key] for key in SIZE_KEYS if key in source}
    sizes = TeamSizes.parse(sizes, "capability_config").model_dump()
    if "team_gen" not in entries and tuple(sizes.values()) != map_sizes:
        raise OptionError(
            f"capability_config: without team_gen, n_units and n_enemies must be the map's"
            f" {map_sizes}, not {tuple(sizes.values())}"
        )
    completed = {key: {**entry, **sizes, "env_key": key} for key, entry in entries.items()}
    return sizes | completed if config else {}


def convert_team_distribution(distribution: TeamDistribution) -> dict[str, Any]:
    """Return the `capability_config` that draws the same teams and positions as `distribution`."""
    return {
        "n_units": distribution.allies,
        "n_enemies": distribution.enemies,
        "team_gen": {
            "dist_type": "weighted_teams",
            "unit_types": [entry.unit for entry in distribution.units],
            "weights": [entry.weight for entry in distribution.units],
            "exception_unit_types": [entry.unit for entry in distribution.units if entry.support],
            "observe": True,
        },
        "start_positions": {
            "dist_type": "surrounded_and_reflect",
            "p": 1 - distribution.surrounded,
        },
    }


def get_listed_unit_types(config: Mapping[str, Any]) -> list[str]:
    """Return the names in `team_gen.unit_types`, each of which must be a built-in unit."""
    names = convert_to_plain(config.get("team_gen", {}).get("unit_types", []))
    source = "capability_config: team_gen: unit_types"
    if not isinstance(names, list):
        raise OptionError(f"{source} must be a list, not {names!r:.80}")
    for name in names:
        if not isinstance(name, str) or name not in load_builtin_tables("units"):
            raise OptionError(
                f"{source}: {format_unknown_name('unit', name, load_builtin_tables('units'))}"
            )
    return names


def create_distributions(config: Mapping[str, Any]) -> dict[str, Any]:
    """Instantiate the distribution of each entry of a completed config that has a `dist_type`."""
    return {
        key: get_distribution(entry["dist_type"])(entry)
        for key, entry in config.items()
        if key not in SIZE_KEYS and "dist_type" in entry
    }


@dataclass(frozen=True)
class EpisodeConfigReader:
    """Reads the entries of an `episode_config`, and raises CannotResetException for a bad one."""

    config: Mapping[str, Any]
    team_sizes: tuple[int, int]

    def read_array(self, key: str, shape: tuple[int, ...]) -> Array:
        """Return the entry's `item` as float64 of `shape`. Axes of length 1 are ignored."""
        item = self._get_entry(key).get("item")
        try:
            array = np.array(item, np.float64)
        except (TypeError, ValueError):
            array = np.array(np.nan)
        expected_shape = tuple(length for length in shape if length != 1)
        if array.squeeze().shape != expected_shape or not np.isfinite(array).all():
            description = " ".join(repr(item).split())
            raise CannotResetException(
                f"episode_config: {key}: item must be finite numbers of shape {shape}, not"
                f" {description:.80}"
            )
        return array.reshape(shape)

    def read_health_levels(self) -> Array:
        """Return the fraction of its health below which each agent dies."""
        levels = self.read_array("health", self.team_sizes[:1])
        if (levels >= 1).any():
            raise CannotResetException(
                f"episode_config: health: each level must be below 1, not {levels.max():g}"
            )
        return levels

    def read_positions(self, is_random: bool) -> list[Array]:
        """Return both sides' start positions, which are the defaults unless `is_random`."""
        sides = zip(SIDE_NAMES, self.team_sizes, DEFAULT_POSITIONS, strict=True)
        if not is_random:
            return [np.full((size, 2), position) for _, size, position in sides]
        return [self.read_array(f"{side}_start_positions", (size, 2)) for side, size, _ in sides]

    def read_unit_names(self, valid_names: Collection[str]) -> list[str]:
        """Return the allies' unit names followed by the enemies'. An `item` serves both sides."""
        entry, names = self._get_entry("team_gen"), []
        for side, size in zip(SIDE_NAMES, self.team_sizes, strict=True):
            team = convert_to_plain(entry.get(f"{side}_team", entry.get("item")))
            source = f"episode_config: team_gen: {side}_team"
            if not isinstance(team, list) or len(team) != size:
                raise CannotResetException(f"{source} must list {size} units, not {team!r:.80}")
            for name in team:
                if not isinstance(name, str) or name not in valid_names:
                    raise CannotResetException(
                        f"{source}: {format_unknown_name('unit', name, valid_names)}"
                    )
            names += team
        return names

    def _get_entry(self, key: str) -> Mapping[str, Any]:
        entry = self.config.get(key)
        if not isinstance(entry, Mapping):
            raise CannotResetException(
                f"episode_config needs a dict for {key!r}, not {entry!r:.80}: pass one to reset(),"
                " or give capability_config an entry with a dist_type that draws it"
            )
        return entry
