"""SMACv2's observations, rewards and capabilities."""

import numpy as np
import pytest

import simyard
from simyard.smac import StarCraft2Env, StarCraftCapabilityEnvWrapper
from tests.support.smac import (
    RACE_UNITS,
    STOP,
    create_config,
    create_wrapper,
    finish_episode,
    get_enemy_rows,
    place_units,
    select_idle,
    select_last_available,
)

FIRST_TARGET = 6
MARINE = ("marine", 10, 10)
NEAR_ENEMY, FAR_ENEMY = ("marine", 15, 10), ("marine", 30, 30)


def get_features(env, agent=0):
    return dict(zip(env.get_obs_feature_names(), env.get_obs()[agent].tolist(), strict=True))


def list_visible_enemies(env, agent=0):
    return get_enemy_rows(env, env.get_obs()[agent]).any(axis=1).tolist()


@pytest.mark.parametrize("race", RACE_UNITS)
@pytest.mark.parametrize("listed_indices", [(0, 2, 1), (2, 1, 0), (1,)])
def test_type_columns_do_not_depend_on_the_listed_order(race, listed_indices):
    names = RACE_UNITS[race]
    config = create_config([names[index] for index in listed_indices], 12, 12)
    env = create_wrapper(race, capability_config=config)
    observations, _ = env.reset()
    expected = np.eye(3)[[names.index(unit.name) for unit in env.agents.values()]]
    np.testing.assert_equal(np.array(observations)[:, -3:], expected)
    np.testing.assert_equal(env.get_state_dict()["allies"][:, -3:], expected)
    np.testing.assert_equal(env.get_capabilities(), expected.ravel())
    enemy_columns = env.get_state_dict()["enemies"][:, -3:].argmax(axis=1)
    assert enemy_columns.tolist() == [names.index(unit.name) for unit in env.enemies.values()]


def test_wrapper_has_smacv2s_defaults():
    env = create_wrapper("terran")
    env.reset()
    info = env.get_env_info()
    assert (info["obs_shape"], info["state_shape"], info["cap_shape"]) == (80, 120, 3)
    assert {(env.unit_sight_range(i), env.unit_shoot_range(i)) for i in range(5)} == {(9, 6)}


def test_named_scenario_has_the_settings_of_smacv2s_configs():
    env = StarCraftCapabilityEnvWrapper(map_name="terran_5_vs_5")
    assert (env.get_obs_size(), env.use_unit_ranges, env.obs_own_pos) == (82, True, True)


def test_more_allies_than_enemies_give_a_medivac_an_action_for_each_ally():
    env = create_wrapper("terran", capability_config=create_config(RACE_UNITS["terran"], 7, 2))
    env.reset()
    assert (len(env.agents), len(env.enemies), env.get_total_actions()) == (7, 2, 6 + 7)


@pytest.mark.parametrize(
    ("enemies", "has_quirks", "expected"),
    [
        ([NEAR_ENEMY, FAR_ENEMY], True, [False, False]),
        ([FAR_ENEMY, NEAR_ENEMY], True, [False, True]),
        ([NEAR_ENEMY, FAR_ENEMY], False, [True, False]),
    ],
)
def test_unseen_enemy_clears_the_earlier_rows(enemies, has_quirks, expected):
    env = place_units([MARINE], enemies, smacv2_quirks=has_quirks)
    assert list_visible_enemies(env) == expected


@pytest.mark.parametrize("has_quirks", [True, False])
def test_dead_enemy_out_of_sight_clears_the_earlier_rows(has_quirks):
    allies = [("zergling", 2, 2), ("zergling", 28, 28)]
    enemies = [("zergling", 9, 2), ("baneling", 29, 28)]  # the baneling and its victim both die
    env = place_units(allies, enemies, race="zerg", smacv2_quirks=has_quirks)
    assert list_visible_enemies(env) == [True, False]
    while env.agents[1].health:
        env.step(select_idle(env))
    assert (env.agents[0].health > 0, env.enemies[1].health) == (True, 0)
    assert list_visible_enemies(env) == [not has_quirks, False]


@pytest.mark.parametrize("has_quirks", [True, False])
@pytest.mark.parametrize(("probability", "observer_count"), [(0, 1), (1, 2)])
def test_prob_obs_enemy_shares_a_sighting(probability, observer_count, has_quirks):
    allies = [MARINE, ("marine", 10, 12)]
    env = place_units(allies, [NEAR_ENEMY], prob_obs_enemy=probability, smacv2_quirks=has_quirks)
    is_observer = [list_visible_enemies(env, agent)[0] for agent in range(2)]
    assert sum(is_observer) == observer_count
    assert env.obs_enemies.tolist() == [is_observer]
    assert is_observer[env.enemy_tags[0]]


def test_without_quirks_the_observations_are_the_batched_envs():
    env = create_wrapper("terran", smacv2_quirks=False, obs_own_pos=True, use_unit_ranges=True)
    env.reset()
    for _ in range(15):
        env.step(select_last_available(env))
        batch_obs = env._simulation.env.restore(env._simulation.env.snapshot()).obs["agent"][0]
        np.testing.assert_equal(env.get_obs(), list(batch_obs))


@pytest.mark.parametrize(("has_quirks", "maximum"), [(True, 255), (False, 335)])
def test_rewards_are_scaled_by_the_first_episodes_enemies(has_quirks, maximum):
    env = place_units([MARINE], [NEAR_ENEMY], smacv2_quirks=has_quirks)
    finish_episode(env)
    teams = {"ally_team": ["marine"], "enemy_team": ["marauder"]}
    env.reset(env.episode_config | {"team_gen": teams})
    assert env.max_reward == maximum  # 200 + 10, plus 45 for a marine or 125 for a marauder
    assert env.step([FIRST_TARGET])[0] == pytest.approx((6 - 1) * 20 / maximum)


@pytest.mark.parametrize(("probability", "enemy_health"), [(0, 45), (1, 39)])
def test_attack_succeeds_with_its_probability(probability, enemy_health):
    env = place_units([MARINE], [NEAR_ENEMY], {"attack": [probability]})
    env.step([FIRST_TARGET])
    assert env.enemies[0].health == enemy_health
    assert get_features(env)["own_attack_prob"] == probability


def test_agent_dies_in_the_step_after_it_falls_below_its_health_level():
    env = place_units([MARINE], [NEAR_ENEMY], {"health": [[0.5]]})
    while env.agents[0].health >= 22.5:
        env.step([STOP])
    health = env.agents[0].health
    assert health == 21  # after four hits of 6
    assert get_features(env)["own_health"] == pytest.approx((health / 45 - 0.5) / 0.5)
    _, is_done, info = env.step([STOP])
    assert (is_done, info["dead_allies"], env.defeat_counted) == (True, 1, True)


def test_enemy_mask_hides_health_and_type_but_not_position():
    enemies = [NEAR_ENEMY, ("marauder", 10, 14)]
    env = place_units([MARINE], enemies, {"enemy_mask": [[1, 0]]})
    expected = [[1, 5 / 9, 5 / 9, 0, 0, 0, 0, 0], [1, 4 / 9, 0, 4 / 9, 1, 0, 1, 0]]
    np.testing.assert_allclose(get_enemy_rows(env, env.get_obs()[0]), expected, atol=1e-6)


def test_teammates_types_are_zero_unless_observed():
    team_gen = create_config(RACE_UNITS["protoss"])["team_gen"] | {"observe": False}
    env = create_wrapper(entries={"team_gen": team_gen}, fully_observable=True)
    env.reset()
    features = get_features(env)
    assert features["ally_visible_1"] == 1
    assert not any(features[f"ally_unit_type_1_bit_{bit}"] for bit in range(3))
    assert sum(features[f"own_unit_type_bit_{bit}"] for bit in range(3)) == 1


def test_cone_turns_by_its_own_actions():
    env = place_units([MARINE], [("marine", 11, 15)], conic_fov=True, num_fov_actions=4)
    look_north, attack = FIRST_TARGET + 1, FIRST_TARGET + 4
    assert (list_visible_enemies(env), env.get_avail_agent_actions(0)[attack]) == ([False], 0)
    with pytest.raises(simyard.ActionError, match=f"agent 0: action {attack}"):
        env.step([attack])
    env.step([look_north])
    assert (list_visible_enemies(env), env.get_avail_agent_actions(0)[attack]) == ([True], 1)
    assert get_features(env)["own_fov_y"] == 1
    assert (env.render() != env._simulation.render_frame()).any()  # the cone's edges


def test_fully_observable_agent_sees_beyond_its_sight():
    env = place_units([MARINE, ("marine", 28, 10)], [FAR_ENEMY], fully_observable=True)
    assert get_features(env)["ally_distance_1"] == 18 / 9


def test_obs_starcraft_off_leaves_only_the_timestep():
    env = place_units([MARINE], [FAR_ENEMY], obs_starcraft=False, obs_timestep_number=True)
    env.step([STOP])
    assert get_features(env) == {"timestep": pytest.approx(1 / 200)}


def test_without_an_action_mask_a_far_attack_is_legal_but_ignored():
    env = place_units([MARINE], [FAR_ENEMY], action_mask=False, max_steps=1)
    assert env.step([FIRST_TARGET])[1]
    assert (env.agents[0].pos.x, env.agents[0].pos.y) == (10, 10)
    assert env.get_avail_agent_actions(0)[FIRST_TARGET] == 1  # after the last step too
    assert env.get_true_avail_agent_actions(0)[FIRST_TARGET] == 0


@pytest.mark.parametrize("map_name", ["MMM2", "2s3z", "protoss_5_vs_5"])
def test_arrays_computed_in_python_equal_the_simulators(map_name):
    class PythonFeatureEnv(StarCraft2Env):
        def unit_shoot_range(self, agent_id):
            return super().unit_shoot_range(agent_id)

    flags = ["obs_last_action", "obs_pathing_grid", "obs_timestep_number", "state_timestep_number"]
    arguments = dict.fromkeys(flags, True) | {"seed": 3, "worker_index": 0}
    native, python = StarCraft2Env(map_name, **arguments), PythonFeatureEnv(map_name, **arguments)
    assert (native._is_native, python._is_native) == (True, False)
    native.reset(), python.reset()
    is_done = False
    while not is_done:
        actions = select_last_available(native)
        result = native.step(actions)
        assert python.step(actions) == result
        is_done = result[1]
        assert python.get_avail_actions() == native.get_avail_actions()
        np.testing.assert_allclose(python.get_obs(), native.get_obs(), atol=1e-6)
        np.testing.assert_allclose(python.get_state(), native.get_state(), atol=1e-6)


def test_generated_episode_is_the_same_on_a_server(env_server_address):
    health = {"dist_type": "per_agent_uniform", "lower_bound": [0], "upper_bound": [0.5]}
    checksums = []
    for address in (None, env_server_address):
        env = create_wrapper(entries={"health": health}, address=address)
        env.reset()
        checksums.append(finish_episode(env, select_last_available))
        env.close()
    assert checksums[0] == checksums[1]
