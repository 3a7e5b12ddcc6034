"""Translation of the arguments of SMAC's and SMACv2's classes to a battle's env id and options."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from simyard.config.settings import Seed, Settings
from simyard.errors import OptionError, UnknownOptionError, format_unknown_name
from simyard.simulators.battle.maps import load_builtin_map
from simyard.simulators.battle.options import BattleOptions
from simyard.simulators.battle.scenario import CUSTOM
from simyard.smac import capabilities
from simyard.smac.maps import GENERATED_MAPS, get_map_params

GAME_VERSION = "4.10.0"  # whose rules the battle follows
TRANSPORT_KEYWORDS = {"address", "token", "wait"}
# These values of the battle's options change the layout that SMAC's methods describe.
UNSUPPORTED_OPTIONS = {"opponent": "agent", "side": "enemies", "shared_layout": True}
FLAG_ANNOTATIONS = (bool, bool | None)

# The parameters of SMACv2's constructor, in order. SMAC's lacks SMACV2_PARAMETERS.
PARAMETERS = (
    *("map_name", "step_mul", "move_amount", "difficulty", "game_version", "seed"),
    *("continuing_episode", "obs_all_health", "obs_own_health", "obs_last_action"),
    *("obs_pathing_grid", "obs_terrain_height", "obs_instead_of_state", "obs_timestep_number"),
    *("obs_own_pos", "obs_starcraft", "conic_fov", "num_fov_actions", "state_last_action"),
    *("state_timestep_number", "reward_sparse", "reward_only_positive", "reward_death_value"),
    *("reward_win", "reward_defeat", "reward_negative_scale", "reward_scale", "reward_scale_rate"),
    *("use_unit_ranges", "min_attack_range", "kill_unit_step_mul", "fully_observable"),
    *("capability_config", "replay_dir", "replay_prefix", "window_size_x", "window_size_y"),
    *("heuristic_ai", "heuristic_rest", "debug", "prob_obs_enemy", "action_mask"),
)
SMACV2_PARAMETERS = {
    *("obs_own_pos", "obs_starcraft", "conic_fov", "num_fov_actions", "use_unit_ranges"),
    *("min_attack_range", "kill_unit_step_mul", "fully_observable", "capability_config"),
    *("prob_obs_enemy", "action_mask"),
}

logger = logging.getLogger(__name__)


class AdapterSettings(Settings):
    """The arguments that the adapter implements itself. The others are the battle's options."""

    map_name: str = "8m"
    """A built-in map, one of SMACv2's generated maps, or the path of a map in TOML."""
    smac_version: Literal[1, 2] | None = None
    """The library to follow. By default, 2 on SMACv2's maps or with a capability_config."""
    smacv2_quirks: bool = True
    """Reproduce the defects of SMACv2's observations and reward scale."""
    seed: Seed | None = None
    worker_index: Seed | None = None
    """Selects a stream of episodes for the seed. By default, each worker has its own."""
    difficulty: Literal["1", "2", "3", "4", "5", "6", "7", "8", "9", "A"] = "7"
    game_version: str | None = None
    continuing_episode: bool = False
    obs_instead_of_state: bool = False
    obs_starcraft: bool = True
    fully_observable: bool = False
    conic_fov: bool = False
    num_fov_actions: int = Field(12, ge=0, le=360)
    prob_obs_enemy: float = Field(1, ge=0, le=1)
    action_mask: bool = True
    kill_unit_step_mul: int = Field(2, ge=0, le=64)
    heuristic_ai: bool = False
    heuristic_rest: bool = False
    replay_dir: str | None = ""
    replay_prefix: str | None = ""
    window_size_x: float | None = 1920
    window_size_y: float | None = 1200
    debug: bool = False


@dataclass(frozen=True)
class Arguments:
    """The validated arguments of one env."""

    settings: AdapterSettings
    smac_version: int
    capability_config: dict[str, Any]
    is_generated: bool  # whether each episode's teams and positions come from its episode_config
    env_id: str
    options: dict[str, Any]  # keywords for `simyard.make`


def bind_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Name the positional `args` in SMAC's order, or in SMACv2's if `smac_version` is 2."""
    names = list(PARAMETERS)
    if kwargs.get("smac_version") != 2:
        names = [name for name in names if name not in SMACV2_PARAMETERS]
    if len(args) > len(names):
        raise TypeError(f"StarCraft2Env takes {len(names)} positional arguments, not {len(args)}")
    positional = dict(zip(names, args, strict=False))
    for name in positional.keys() & kwargs.keys():
        raise TypeError(f"StarCraft2Env got multiple values for the argument {name!r}")
    return positional | dict(kwargs)


def parse_arguments(given: Mapping[str, Any]) -> Arguments:
    """Validate the constructor's arguments, and select the battle that implements them."""
    own_names = AdapterSettings.model_fields.keys()
    option_names = (BattleOptions.model_fields.keys() | TRANSPORT_KEYWORDS) - own_names
    known_names = {*own_names, *option_names, "capability_config"}
    for name in given:
        if name not in known_names:
            message = f"StarCraft2Env: {format_unknown_name('setting', name, known_names)}"
            raise UnknownOptionError(message, name)
    values = {name: _normalize_value(name, value) for name, value in given.items()}
    own_values = {name: value for name, value in values.items() if name in own_names}
    settings = AdapterSettings.parse(own_values, "StarCraft2Env")
    if settings.conic_fov and not settings.num_fov_actions:
        raise OptionError("StarCraft2Env: num_fov_actions must be positive with conic_fov, not 0")
    version = settings.game_version
    if version not in (None, "", "latest") and not f"{GAME_VERSION}.".startswith(f"{version}."):
        logger.warning("game_version=%r has no effect: the rules are %s's", version, GAME_VERSION)

    options = {name: value for name, value in values.items() if name in option_names}
    for name, value in UNSUPPORTED_OPTIONS.items():
        if options.get(name) == value:
            raise OptionError(f"StarCraft2Env does not support {name}={value!r}; use simyard.make")
    map_name, config = settings.map_name, values.get("capability_config") or {}
    if not isinstance(config, Mapping):
        raise OptionError(f"capability_config must be a dict, not {config!r:.80}")
    if map_name.endswith(".toml"):
        options["map"] = map_name
    is_generated = "map" not in options and "map_name" in get_map_params(map_name)
    if is_generated:
        config = _configure_generated_map(map_name, config, options)
    smac_version = settings.smac_version or (2 if is_generated or config else 1)
    options.setdefault("reward_regeneration", smac_version == 1)
    env_id = f"battle/{CUSTOM if 'map' in options else map_name}"
    return Arguments(settings, smac_version, dict(config), is_generated, env_id, options)


def _normalize_value(name: str, value: Any) -> Any:
    """Convert a value that SMAC accepts to the type that the setting `name` declares."""
    field = AdapterSettings.model_fields.get(name) or BattleOptions.model_fields.get(name)
    is_flag = field is not None and field.annotation in FLAG_ANNOTATIONS
    if is_flag and isinstance(value, int | float | np.bool_ | np.number):
        return bool(value)
    if is_flag and value is None:
        return False
    if name == "step_mul" and value is None:
        return BattleOptions.model_fields[name].default
    if name in ("difficulty", "game_version") and isinstance(value, int | float | np.number):
        return str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _configure_generated_map(
    map_name: str, config: Mapping[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Add the map and its defaults to `options`, and return the completed `capability_config`."""
    base_name = GENERATED_MAPS.get(map_name, map_name)
    base_map = load_builtin_map(base_name)
    assert base_map.lottery is not None
    is_named_scenario = map_name not in GENERATED_MAPS  # it stands for one of SMACv2's configs
    if is_named_scenario:
        config = capabilities.convert_team_distribution(base_map.lottery) | dict(config)
    completed = capabilities.complete_capability_config(config, base_map.team_sizes)
    # The race fixes the first type columns, whichever units the config lists and in whatever order.
    unit_names = dict.fromkeys(
        [*base_map.type_columns, *capabilities.get_listed_unit_types(completed)]
    )
    lottery = {
        "allies": completed.get("n_units", base_map.lottery.allies),
        "enemies": completed.get("n_enemies", base_map.lottery.enemies),
        "units": [{"unit": name, "weight": 1} for name in unit_names],
    }
    options["map"] = {"like": base_name, "lottery": lottery}
    options.setdefault("use_unit_ranges", is_named_scenario)
    options.setdefault("obs_own_pos", is_named_scenario)
    return completed
