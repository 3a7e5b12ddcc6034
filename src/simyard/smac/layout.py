"""SMAC's methods that give the sizes and the names of the features."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from simyard.smac.attributes import EnvAttributes

DIRECTION_NAMES = ("north", "south", "east", "west")


class FeatureLayout(EnvAttributes):
    """Describes the arrays. Each size is the length of a list of names."""

    @cached_property
    def obs_feature_names(self) -> list[str]:
        """The name of each feature of agent 0's observation."""
        return self.build_obs_feature_names()

    @cached_property
    def state_feature_names(self) -> list[str]:
        """The name of each feature of the state."""
        return self.build_state_feature_names()

    def get_obs_feature_names(self) -> list[str]:
        """Return the name of each feature of agent 0's observation."""
        return self.obs_feature_names

    def get_state_feature_names(self) -> list[str]:
        """Return the name of each feature of the state."""
        return self.state_feature_names

    def build_obs_feature_names(self) -> list[str]:
        """Compute `obs_feature_names`."""
        names = []
        if self.obs_starcraft:
            names += self._list_move_names()
            names += _format_rows(self._list_enemy_templates(), range(self.n_enemies))
            names += _format_rows(self._list_ally_templates(), range(1, self.n_agents))
            names += self._list_own_names()
        return names + ["timestep"] * self.obs_timestep_number

    def build_state_feature_names(self) -> list[str]:
        """Compute `state_feature_names`."""
        agents = range(self.n_agents)
        if self.obs_instead_of_state:
            return _format_rows([f"agent_{{}}_{name}" for name in self.obs_feature_names], agents)
        ally_templates = [
            *("ally_health_{}", "ally_cooldown_{}", "ally_relative_x_{}", "ally_relative_y_{}"),
            *["ally_shield_{}"] * self.shield_bits_ally,
            *self._list_capability_templates("ally_{name}_{{}}"),
            *["ally_fov_x_{}", "ally_fov_y_{}"] * self.conic_fov,
            *self._list_type_templates("ally_unit_type_{}"),
        ]
        enemy_templates = [
            *("enemy_health_{}", "enemy_relative_x_{}", "enemy_relative_y_{}"),
            *["enemy_shield_{}"] * self.shield_bits_enemy,
            *self._list_type_templates("enemy_unit_type_{}"),
        ]
        names = _format_rows(ally_templates, agents)
        names += _format_rows(enemy_templates, range(self.n_enemies))
        if self.state_last_action:
            names += _format_rows(self._list_action_templates(), agents)
        return names + ["timestep"] * self.state_timestep_number

    def get_obs_size(self) -> int:
        """Return the length of an observation."""
        return len(self.obs_feature_names)

    def get_state_size(self) -> int:
        """Return the length of the global state."""
        return len(self.state_feature_names)

    def get_total_actions(self) -> int:
        """Return the size of the action space."""
        return self.n_actions

    def get_obs_move_feats_size(self) -> int:
        """Return the number of movement and terrain features in an observation."""
        return len(self._list_move_names())

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        """Return the number of enemy rows in an observation, and their width."""
        return self.n_enemies, len(self._list_enemy_templates())

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        """Return the number of ally rows in an observation, and their width."""
        return self.n_agents - 1, len(self._list_ally_templates())

    def get_obs_own_feats_size(self) -> int:
        """Return the number of the agent's own features. SMAC counts the timestep among them."""
        if not self.obs_starcraft:
            return self.get_cap_size()
        return len(self._list_own_names()) + (self.obs_timestep_number and not self._is_smacv2)

    def get_cap_size(self) -> int:
        """Return the length of a capability vector."""
        return len(self.capability_attr_names)

    def get_obs_ally_capability_size(self) -> int:
        """Return the number of capability features in an ally's row of an observation."""
        return self.get_cap_size()

    def get_ally_num_attributes(self) -> int:
        """Return the width of an ally's row in the state."""
        return len(self._ally_state_names)

    def get_enemy_num_attributes(self) -> int:
        """Return the width of an enemy's row in the state."""
        return len(self.enemy_state_attr_names)

    def get_env_info(self) -> dict[str, Any]:
        """Return the array sizes, the team size, the step limit and the state's column names."""
        info = super().get_env_info()
        if self._is_smacv2:
            info["cap_shape"] = self.get_cap_size()
        info["agent_features"] = list(self._ally_state_names)
        info["enemy_features"] = list(self.enemy_state_attr_names)
        return info

    # A template is a feature's name with {} for the index of its unit.

    def _list_move_names(self) -> list[str]:
        pathing_count = self.n_obs_pathing * self.obs_pathing_grid
        height_count = self.n_obs_height * self.obs_terrain_height
        return [
            *_format_rows(["move_action_{}"], DIRECTION_NAMES),
            *_format_rows(["pathing_grid_{}"], range(pathing_count)),
            *_format_rows(["terrain_height_{}"], range(height_count)),
        ]

    def _list_enemy_templates(self) -> list[str]:
        return [
            "enemy_shootable_{}",
            *self._list_observed_unit_templates("enemy", self.shield_bits_enemy),
            *self._list_type_templates("enemy_unit_type_{}"),
        ]

    def _list_ally_templates(self) -> list[str]:
        return [
            "ally_visible_{}",
            *self._list_observed_unit_templates("ally", self.shield_bits_ally),
            *self._list_capability_templates("ally_{name}_{{}}"),
            *self._list_type_templates("ally_unit_type_{}"),
            *self._list_action_templates() * self.obs_last_action,
        ]

    def _list_own_names(self) -> list[str]:
        return [
            *["own_health", *["own_shield"] * self.shield_bits_ally] * self.obs_own_health,
            *self._list_capability_templates("own_{name}"),
            *["own_pos_x", "own_pos_y"] * self.obs_own_pos,
            *["own_fov_x", "own_fov_y"] * self.conic_fov,
            *self._list_type_templates("own_unit_type"),
        ]

    def _list_observed_unit_templates(self, side: str, shield_bits: int) -> list[str]:
        names = ["distance", "relative_x", "relative_y"]
        if self.obs_all_health:
            names += ["health", *["shield"] * shield_bits]
        return [f"{side}_{name}_{{}}" for name in names]

    def _list_capability_templates(self, pattern: str) -> list[str]:
        names = ["attack_prob"] * self.stochastic_attack + ["health_level"] * self.stochastic_health
        return [pattern.format(name=name) for name in names]

    def _list_type_templates(self, prefix: str) -> list[str]:
        return [f"{prefix}_bit_{bit}" for bit in range(self.unit_type_bits)]

    def _list_action_templates(self) -> list[str]:
        return [f"ally_last_action_{{}}_action_{action}" for action in range(self.n_actions)]


def _format_rows(templates: list[str], indices: Iterable[object]) -> list[str]:
    return [template.format(index) for index in indices for template in templates]
