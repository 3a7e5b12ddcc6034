"""Derives the array layouts and the C++ settings from a map and the battle options."""

import hashlib
import json
from typing import Any, Self

import numpy as np

from simyard.errors import OptionError
from simyard.simulators.battle.maps import Map, load_builtin_map
from simyard.simulators.battle.options import BattleOptions
from simyard.simulators.battle.units import Unit, load_builtin_tables
from simyard.simulators.exports import get_enum_names
from simyard.specs import EnvSpec

NO_OP, STOP, NORTH, SOUTH, EAST, WEST, FIRST_TARGET = map(
    get_enum_names("battle::Action").index,
    ("no_op", "stop", "north", "south", "east", "west", "first_target"),
)
MOVE_DIRECTIONS = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])  # In move action order.
SMAC_SIGHT_RANGE, SMAC_TARGET_RANGE = 9.0, 6.0
CUSTOM = "custom"
OTHER_SIDE = {"allies": "enemies", "enemies": "allies"}


class Scenario:
    """A map combined with options, and the observation layout that they determine.

    The allies are the team of the option `side`. `ally_count` and `enemy_count` include the padding
    of `shared_layout`, and `map.team_sizes` does not.
    """

    def __init__(self, variant: str, options: BattleOptions) -> None:
        if options.map is not None and variant != CUSTOM:
            raise OptionError(
                f"the option map is valid only for battle/{CUSTOM}, not battle/{variant};"
                f' to modify {variant}, set like = "{variant}" in a custom map'
            )
        self.variant, self.options = variant, options
        self.map: Map = options.map or load_builtin_map(variant)
        if options.side == "enemies":
            self.map = self.map.swap_teams()
        self.unit_types = self.map.unit_types
        self.ally_count, self.enemy_count = self.map.team_sizes
        ally_units, enemy_units = (
            [self.unit_types[name] for name in side] for side in self.map.team_unit_names
        )
        if options.reward_scale:
            self._validate_reward_scale(enemy_units)
        self.ally_types = self.map.type_columns
        if options.shared_layout:
            self.ally_count = self.enemy_count = max(self.map.team_sizes)
            ally_units = enemy_units = ally_units + enemy_units
            if len(self.unit_types) > 1:
                self.ally_types = self.ally_types or list(self.unit_types)
        self.has_ally_shields = any(unit.shield for unit in ally_units)
        self.has_enemy_shields = any(unit.shield for unit in enemy_units)
        self.enemy_types = self.map.enemy_types or self.ally_types
        self.has_unit_ranges = self._resolve_smacv2_default(options.use_unit_ranges)
        self.has_own_position = self._resolve_smacv2_default(options.obs_own_pos)
        self.has_healers = any(unit.healer for unit in ally_units)
        self.action_count = FIRST_TARGET + max(
            self.enemy_count, self.ally_count if self.has_healers else 0
        )

        # The widths of an observation's parts.
        type_count, has_health = len(self.ally_types), options.obs_all_health
        self.move_width = 4 + 8 * options.obs_pathing_grid + 9 * options.obs_terrain_height
        self.enemy_width = 4 + has_health * (1 + self.has_enemy_shields) + type_count
        self.ally_width = 4 + has_health * (1 + self.has_ally_shields) + type_count
        self.ally_width += options.obs_last_action * self.action_count
        self.own_width = (has_health or options.obs_own_health) * (
            1 + self.has_ally_shields
        ) + type_count
        self.own_width += 2 * self.has_own_position

    @classmethod
    def from_spec(cls, spec: EnvSpec) -> Self:
        """Return the scenario of the env that `spec` describes."""
        return cls(spec.env_id.partition("/")[2], BattleOptions.parse(spec.options, spec.env_id))

    @property
    def ally_features(self) -> list[str]:
        """The columns of an ally's row in the state, by SMAC's names."""
        return ["health", "energy/cooldown", *self._list_common_features(self.has_ally_shields)]

    @property
    def enemy_features(self) -> list[str]:
        """The columns of an enemy's row in the state, by SMAC's names."""
        return ["health", *self._list_common_features(self.has_enemy_shields)]

    def get_sight_range(self, unit: Unit) -> float:
        """Return the sight range of `unit` under the options, in cells."""
        if self.has_unit_ranges or self._has_custom_value(unit, "sight"):
            return unit.sight
        return SMAC_SIGHT_RANGE

    def get_target_range(self, unit: Unit) -> float:
        """Return the distance within which `unit` may select a target, in cells."""
        if self.has_unit_ranges:
            return max(unit.range, self.options.min_attack_range)
        if self._has_custom_value(unit, "range"):
            return max(unit.range, SMAC_TARGET_RANGE)
        return SMAC_TARGET_RANGE

    def build_settings(self) -> dict[str, Any]:
        """Return the settings for the C++ simulator.

        They describe the battle without padding. The list `teams` has each team's own view, unless
        the allies see the battle as it is and the built-in AI controls the enemies.
        """
        options = self.options
        unpadded = self._with_options(shared_layout=False) if options.shared_layout else self
        settings, teams = unpadded._build_view_settings(), []
        if options.opponent != "builtin":
            teams = [self, self._with_options(side=OTHER_SIDE[options.side])]
        elif unpadded._compute_array_sizes() != self._compute_array_sizes():
            teams = [self]
        return settings | {"teams": [team._build_view_settings() for team in teams] or None}

    def _with_options(self, **changes: object) -> "Scenario":
        return Scenario(self.variant, self.options.model_copy(update=changes))

    def _build_view_settings(self) -> dict[str, Any]:
        battle_map = self.map
        get_type_index = list(self.unit_types).index
        ally_names = battle_map.team_unit_names[0]
        has_allied_healers = any(self.unit_types[name].healer for name in ally_names)
        map_settings = {
            "terrain": battle_map.rows,
            "border": battle_map.border,
            "limit": battle_map.limit,
            "allies": self.ally_count,
            "enemies": self.enemy_count,
            "ally_groups": [
                group.model_dump() | {"kind": get_type_index(group.unit)}
                for group in battle_map.allies
            ],
            "enemy_groups": [
                group.model_dump() | {"kind": get_type_index(group.unit)}
                for group in battle_map.enemies
            ],
            "lottery": self._build_team_distribution(),
            "objective": battle_map.objective and battle_map.objective_box,
            "hunt": battle_map.hunt_target if battle_map.hunt else "none",
        }
        identity = [
            map_settings,
            {name: unit.model_dump() for name, unit in self.unit_types.items()},
        ]
        if self.options.opponent != "builtin":  # its snapshots have additional fields
            identity.append({"opponent": self.options.opponent})
        return {
            **self.options.model_dump(exclude={"map"}),
            **map_settings,
            "placements": [],
            "kill_loop": self._compute_kill_loop(),
            "fingerprint": _compute_fingerprint(identity),
            "kinds": [self._build_unit_settings(name) for name in self.unit_types],
            "patients": [
                {"kind": get_type_index(name), "name": name}
                for name, unit in self.unit_types.items()
                if has_allied_healers and name in ally_names and unit.healable and not unit.healer
            ],
            **self._compute_array_sizes(),
            "types": len(self.ally_types),
            "ally_shields": self.has_ally_shields,
            "enemy_shields": self.has_enemy_shields,
            "obs_own_pos": self.has_own_position,
        }

    def _has_custom_value(self, unit: Unit, key: str) -> bool:
        """Return whether the map's own value of `key` for `unit` replaces SMAC's constant.

        It does not with `use_unit_ranges=False`, or if `unit` overrides a built-in type and keeps
        that type's value.
        """
        if self.options.use_unit_ranges is not None:
            return False
        builtin_units = load_builtin_tables("units")
        return any(
            custom_unit is unit and getattr(unit, key) != builtin_units.get(name, {}).get(key)
            for name, custom_unit in self.map.units.items()
        )

    def _validate_reward_scale(self, enemy_units: list[Unit]) -> None:
        """Reject reward weights for which the unscaled return of a win can be zero or less."""
        death_value, win = self.options.reward_death_value, self.options.reward_win
        enemy_count = self.map.team_sizes[1]
        hit_points = enemy_count * min(unit.health + unit.shield for unit in enemy_units)
        if hit_points + enemy_count * death_value + win < 1:
            raise OptionError(
                f"reward_scale needs a positive return for a win, but reward_win={win:g} and"
                f" reward_death_value={death_value:g} cancel the enemies' {hit_points:g} hit points"
            )

    def _compute_kill_loop(self) -> int:
        """Return the index of the loop before which the head `kill` applies, or -1 without it."""
        loop_count, remaining = self.options.step_mul, self.options.kill_unit_step_mul
        return -1 if remaining is None else max(loop_count - max(remaining, 1), 0)

    def _compute_array_sizes(self) -> dict[str, int]:
        options, ally_feature_count, enemy_feature_count = (
            self.options,
            len(self.ally_features),
            len(self.enemy_features),
        )
        other_units_width = (
            self.enemy_count * self.enemy_width + (self.ally_count - 1) * self.ally_width
        )
        ally_state = ally_feature_count + options.state_last_action * self.action_count
        return {
            "actions": self.action_count,
            "ally_width": self.ally_width,
            "enemy_width": self.enemy_width,
            "ally_features": ally_feature_count,
            "enemy_features": enemy_feature_count,
            "obs_size": self.move_width
            + other_units_width
            + self.own_width
            + options.obs_timestep_number,
            "state_size": (
                self.ally_count * ally_state
                + self.enemy_count * enemy_feature_count
                + options.state_timestep_number
            ),
        }

    def _resolve_smacv2_default(self, option: bool | None) -> bool:
        """Return `option`. If it is None, return whether the map samples teams as SMACv2 does."""
        return self.map.lottery is not None if option is None else option

    def _list_common_features(self, has_shields: bool) -> list[str]:
        types = (f"type_{column}" for column in range(len(self.ally_types)))
        return ["rel_x", "rel_y", *["shield"] * has_shields, *types]

    def _build_team_distribution(self) -> dict[str, Any] | None:
        distribution = self.map.lottery
        if distribution is None:
            return None
        total_weight = sum(entry.weight for entry in distribution.units)
        entries = [
            {
                "kind": list(self.unit_types).index(entry.unit),
                "weight": entry.weight / total_weight,
                "support": self.map.is_support(entry),
            }
            for entry in distribution.units
        ]
        return {"entries": entries, "surrounded": distribution.surrounded}

    def _build_unit_settings(self, name: str) -> dict[str, Any]:
        unit = self.unit_types[name]
        settings: dict[str, Any] = unit.model_dump() | {
            "scan": unit.scan_range,
            "healable": unit.healable,
            "role": unit.role_index,
            "recovers": bool(unit.regeneration or unit.shield or unit.healer),
            "sight": self.get_sight_range(unit),
            "target_range": self.get_target_range(unit),
            "gauge_scale": unit.cooldown_or_energy_scale,
            "ally_column": self.ally_types.index(name) if self.ally_types else 0,
            "enemy_column": self.enemy_types.index(name) if self.enemy_types else 0,
        }
        if unit.weapon:
            settings["weapon"]["damage"] = [
                unit.compute_damage(target) for target in self.unit_types.values()
            ]
            settings["weapon"]["missile_speed"] = unit.weapon.missile_speed or 0
        return settings


def _compute_fingerprint(content: object) -> str:
    """Return a 64-bit hex digest. Integers hash as floats, since JSON may convert between them."""
    normalized = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(normalized, sort_keys=True).encode()).hexdigest()[:16]
