"""The public attributes of SMAC's and SMACv2's classes, and their values before the first reset."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from simyard.errors import OptionError
from simyard.simulators.battle.maps import GROUND
from simyard.simulators.battle.scenario import FIRST_TARGET
from simyard.smac.arguments import GAME_VERSION, Arguments
from simyard.smac.base import MultiAgentEnv
from simyard.smac.capabilities import complete_capability_config
from simyard.smac.fixed_attributes import protect_fixed_attributes
from simyard.smac.maps import compute_map_params, get_map_params
from simyard.smac.sightings import Sightings
from simyard.smac.simulation import Simulation
from simyard.smac.units import (
    FIRST_ALLY_TYPE_ID,
    GAME_TYPE_IDS,
    RACE_IDS,
    Position,
    assign_ally_type_ids,
)
from simyard.specs import Array

GAME_BUILD = 75689  # of GAME_VERSION
# By terrain symbol. The battle's observations have the same values.
TERRAIN_HEIGHTS = {"#": 0.0, ".": 0.25, "/": 0.375, "+": 0.375, "^": 0.5}
# If a subclass overrides one of these, the arrays are computed in Python, which calls it.
CUSTOMIZABLE_METHODS = (
    "unit_sight_range",
    "unit_shoot_range",
    "get_avail_agent_actions",
    "get_agent_action",
)


@protect_fixed_attributes
class EnvAttributes(MultiAgentEnv):
    """Creates the simulation, and sets the attributes that describe it."""

    n_actions_move = 4
    n_obs_pathing = 8
    n_obs_height = 9
    _is_initialized = False

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._is_smacv2 = arguments.smac_version == 2
        self._has_quirks = self._is_smacv2 and arguments.settings.smacv2_quirks
        # The simulator writes the arrays and checks the actions, unless it lacks a feature in use.
        self._is_native = not self._needs_python_features()
        options = dict(arguments.options)
        self._far_targets = options.get("far_targets", "masked")
        if not arguments.settings.action_mask:
            self._far_targets = options["far_targets"] = "ignored"
        if not self._is_native:
            options |= {"raw_actions": True, "far_targets": "chased"}
        if self._has_capability("health"):
            options["kill_unit_step_mul"] = arguments.settings.kill_unit_step_mul
        self._simulation = Simulation(arguments.env_id, options)
        self._arguments = replace(arguments, options={})  # a pickle must not contain the token
        self._scenario = self._simulation.scenario
        try:
            self._copy_arguments()
            self._describe_map()
            self._describe_capabilities()
            self._describe_unit_types()
            self._initialize_episode_attributes()
        except BaseException:
            self._simulation.close()
            raise
        self._is_initialized = True

    def _is_overridden(self, method_name: str) -> bool:
        """Return whether a class outside this package defines the method."""
        method = getattr(type(self), method_name)
        return not getattr(method, "__module__", "").startswith("simyard.smac.")

    def _has_capability(self, key: str) -> bool:
        return key in self._arguments.capability_config

    def _needs_python_features(self) -> bool:
        settings, config = self._arguments.settings, self._arguments.capability_config
        return (
            settings.conic_fov
            or settings.heuristic_ai
            or not settings.obs_starcraft
            or self._has_capability("attack")
            or self._has_capability("health")
            or (self._arguments.is_generated and not _is_observed(config, "team_gen", True))
            or (self._has_quirks and not self._arguments.is_generated)
            or any(map(self._is_overridden, CUSTOMIZABLE_METHODS))
        )

    def _copy_arguments(self) -> None:
        settings, options = self._arguments.settings, self._scenario.options
        self.map_name = settings.map_name
        self.difficulty = settings.difficulty
        self.game_version = settings.game_version
        self.continuing_episode = settings.continuing_episode
        self.heuristic_ai, self.heuristic_rest = settings.heuristic_ai, settings.heuristic_rest
        self.replay_dir, self.replay_prefix = settings.replay_dir, settings.replay_prefix
        self.window_size = (settings.window_size_x, settings.window_size_y)
        self.debug = settings.debug
        self._seed = settings.seed
        self._step_mul, self._move_amount = options.step_mul, options.move_amount
        self._kill_unit_step_mul = settings.kill_unit_step_mul

        self.obs_all_health = options.obs_all_health
        self.obs_own_health = options.obs_own_health or options.obs_all_health
        self.obs_own_pos = self._scenario.has_own_position
        self.obs_last_action = options.obs_last_action
        self.obs_pathing_grid = options.obs_pathing_grid
        self.obs_terrain_height = options.obs_terrain_height
        self.obs_timestep_number = options.obs_timestep_number
        self.obs_instead_of_state = settings.obs_instead_of_state
        self.obs_starcraft = settings.obs_starcraft
        self.state_last_action = options.state_last_action
        self.state_timestep_number = options.state_timestep_number
        self.fully_observable = settings.fully_observable
        self.prob_obs_enemy = settings.prob_obs_enemy
        self.action_mask = self._far_targets == "masked"
        self.use_unit_ranges = self._scenario.has_unit_ranges
        self.min_attack_range = options.min_attack_range

        self.reward_sparse = options.reward_sparse
        self.reward_only_positive = options.reward_only_positive
        self.reward_negative_scale = options.reward_negative_scale
        self.reward_death_value = options.reward_death_value
        self.reward_win, self.reward_defeat = options.reward_win, options.reward_defeat
        self.reward_scale, self.reward_scale_rate = options.reward_scale, options.reward_scale_rate

        self.conic_fov = settings.conic_fov
        self.n_fov_actions = settings.num_fov_actions if self.conic_fov else 0
        self.conic_fov_angle = math.tau / self.n_fov_actions if self.conic_fov else 0
        angles = [math.tau * (index / self.n_fov_actions) for index in range(self.n_fov_actions)]
        self.canonical_fov_directions = np.array([(np.cos(each), np.sin(each)) for each in angles])
        self.n_actions_no_attack = FIRST_TARGET + self.n_fov_actions
        self.n_actions = self._scenario.action_count + self.n_fov_actions

    def _describe_map(self) -> None:
        scenario, battle_map = self._scenario, self._scenario.map
        self.map_params = {"map_name": self.map_name} | compute_map_params(battle_map)
        if self._arguments.is_generated:  # the registry's team sizes, as in SMACv2
            self.map_params = get_map_params(self.map_name)
        self.map_type = self.map_params["map_type"]
        self._agent_race, self._bot_race = self.map_params["a_race"], self.map_params["b_race"]
        self.version = SimpleNamespace(game_version=GAME_VERSION, build_version=GAME_BUILD)
        self.game = SimpleNamespace(race=RACE_IDS[self._agent_race])
        self.n_agents, self.n_enemies = scenario.ally_count, scenario.enemy_count
        self.episode_limit = min(battle_map.limit, scenario.options.max_steps or battle_map.limit)
        self.unit_type_bits = len(scenario.ally_types)
        self.shield_bits_ally = int(scenario.has_ally_shields)
        self.shield_bits_enemy = int(scenario.has_enemy_shields)

        border = battle_map.border
        heights = [[TERRAIN_HEIGHTS[symbol] for symbol in row] for row in reversed(battle_map.rows)]
        self.map_x, self.map_y = len(heights[0]), len(heights)
        self.max_distance_x, self.max_distance_y = self.map_x - 2 * border, self.map_y - 2 * border
        self.map_play_area_min = Position(border, border)
        self.map_play_area_max = Position(self.map_x - border, self.map_y - border)
        playable = np.s_[border : self.map_x - border, border : self.map_y - border]
        is_walkable = [[symbol in GROUND for symbol in row] for row in reversed(battle_map.rows)]
        self.terrain_height = np.pad(np.array(heights).T[playable], border)  # indexed [x, y]
        self.pathing_grid = np.pad(np.array(is_walkable).T[playable], border)

    def _describe_capabilities(self) -> None:
        config = self._arguments.capability_config
        if not self._arguments.is_generated:
            if self._has_capability("team_gen") or self._has_capability("start_positions"):
                raise OptionError(
                    "capability_config: team_gen and start_positions need a map_name such as"
                    f" '10gen_terran', not {self.map_name!r}"
                )
            config = complete_capability_config(config, (self.n_agents, self.n_enemies))
        self.capability_config = config
        self.stochastic_attack, self.stochastic_health = "attack" in config, "health" in config
        self.replace_teammates = "team_gen" in config
        self.random_start = "start_positions" in config
        self.mask_enemies = "enemy_mask" in config
        self.observe_attack_probs = _is_observed(config, "attack", False)
        self.observe_teammate_health = _is_observed(config, "health", False)
        self.observe_teammate_types = _is_observed(config, "team_gen", True)
        self.zero_pad_stochastic_attack = self.stochastic_attack and not self.observe_attack_probs
        self.zero_pad_health = self.stochastic_health and not self.observe_teammate_health
        self.zero_pad_unit_types = not self.observe_teammate_types

        ally_names = self._scenario.ally_features
        first_type_column = len(ally_names) - self.unit_type_bits
        self.capability_attr_names = [
            *["attack_probability"] * self.stochastic_attack,
            *["total_health"] * self.stochastic_health,
            *ally_names[first_type_column:],
        ]
        own_names = ally_names[:first_type_column] + ["fov_x", "fov_y"] * self.conic_fov
        self._ally_state_names = own_names + self.capability_attr_names
        self.ally_state_attr_names = own_names if self._is_smacv2 else self._ally_state_names
        self.enemy_state_attr_names = self._scenario.enemy_features

    def _describe_unit_types(self) -> None:
        is_generated = self._arguments.is_generated
        self.ally_unit_map = type_ids = assign_ally_type_ids(self._scenario, is_generated)
        self.enemy_unit_map = {
            name: GAME_TYPE_IDS[name] for name in type_ids & GAME_TYPE_IDS.keys()
        }
        self.unit_name_to_id_map = {} if is_generated else dict(type_ids)  # as in SMACv2
        self.id_to_unit_name_map = {value: key for key, value in self.unit_name_to_id_map.items()}
        self._min_unit_type = FIRST_ALLY_TYPE_ID
        for name in GAME_TYPE_IDS:
            setattr(self, f"{name}_id", type_ids.get(name, 0))

    def _initialize_episode_attributes(self) -> None:
        agent_count = self.n_agents
        self._episode_count = self._episode_steps = self._total_steps = 0
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self.reward: float = 0
        self.max_reward = self.n_enemies * self.reward_death_value + self.reward_win
        self.last_stats = None
        self.episode_config: Any = {}
        self.agent_attack_probabilities: Any = np.zeros(agent_count)
        self.agent_health_levels: Any = np.zeros(agent_count)
        self.enemy_mask: Any = None
        self.ally_start_positions: Array | None = None
        self.enemy_start_positions: Array | None = None
        self.init_positions = np.zeros((agent_count, 2))  # SMACv2 never updates it
        self._sightings = Sightings(agent_count, self.n_enemies, self.prob_obs_enemy)
        self._tracks_sightings = self._is_smacv2 or self.prob_obs_enemy < 1
        self._kind_indices: list[int] = []  # of the allies and then the enemies
        # By agent: its last move action, and the observation `units` before that move.
        self._last_moves: dict[int, tuple[int, Array]] = {}
        # The actions and `units` of the steps whose moves are not yet in `_last_moves`.
        self._unread_steps: list[tuple[list[int], Array]] = []
        self._clear_episode_attributes()

    def _clear_episode_attributes(self) -> None:
        self._episode_steps = 0
        self._last_actions: list[int] = []
        self.win_counted = self.defeat_counted = False
        self.death_tracker_ally = np.zeros(self.n_agents)
        self.death_tracker_enemy = np.zeros(self.n_enemies)
        self.heuristic_targets: list[int | None] = [None] * self.n_agents
        self.fov_directions = np.zeros((self.n_agents, 2))
        self.fov_directions[:, 0] = 1
        self._sightings.clear()


def _is_observed(config: dict[str, Any], key: str, default: bool) -> bool:
    """Return whether teammates observe the capability `key`, or `default` if there is none."""
    return bool(config[key].get("observe", True)) if key in config else default
