"""Refuses to change the attributes that SMAC reads at run time, but the simulator reads once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simyard.errors import UsageError

# By attribute, the argument of StarCraft2Env that determines it.
ARGUMENT_NAMES = {
    **{
        name: name
        for name in (
            *("map_name", "heuristic_ai", "conic_fov", "action_mask", "prob_obs_enemy"),
            *("use_unit_ranges", "min_attack_range", "state_last_action", "state_timestep_number"),
            *("obs_all_health", "obs_own_health", "obs_own_pos", "obs_last_action"),
            *("obs_pathing_grid", "obs_terrain_height", "obs_timestep_number"),
            *("obs_instead_of_state", "obs_starcraft", "reward_sparse", "reward_only_positive"),
            *("reward_negative_scale", "reward_death_value", "reward_win", "reward_defeat"),
            *("reward_scale", "reward_scale_rate"),
        )
    },
    **{f"_{name}": name for name in ("step_mul", "move_amount", "kill_unit_step_mul")},
    "episode_limit": "max_steps",
    **dict.fromkeys(("n_fov_actions", "conic_fov_angle", "n_actions_no_attack"), "num_fov_actions"),
    **dict.fromkeys(
        (
            *("n_agents", "n_enemies", "n_actions", "map_type", "unit_type_bits"),
            *("shield_bits_ally", "shield_bits_enemy", "map_x", "map_y"),
            *("max_distance_x", "max_distance_y", "pathing_grid", "terrain_height"),
        ),
        "map_name",
    ),
    **dict.fromkeys(
        (
            *("stochastic_attack", "stochastic_health", "replace_teammates"),
            *("observe_attack_probs", "observe_teammate_health", "observe_teammate_types"),
            *("zero_pad_stochastic_attack", "zero_pad_health", "zero_pad_unit_types"),
        ),
        "capability_config",
    ),
}


@dataclass(frozen=True)
class _FixedAttribute:
    """A descriptor with no `__get__`, so that reads use the instance's dict and run no code."""

    name: str

    def __set__(self, env: Any, value: Any) -> None:
        if not env._is_initialized:
            vars(env)[self.name] = value
        elif not np.array_equal(value, vars(env)[self.name]):
            description = " ".join(repr(value).split())
            raise UsageError(
                f"cannot set {self.name} to {description:.40}: it is fixed when the env is created;"
                f" use the argument {ARGUMENT_NAMES[self.name]} instead"
            )


def protect_fixed_attributes[T: type](env_class: T) -> T:
    """Make a change to a key of ARGUMENT_NAMES raise UsageError once `_is_initialized` is true."""
    for name in ARGUMENT_NAMES:
        setattr(env_class, name, _FixedAttribute(name))
    return env_class
