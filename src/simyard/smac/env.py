"""SMAC's and SMACv2's StarCraft2Env: episodes, rewards, statistics and rendering."""

import copy
import hashlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from simyard.errors import ActionError, OptionError, UsageError
from simyard.smac.arguments import AdapterSettings, bind_arguments, parse_arguments
from simyard.smac.base import CannotResetException
from simyard.smac.capabilities import EpisodeConfigReader, create_distributions
from simyard.smac.commands import CommandMethods, get_main_head, parse_actions
from simyard.smac.distributions import EpisodeConfig
from simyard.smac.rendering import Window, draw_lines
from simyard.smac.seeding import SEED_BITS, SeedStream
from simyard.smac.units import KIND, DebugLine, Unit
from simyard.specs import Array, Step

# The cached properties whose values hold for one step.
STEP_CACHE_NAMES = (
    *("agents", "enemies", "previous_ally_units", "previous_enemy_units", "last_action"),
    *("_unit_table", "_unit_records", "_offsets", "_in_view", "_enemies_in_view"),
    *("_computed_masks", "_computed_obs"),
)
# Envs that differ only in these arguments count as workers of one run.
PER_WORKER_ARGUMENTS = ("seed", "replay_dir", "replay_prefix")
WON, DRAWN, LOST = 1, 0, -1


class StarCraft2Env(CommandMethods):
    """SMAC's env, or SMACv2's on its generated maps and with a `capability_config`.

    It takes the arguments of both, the battle's own options, and `address` for an env server.
    `map_name` is a built-in map or the path of one in TOML.
    docs/reference/smac-interface.md lists the differences.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = bind_arguments(args, kwargs)
        arguments = parse_arguments(given)
        super().__init__(arguments)
        self.renderer: Window | None = None
        self._fov_lines: list[DebugLine] = []
        self._has_custom_reward = self._is_overridden("reward_battle")
        self._episode_max_reward = self.max_reward
        try:
            self.env_key_to_distribution_map = create_distributions(self.capability_config)
        except BaseException:
            self._simulation.close()
            raise
        shared = sorted(item for item in given.items() if item[0] not in PER_WORKER_ARGUMENTS)
        self._seed_stream = SeedStream(
            self._seed,
            arguments.settings.worker_index,
            hashlib.sha256(repr(shared).encode()).digest(),
            has_random_teams=bool(self._scenario.map.lottery or self.capability_config),
        )
        self._battle_seed: int | None = None  # for the simulator's next episode
        self._config_rng = self._attack_rng = np.random.default_rng(0)  # seeded by `reset`

    def reset(self, episode_config: EpisodeConfig | None = None) -> tuple[list[Array], Array]:
        """Start an episode, and return the observations and the state.

        `episode_config` gives the teams, start positions and capabilities, in the form that a
        Distribution generates. By default it is drawn as `capability_config` specifies.
        """
        self._update_seeds()
        self._start_episode(episode_config or self._draw_episode_config())
        self._update_last_moves()
        self._clear_episode_attributes()
        self._clear_step_cache()
        self._fov_lines = []
        self._kind_indices = self._simulation.get_array("units")[:, KIND].astype(int).tolist()
        vars(self).pop("_sight_ranges", None)

        enemy_units = [self._kinds[index] for index in self._kind_indices[self.n_agents :]]
        enemy_points = sum(kind.health + kind.shield for kind in enemy_units)
        bonuses = self.n_enemies * self.reward_death_value + self.reward_win
        offset = self.max_reward - self._episode_max_reward  # nonzero after an assignment
        self._episode_max_reward = enemy_points + bonuses
        # After the first episode, SMACv2 keeps its value, and both versions keep an assigned one.
        if not (self.battles_game and (self._has_quirks or offset)):
            self.max_reward = self._episode_max_reward + offset
        return self.get_obs(), self.get_state()

    def step(self, actions: Any) -> tuple[float, bool, dict[str, Any]]:
        """Apply one action for each agent, and return the reward, the done flag and the info.

        With `heuristic_ai`, the heuristic's actions are played and written to `actions`.
        """
        simulation = self._simulation
        if not simulation.is_running:
            raise UsageError("no episode is running; call reset() before step()")
        indices, previous_death_count = parse_actions(actions), simulation.death_count
        step = self._advance_battle(indices, actions)
        if not self._episode_steps:
            self._seed_stream.record_step()
        self._last_actions = indices
        self._episode_steps += 1
        self._total_steps += 1
        self._clear_step_cache()
        if self._tracks_sightings and simulation.death_count:
            self._sightings.remove_dead(simulation.health)
        if self.conic_fov:
            self.render_fovs()

        is_done, health = not simulation.is_running, simulation.health
        dead_allies = health[: self.n_agents].count(0)
        info = {
            "battle_won": False,
            "dead_allies": dead_allies,
            "dead_enemies": simulation.death_count - dead_allies,
        }
        outcome = self._record_episode_end(step, info) if is_done else None
        # Where both sides die, the battle reports a draw, but SMAC's maps with medivacs a defeat.
        if self._has_custom_reward or (outcome == LOST and not any(health)):
            self.reward = self._compute_reward(outcome)
        else:
            self.reward = self._convert_battle_reward(step)
            if simulation.death_count != previous_death_count and not self.reward_sparse:
                is_dead = [not points for points in health]
                self.death_tracker_ally[:] = is_dead[: self.n_agents]
                self.death_tracker_enemy[:] = is_dead[self.n_agents :]
        return self.reward, is_done, info

    def reward_battle(self) -> float:
        """Return the last step's unscaled reward for the units that the death trackers list as
        alive, and then update the trackers. `step` uses the result of a subclass's override.
        """
        if self.previous_ally_units is None or self.previous_enemy_units is None:
            raise UsageError("reward_battle() needs a step; call step() first")
        if self.reward_sparse:
            return 0
        ally_loss = self._count_loss(self.previous_ally_units, self.agents, self.death_tracker_ally)
        gain = self._count_loss(self.previous_enemy_units, self.enemies, self.death_tracker_enemy)
        if not self.reward_only_positive:
            return gain - self.reward_negative_scale * ally_loss
        return abs(gain) if self._scenario.options.reward_regeneration else max(gain, 0)

    def init_units(
        self,
        ally_team: Sequence[str] | None = None,
        enemy_team: Sequence[str] | None = None,
        episode_config: EpisodeConfig | None = None,
    ) -> None:
        """Reread `agents` and `enemies` or, if both teams are given, start an episode with them."""
        if ally_team is None or enemy_team is None:
            self._simulation.require_started()
            self._clear_step_cache()
        else:
            teams = {"team_gen": {"ally_team": ally_team, "enemy_team": enemy_team}}
            config = episode_config or self.episode_config or self._draw_episode_config()
            StarCraft2Env.reset(self, {**config, **teams})

    def update_units(self) -> int | None:
        """Return 1 if the battle is won, -1 if it is lost, 0 if it is drawn, and otherwise None.

        `step` has already updated the units.
        """
        self._simulation.require_started()
        fighter_counts = [0, 0]  # of the allies, and of the enemies
        for index, health in enumerate(self._simulation.health):
            if health and not self._get_kind(index).healer:
                fighter_counts[index >= self.n_agents] += 1
        if not any(self._simulation.health) and not self.only_medivac_left(ally=True):
            return DRAWN
        if not fighter_counts[0]:
            return LOST
        return None if fighter_counts[1] else WON

    def get_stats(self) -> dict[str, float]:
        """Return the counts of finished episodes, wins, timeouts and restarts, and the win rate."""
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(self.battles_game, 1),
            "timeouts": self.timeouts,
            "restarts": self.force_restarts,
        }

    def seed(self, seed: int | None = None) -> int | None:
        """Return the env's seed. With `seed`, first make the next episode that seed's first."""
        if seed is not None:
            self._seed = AdapterSettings.parse({"seed": seed}, "seed").seed
            self._seed_stream.set_seed(self._seed)
        return self._seed

    def full_restart(self) -> None:
        """Count a restart, and apply any change to `_seed`. There is no game process to restart."""
        self.force_restarts += 1
        if self._seed != self._seed_stream.seed:
            StarCraft2Env.seed(self, self._seed)

    def render(self, mode: str = "rgb_array") -> Array:
        """Return the frame as uint8 [height, width, 3]. The mode "human" also displays it."""
        if mode not in ("rgb_array", "human"):
            raise OptionError(f"render: mode must be 'rgb_array' or 'human', not {mode!r}")
        frame = self._simulation.render_frame()
        if self._fov_lines:
            frame = draw_lines(frame, self._fov_lines, self.map_x)
        if mode == "human":
            self.renderer = self.renderer or Window(self.map_name)
            self.renderer.show_frame(frame)
        return frame

    def render_fovs(self) -> None:
        """Make `render` draw the edges of each living agent's field of view."""
        living = [agent for agent in range(self.n_agents) if self._simulation.health[agent]]
        self._fov_lines = [line for agent in living for line in self.agent_cone(agent)]

    def save_replay(self) -> Path:
        """Write the current or last episode as an animated GIF in `replay_dir`; return its path."""
        self._simulation.require_started()
        prefix = self.replay_prefix or Path(self.map_name).stem
        name = f"{prefix}_{time.strftime('%Y-%m-%d-%H-%M-%S')}_{self.battles_game}.gif"
        path = Path(self.replay_dir or "replays") / name
        self._simulation.replay.save(path)
        return path

    def close(self) -> None:
        """End the episode, and close any window and any connection to a server."""
        if self.renderer:
            self.renderer.close()
            self.renderer = None
        self._seed_stream.close()
        self._simulation.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"renderer": None}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # a shallow copy would step the original's battle

    def _clear_step_cache(self) -> None:
        attributes = vars(self)
        for name in STEP_CACHE_NAMES:
            if name in attributes:
                del attributes[name]
        if not self._is_native:  # a subclass may vary the ranges within an episode
            attributes.pop("_sight_ranges", None)

    def _update_seeds(self) -> None:
        previous_actions = map(get_main_head, self._simulation.replay.actions)
        seed = self._seed_stream.begin_episode(previous_actions)
        if seed is not None:
            self._battle_seed = seed
            self._config_rng, self._attack_rng = np.random.default_rng(seed).spawn(2)
            self._sightings.rng.seed(seed)

    def _draw_episode_config(self) -> EpisodeConfig:
        config: EpisodeConfig = {}
        for distribution in self.env_key_to_distribution_map.values():
            if isinstance(getattr(distribution, "rng", None), np.random.Generator):
                distribution.rng = self._config_rng
            config |= distribution.generate()
        return config

    def _start_episode(self, config: EpisodeConfig) -> None:
        """Validate all of `config`, and only then start the battle and set the capabilities."""
        if not isinstance(config, Mapping):
            raise CannotResetException(f"episode_config must be a dict, not {config!r:.80}")
        sizes = (self.n_agents, self.n_enemies)
        reader = EpisodeConfigReader(config, sizes)
        probabilities = reader.read_array("attack", sizes[:1]) if self.stochastic_attack else None
        levels = reader.read_health_levels() if self.stochastic_health else None
        enemy_mask = reader.read_array("enemy_mask", sizes) if "enemy_mask" in config else None
        if self._arguments.is_generated:
            names = reader.read_unit_names(self._scenario.unit_types)
            positions = reader.read_positions(self.random_start)
            seed = int(self._config_rng.integers(2**SEED_BITS))
            self._simulation.start_placed_episode(seed, names, np.concatenate(positions))
            if self.random_start:
                self.ally_start_positions, self.enemy_start_positions = positions
        elif "team_gen" in config:
            raise CannotResetException(
                "episode_config: team_gen needs a map_name such as '10gen_terran', not"
                f" {self.map_name!r}"
            )
        else:
            self._simulation.start_episode(self._battle_seed)
        self._battle_seed, self.episode_config = None, config
        self.agent_attack_probabilities, self.agent_health_levels = probabilities, levels
        self.enemy_mask, self.mask_enemies = enemy_mask, enemy_mask is not None

    def _advance_battle(self, indices: list[int], caller_actions: Any) -> Step:
        simulation = self._simulation
        if not self._is_native:
            return simulation.advance(self._issue_commands(indices, caller_actions))
        try:
            step = simulation.advance(np.array([indices], np.int64))
        except ActionError:
            if len(indices) == self.n_agents:
                for agent, action in enumerate(indices):
                    self._require_available(agent, action)
            raise
        if self._is_smacv2:
            assert simulation.previous_table is not None
            self._unread_steps.append((indices, simulation.previous_table))
        return step

    def _record_episode_end(self, step: Step, info: dict[str, Any]) -> int | None:
        """Update the statistics and `info`, and return the outcome, or None for a timeout."""
        self._episode_count += 1
        self.battles_game += 1
        if step.truncated[0]:
            self.timeouts += 1
            if self.continuing_episode:
                info["episode_limit"] = True
            return None
        outcome = StarCraft2Env.update_units(self)
        self.win_counted, self.defeat_counted = outcome == WON, outcome == LOST
        self.battles_won += self.win_counted
        info["battle_won"] = self.win_counted
        return outcome

    def _convert_battle_reward(self, step: Step) -> float:
        """Return the agents' mean reward, rescaled from this episode's maximum to `max_reward`."""
        rewards = step.reward[0].tolist()
        reward: float = sum(rewards) / len(rewards)
        if self.max_reward == self._episode_max_reward or not self.reward_scale:
            return reward
        is_scaled = self._scenario.options.reward_form == "smac"
        return reward * self._episode_max_reward / self.max_reward if is_scaled else reward

    def _compute_reward(self, outcome: int | None) -> float:
        """Return the result of `reward_battle` plus the outcome's bonus, scaled."""
        reward = self.reward_battle()
        if outcome in (WON, LOST):
            bonus = self.reward_win if outcome == WON else self.reward_defeat
            reward = outcome if self.reward_sparse else reward + bonus
        return reward * self.reward_scale_rate / self.max_reward if self.reward_scale else reward

    def _count_loss(
        self, before: Mapping[int, Unit], after: Mapping[int, Unit], death_tracker: Array
    ) -> float:
        """Return one side's lost hit points plus its deaths' value, and mark those deaths."""
        loss = 0.0
        for index, unit in after.items():
            if death_tracker[index]:
                continue
            loss += before[index].health + before[index].shield
            if unit.health:
                loss -= unit.health + unit.shield
            else:
                loss += self.reward_death_value
                death_tracker[index] = 1
        return loss
