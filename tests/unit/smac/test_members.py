"""SMAC's helper methods, attributes and argument types, and subclasses that override them."""

from pathlib import Path

import numpy as np
import pytest

import simyard
from simyard import smac
from simyard.smac import StarCraft2Env, StarCraftCapabilityEnvWrapper
from tests.support.smac import (
    RACE_UNITS,
    STOP,
    create_config,
    finish_episode,
    get_enemy_rows,
    place_units,
    play_episodes,
    select_idle,
)

NORTH, FIRST_TARGET = 2, 6
MARINE, NEAR_ENEMY = ("marine", 10, 10), ("marine", 15, 10)


@pytest.mark.parametrize(
    ("map_name", "expected"),
    [
        ("MMM2", (10, 12, 180, "T", "T", 3, "MMM")),
        ("6h_vs_8z", (6, 8, 150, "Z", "P", 0, "hydralisks")),
        ("10gen_zerg", (10, 10, 200, "Z", "Z", 3, "zerg_gen", "32x32_flat")),
    ],
)
def test_map_params_match_smac(map_name, expected):
    assert tuple(smac.get_map_params(map_name).values()) == expected


def test_unknown_map_is_also_a_key_error():
    with pytest.raises(KeyError, match=r"^map_name: unknown map '3s5'"):
        smac.get_map_params("3s5")


def test_abstract_class_reports_subclass_sizes():
    class FixedSizeEnv(smac.MultiAgentEnv):
        n_agents, episode_limit = 2, 3
        get_state_size = get_obs_size = get_total_actions = staticmethod(lambda: 4)

    assert list(FixedSizeEnv().get_env_info().values()) == [4, 4, 4, 2, 3]
    assert issubclass(StarCraft2Env, smac.MultiAgentEnv)


def test_unit_and_terrain_queries():
    env = StarCraft2Env("2s3z", seed=0)
    assert (env.agents, env.max_reward) == ({}, 5 * 10 + 200)
    env.reset()
    stalker = env.get_unit_by_id(0)
    enemy_stalker = next(unit for unit in env.enemies.values() if unit.unit_type == 74)
    assert env.max_reward == 5 * 10 + 200 + 2 * 160 + 3 * 150
    assert (env.unit_max_shield(stalker), env.unit_max_cooldown(stalker)) == (80, 35)
    assert (env.get_unit_type_id(stalker, True), env.get_unit_type_id(enemy_stalker, False)) == (
        0,
        1,
    )
    assert (env.map_type, env.distance(1, 1, 4, 5)) == ("stalkers_and_zealots", 5)
    assert env.pathing_grid[[1, 2, 16, 16], [16, 16, 7, 6]].tolist() == [False, True, True, False]


def test_terrain_queries_at_the_maps_edge():
    env = place_units([("marine", 29.5, 10.5)], [NEAR_ENEMY])
    unit = env.agents[0]
    assert [env.can_move(unit, direction) for direction in smac.Direction] == [
        True,
        True,
        False,
        True,
    ]
    assert env.get_surrounding_points(unit, include_self=True)[2::6] == [(33, 10), (29, 10)]
    assert env.get_surrounding_height(unit)[:4] == [0.25, 0.25, 1, 0.25]  # 1 is off the map


def test_attributes_of_a_won_episode():
    env = place_units([("marauder", 10, 10), ("marauder", 10, 12)], [NEAR_ENEMY])
    is_done = False
    while not is_done:
        previous_enemy = env.enemies[0]
        reward, is_done, _ = env.step([FIRST_TARGET] * 2)
    assert (env.win_counted, env.defeat_counted, env.update_units()) == (True, False, 1)
    assert (env.death_tracker_ally.tolist(), env.death_tracker_enemy.tolist()) == ([0, 0], [1])
    assert (env.previous_enemy_units[0], env.enemies[0].pos) == (previous_enemy, previous_enemy.pos)
    assert (env.reward, env.last_action.argmax(axis=1).tolist()) == (reward, [FIRST_TARGET] * 2)


def test_commands_have_the_games_fields():
    env = place_units([MARINE], [NEAR_ENEMY])
    move = env.get_agent_action(0, NORTH).action_raw.unit_command
    attack = env.get_agent_action(0, FIRST_TARGET).action_raw.unit_command
    assert (move.ability_id, move.target_world_space_pos.y) == (16, 12)
    assert (attack.ability_id, attack.target_unit_tag) == (23, env.enemies[0].tag)


def test_masked_action_is_also_an_assertion_error():
    env = StarCraft2Env("3m")
    env.reset()
    with pytest.raises(AssertionError, match="agent 1: action 0"):
        env.step([1, 0, 1])


@pytest.mark.parametrize(
    "actions",
    [
        (4, 4, 1),
        (action for action in (4, 4, 1)),
        np.array([[4], [4], [1]], np.float32),
        list(np.array([[4], [4], [1]], np.int32)),
    ],
)
def test_actions_may_be_of_any_numeric_type(actions):
    env = StarCraft2Env("3m")
    env.reset()
    env.step(actions)
    assert env.last_action.argmax(axis=1).tolist() == [4, 4, 1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"difficulty": "A", "game_version": "4.6.2"},
        {"step_mul": None, "replay_dir": None, "replay_prefix": None, "debug": None},
        {"obs_all_health": 1, "reward_sparse": 0, "reward_scale": np.True_, "heuristic_ai": 0},
        {"seed": np.int64(4), "step_mul": 8.0, "reward_win": np.float32(200)},
        {"replay_dir": Path("replays"), "capability_config": {}},
    ],
)
def test_equivalent_arguments_give_the_same_episodes(arguments):
    expected = play_episodes(StarCraft2Env("3m", seed=4), 1)
    assert play_episodes(StarCraft2Env("3m", **{"seed": 4} | arguments), 1) == expected


def test_positional_arguments_follow_smacs_order():
    env = StarCraft2Env("3m", 4, 1, "3", None, 5, True)
    assert (env._step_mul, env._move_amount, env.difficulty) == (4, 1, "3")
    assert (env.seed(), env.continuing_episode) == (5, True)


def test_subclass_can_replace_the_reward():
    class SurvivalEnv(StarCraft2Env):
        def reward_battle(self):
            return super().reward_battle() + 1

    env = place_units([MARINE], [NEAR_ENEMY], env_class=SurvivalEnv)
    assert env.step([FIRST_TARGET])[0] == pytest.approx((6 + 1) * 20 / 255)


def test_subclass_can_replace_the_ranges():
    class LongRangeEnv(StarCraft2Env):
        unit_sight_range = unit_shoot_range = lambda self, agent_id: 20

    env = place_units([MARINE], [("marine", 25, 10)], env_class=LongRangeEnv)
    assert get_enemy_rows(env, env.get_obs()[0])[0, :2].tolist() == [1, 15 / 20]
    env.step([FIRST_TARGET])
    assert env.agents[0].pos.x > 10


def test_subclass_can_replace_the_observation_and_the_state():
    class AgentIdEnv(StarCraft2Env):
        def get_obs_agent(self, agent_id):
            return np.concatenate([super().get_obs_agent(agent_id), [agent_id]])

        def get_state_dict(self):
            return {"allies": super().get_state_dict()["allies"]}

    observations, state = AgentIdEnv("3m").reset()
    assert ([observation[-1] for observation in observations], state.shape) == ([0, 1, 2], (12,))


def test_subclass_of_the_wrapper_can_change_its_signatures():
    class TrainerEnv(StarCraftCapabilityEnvWrapper):
        def reset(self):
            return *super().reset(), self.get_avail_actions()

        def step(self, actions):
            reward, is_done, info = super().step(actions)
            return reward, is_done, info | {"steps": self.env._episode_steps}

    config = create_config(RACE_UNITS["zerg"])
    env = TrainerEnv(map_name="10gen_zerg", capability_config=config, obs_last_action=False)
    assert len(env.reset()) == 3
    assert env.step([STOP] * 5)[2]["steps"] == 1
    finish_episode(env, select_idle)
    assert (env.env.battles_game, env.env.win_counted, env.episode_limit) == (1, False, 200)


def test_reset_starts_the_next_episode_after_close():
    expected = play_episodes(StarCraft2Env("3m", seed=4))
    env = StarCraft2Env("3m", seed=4)
    first = play_episodes(env, 1)
    env.close()
    assert first + play_episodes(env, 1) == expected


def test_human_mode_displays_the_frame(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    env = StarCraft2Env("3m")
    env.reset()
    frame = env.render(mode="human")
    displayed = pygame.surfarray.array3d(pygame.display.get_surface())
    np.testing.assert_equal(displayed.swapaxes(0, 1), frame)
    env.close()
    assert not pygame.display.get_init()


def test_unknown_render_mode_is_rejected():
    with pytest.raises(simyard.OptionError, match=r"mode .*'ansi'"):
        StarCraft2Env("3m").render("ansi")


@pytest.mark.parametrize("method_name", ["get_obs", "get_state", "get_obs_agent"])
def test_modifying_a_returned_array_does_not_affect_later_calls(method_name):
    env = StarCraft2Env(map_name="3m")
    env.reset()
    method, args = getattr(env, method_name), (0,) if method_name == "get_obs_agent" else ()
    result = method(*args)
    expected = np.array(result)
    (result[0] if method_name == "get_obs" else result).fill(7)
    np.testing.assert_array_equal(method(*args), expected)
