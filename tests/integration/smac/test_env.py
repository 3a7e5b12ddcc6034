"""`StarCraft2Env`'s implementation of SMAC's interface."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image

import simyard
from simyard.smac import StarCraft2Env, StarCraftCapabilityEnvWrapper
from tests.support.programs import ROOT
from tests.support.smac import select_idle, select_last_available

EXAMPLES = ROOT / "examples"
# PyMARL's config/envs/sc2.yaml
PYMARL_SETTINGS = {
    **dict.fromkeys(["continuing_episode", "obs_instead_of_state", "obs_last_action"], False),
    **dict.fromkeys(["obs_pathing_grid", "obs_terrain_height", "obs_timestep_number"], False),
    **dict.fromkeys(["reward_sparse", "state_timestep_number", "debug"], False),
    **dict.fromkeys(["heuristic_ai", "heuristic_rest"], False),
    **dict.fromkeys(["obs_all_health", "obs_own_health", "state_last_action"], True),
    **dict.fromkeys(["reward_only_positive", "reward_scale"], True),
    "difficulty": "7",
    "game_version": None,
    "map_name": "3m",
    "move_amount": 2,
    "step_mul": 8,
    "reward_death_value": 10,
    "reward_defeat": 0,
    "reward_negative_scale": 0.5,
    "reward_scale_rate": 20,
    "reward_win": 200,
    "replay_dir": "",
    "replay_prefix": "",
    "seed": 1,
}
CAPABILITIES = {
    "n_units": 4,
    "n_enemies": 6,
    "team_gen": {
        "dist_type": "weighted_teams",
        "unit_types": ["marine", "marauder", "medivac"],
        "exception_unit_types": ["medivac"],
        "weights": [0.45, 0.45, 0.1],
        "observe": True,
    },
    "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32},
}


def run_episode(env, policy=select_idle):
    """Run one episode with `policy`, and return its return and its last info."""
    env.reset()
    episode_return, terminated = 0.0, False
    while not terminated:
        reward, terminated, info = env.step(policy(env))
        episode_return += reward
    return episode_return, info


def test_pymarl_settings_give_smac_shapes():
    env = StarCraft2Env(**PYMARL_SETTINGS)
    assert env.get_env_info() == {
        "state_shape": 48,
        "obs_shape": 30,
        "n_actions": 9,
        "n_agents": 3,
        "episode_limit": 60,
        "agent_features": ["health", "energy/cooldown", "rel_x", "rel_y"],
        "enemy_features": ["health", "rel_x", "rel_y"],
    }
    obs, state = env.reset()
    assert (len(obs), obs[0].dtype, state.shape, env.seed()) == (3, np.float32, (48,), 1)
    assert env.get_avail_agent_actions(0) == [0, 1, 1, 1, 1, 1, 0, 0, 0]
    assert env.step(torch.tensor([4, 4, 1])) == (
        0,
        False,
        {"battle_won": False, "dead_allies": 0, "dead_enemies": 0},
    )


def test_actions_may_be_a_list_of_tensors():
    env = StarCraft2Env("3m")
    env.reset()
    env.step(list(torch.tensor([[4], [4], [1]])))
    assert env.last_action.argmax(axis=1).tolist() == [4, 4, 1]


def test_episodes_and_final_steps_match_vector_env(address):
    env = StarCraft2Env("2s3z", seed=5, address=address)
    batch = simyard.make("battle/2s3z", seed=5, reward_regeneration=True)
    step = batch.reset()
    for _ in range(2):
        env.reset()
        terminated = False
        while not terminated:
            np.testing.assert_equal(env.get_obs(), list(step.obs["agent"][0]))
            assert env.get_avail_actions() == step.mask[0].tolist()
            actions = batch.sample_actions()
            step = batch.step(actions)
            reward, terminated, info = env.step(actions[0])
            assert (reward, terminated) == (pytest.approx(step.reward[0, 0]), step.ended[0])
        np.testing.assert_equal(env.get_state(), step.final_obs["state"][0])
        assert env.get_avail_actions() == [[1] + [0] * 10] * 5
        assert info["dead_allies"] == 5


@pytest.mark.parametrize("continuing", [False, True])
def test_episode_limit_is_flagged_only_with_continuing_episode(continuing):
    env = StarCraft2Env("2s_vs_1sc", continuing_episode=continuing)
    assert run_episode(env)[1].get("episode_limit", False) == continuing
    assert env.get_stats() == {
        "battles_won": 0,
        "battles_game": 1,
        "battles_draw": 1,
        "win_rate": 0,
        "timeouts": 1,
        "restarts": 0,
    }


def test_state_and_observation_sizes_match_their_parts():
    env = StarCraft2Env("MMM2", obs_last_action=True, state_timestep_number=True)
    env.reset()
    env.step(select_idle(env))
    parts = env.get_state_dict()
    assert [np.shape(part) for part in parts.values()] == [(10, 7), (12, 6), (10, 18), ()]
    np.testing.assert_equal(
        np.concatenate([np.ravel(part) for part in parts.values()]), env.get_state()
    )
    unit_feature_count = np.prod(env.get_obs_enemy_feats_size()) + np.prod(
        env.get_obs_ally_feats_size()
    )
    assert (
        env.get_obs_move_feats_size() + unit_feature_count + env.get_obs_own_feats_size()
        == env.get_obs_size()
    )


def test_obs_instead_of_state_concatenates_observations():
    env = StarCraft2Env("3m", obs_instead_of_state=True)
    obs, state = env.reset()
    np.testing.assert_equal(state, np.concatenate(obs))
    assert env.get_state_size() == 90


def test_unit_attributes_and_visibility_matrix():
    env = StarCraft2Env("MMM")
    env.reset()
    medivac = env.get_unit_by_id(9)
    assert (medivac.unit_type, medivac.energy, medivac.health_max) == (env.medivac_id, 50, 150)
    assert sorted(env.get_unit_types()[10:]) == [48] * 7 + [51] * 2 + [54]
    for _ in range(7):
        env.step(select_idle(env))
    visible = env.get_visibility_matrix()
    observed = np.array(env.get_obs())[:, 4:84].reshape(10, 10, 8)[..., 4] > 0
    assert observed.any()
    np.testing.assert_equal(visible[:, 10:], observed)
    np.testing.assert_equal(visible[:, :10], ~np.eye(10, dtype=bool))


@pytest.mark.parametrize("restricted", [False, True])
def test_heuristic_ai_overwrites_actions(restricted):
    env = StarCraft2Env("MMM", heuristic_ai=True, heuristic_rest=restricted, seed=0)
    env.reset()
    actions = [0] * 10
    env.step(actions)
    assert actions[0] == 4 if restricted else actions[0] >= 6
    assert run_episode(env, lambda _: [0] * 10)[1]["dead_enemies"] >= 4


def test_smacv2_config_is_applied():
    env = StarCraftCapabilityEnvWrapper(
        map_name="10gen_terran",
        capability_config=CAPABILITIES,
        conic_fov=False,
        obs_own_pos=True,
        use_unit_ranges=True,
        min_attack_range=2,
        prob_obs_enemy=0.0,
        action_mask=False,
    )
    env.reset()
    assert (env.n_agents, env.n_enemies, env.episode_limit) == (4, 6, 200)
    assert env.get_avail_agent_actions(0)[6:] == [1] * 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"difficulty": "B"}, "difficulty: .*'B'"),
        ({"conic_fov": "False"}, "conic_fov: .*'False'"),
        ({"conic_fov": True, "num_fov_actions": 0}, "num_fov_actions .* 0"),
        ({"sead": 1}, "unknown setting 'sead'; did you mean 'seed'"),
        ({"map_name": "3s5"}, "unknown map '3s5'; did you mean '3s5z'"),
        ({"capability_config": CAPABILITIES}, "team_gen .*'8m'"),
        ({"step_mul": 0}, "step_mul: must be greater"),
        (
            {"map_name": "10gen_terran", "capability_config": CAPABILITIES | {"n_units": 257}},
            "capability_config: n_units: .*257",
        ),
    ],
)
def test_invalid_setting_error_names_setting(settings, message):
    with pytest.raises(simyard.OptionError, match=message):
        StarCraft2Env(**settings)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([1, 1, 6], "agent 2: action 6 is masked"),
        ([1, 2.9, 1], "agent 1: action 2.9 is not"),
        ([1, 1], r"shape .* \(1, 3\), not \(1, 2\)"),
        (None, "must be a list of integers"),
    ],
)
def test_invalid_actions_raise_and_leave_state_unchanged(actions, message):
    env = StarCraft2Env("3m")
    _, state = env.reset()
    with pytest.raises(simyard.ActionError, match=message):
        env.step(actions)
    np.testing.assert_equal(env.get_state(), state)
    assert env.step([1, 1, 1])[1] is False


def test_calls_without_running_episode_raise_usage_error():
    env = StarCraft2Env("3m")
    with pytest.raises(simyard.UsageError, match="call reset"):
        env.get_obs()
    run_episode(env)
    with pytest.raises(simyard.UsageError, match="call reset"):
        env.step([0, 0, 0])


def test_render_and_save_replay_after_episode_end(tmp_path):
    env = StarCraft2Env(str(EXAMPLES / "ambush.toml"), replay_dir=str(tmp_path / "new"), seed=0)
    run_episode(env, select_last_available)
    final_frame, path = env.render(), env.save_replay()
    env.reset()
    assert (final_frame.dtype, final_frame.shape[1:]) == (np.uint8, (512, 3))
    assert (final_frame != env.render()).any()
    with Image.open(path) as animation:
        assert (path.parent.name, path.name[:7], animation.n_frames > 10) == (
            "new",
            "ambush_",
            True,
        )


def test_smac_loop_example_runs(capsys):
    runpy.run_path(str(EXAMPLES / "smac_loop.py"))
    assert capsys.readouterr().out.count("enemies dead") == 5
