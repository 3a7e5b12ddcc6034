"""The Gymnasium and PettingZoo adapters, local and remote, under those libraries' API checkers."""

import warnings
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo.test import parallel_api_test, parallel_seed_test

import simyard
from simyard.pettingzoo import parallel_env
from tests.integration.envs.test_contract import SOME_ENVS

SNAKE, HOSTED = "simyard:simyard/Snake-v0", "simyard:simyard/Hosted-v0"

pytestmark = pytest.mark.filterwarnings("error")


def test_gymnasium_check_env_passes(address):
    with gymnasium.make(SNAKE, address=address, render_mode="rgb_array") as env:
        check_env(env.unwrapped)


def test_single_env_holds_final_state_until_reset(address):
    env = gymnasium.make(SNAKE, view="cells", max_steps=2, address=address).unwrapped
    env.reset(seed=0)
    env.step(0)
    board, _, terminated, truncated, info = env.step(0)
    assert (board[6, 11], terminated, truncated, info["length"]) == (1, False, True, 2)
    with pytest.warns(UserWarning, match="call reset"):  # as CartPole does
        np.testing.assert_equal(env.step(0)[:4], (board, 0.0, False, True))
    assert env.reset()[0][8, 11] == 1
    with pytest.raises(simyard.ActionError, match="must be integers"):
        env.step(2.9)


def test_unseeded_envs_differ():
    assert len({gymnasium.make(SNAKE).reset()[0].tobytes() for _ in range(8)}) > 1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_mode_matches_sync_vector_env(address, mode):
    options = {"seed": 3, "width": 5, "height": 4, "max_steps": 6}
    actual_env = gymnasium.make_vec(SNAKE, 4, autoreset_mode=mode, address=address, **options)
    env_factories = [
        lambda slot=slot: gymnasium.make(SNAKE, first_slot=slot, **options) for slot in range(4)
    ]
    reference_env, rng = SyncVectorEnv(env_factories, autoreset_mode=mode), np.random.default_rng(0)
    assert (actual_env.observation_space, actual_env.action_space) == (
        reference_env.observation_space,
        reference_env.action_space,
    )
    np.testing.assert_equal(actual_env.reset(), reference_env.reset())
    for _ in range(150):
        actions = rng.integers(0, 4, 4)
        (*actual, info), (*expected, expected_info) = (
            actual_env.step(actions),
            reference_env.step(actions),
        )
        np.testing.assert_equal(actual, expected)
        if "final_obs" in info:
            np.testing.assert_equal(list(info["final_obs"]), list(expected_info["final_obs"]))
            info, expected_info = info["final_info"], expected_info["final_info"]
        for key in ("score", "length", "_length", "action_mask", "_action_mask"):
            np.testing.assert_equal(info.get(key), expected_info.get(key))
        reset_mask = actual[2] | actual[3] | (rng.random(4) < 0.1)
        if mode is AutoresetMode.DISABLED and reset_mask.any():
            for mask in filter(
                np.any,
                (reset_mask & [True, True, False, False], reset_mask & [False, False, True, True]),
            ):
                np.testing.assert_equal(
                    *(
                        env.reset(options={"reset_mask": mask})[0]
                        for env in (actual_env, reference_env)
                    )
                )


@pytest.mark.parametrize("gymnasium_id", ["Pendulum-v1", "Taxi-v4"])
def test_gymnasium_check_env_passes_on_hosted_envs(hosted_env_server, gymnasium_id):
    warnings.filterwarnings("ignore", ".*symmetric and normalized")  # Pendulum's own bounds
    original_env, env_id = (
        gymnasium.make(gymnasium_id),
        f"hosted/{gymnasium_id.partition('-')[0].lower()}",
    )
    with gymnasium.make(HOSTED, env_id=env_id, address=hosted_env_server.address) as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert env.observation_space == original_env.observation_space
        assert env.action_space == original_env.action_space


def test_autoreset_modes_give_equal_continuous_episodes(hosted_env_server):
    def collect_rewards(mode):
        options = {
            "env_id": "hosted/pendulum",
            "address": hosted_env_server.address,
            "max_steps": 3,
        }
        with closing(gymnasium.make_vec(HOSTED, 2, autoreset_mode=mode, **options)) as env:
            rewards, ended = [], np.zeros(2, bool)
            env.reset(seed=1)
            while len(rewards) < 9:
                _, reward, _, truncated, _ = env.step(np.array([[0.5], [-1]]))
                rewards += [] if ended.any() else [reward.tolist()]
                ended = truncated & (mode == "NextStep")
        return rewards

    assert collect_rewards("NextStep") == collect_rewards("SameStep")


def test_next_step_autoreset_needs_no_snapshots(hosted_env_server):
    options = {
        "env_id": "hosted/unrepeatable",
        "address": hosted_env_server.address,
        "max_steps": 2,
    }
    with closing(gymnasium.make_vec(HOSTED, 2, **options)) as env:
        env.reset()
        assert [env.step(np.zeros(2, int))[3].all() for _ in range(6)] == [False, True, False] * 2


@pytest.mark.parametrize("name", ["tag", "speaker"])
def test_parallel_api_test_passes_on_hosted_envs(hosted_env_server, name):
    with closing(parallel_env(f"hosted/{name}", address=hosted_env_server.address)) as env:
        parallel_api_test(env)
        assert env.possible_agents[0] in ("adversary_0", "speaker_0")


def test_gymnasium_error_for_multi_agent_env_suggests_pettingzoo():
    with pytest.raises(simyard.OptionError, match=r"has 3 agents; use simyard\.pettingzoo"):
        gymnasium.make(SNAKE, env_id="battle/3m")


@pytest.mark.parametrize("env_id", SOME_ENVS)
def test_parallel_api_and_seed_tests_pass(env_id, address):
    create_env = partial(parallel_env, env_id, max_cycles=100, address=address)
    parallel_api_test(create_env())
    parallel_seed_test(create_env)


@pytest.mark.parametrize("max_steps", [None, 14])
def test_dead_agents_are_removed_and_action_order_is_ignored(max_steps):
    env = parallel_env("battle/8m", max_steps=max_steps, remove_dead_agents=True)
    batch = simyard.make("battle/8m")
    env.reset(seed=1)
    step, agent_counts = batch.reset(seed=1), set()
    while env.agents:
        actions, previous_agents = batch.sample_actions(), env.agents
        obs, rewards, terminations, truncations, _ = env.step(
            {agent: actions[0, int(agent[-1])] for agent in reversed(previous_agents)}
        )
        step = batch.step(actions)
        expected_obs, terminated = (
            (step.final_obs if step.ended.item() else step.obs),
            step.terminated.item(),
        )
        np.testing.assert_equal(env.state(), expected_obs["state"][0])
        for agent in previous_agents:
            index = int(agent[-1])
            np.testing.assert_equal(obs[agent], expected_obs["agent"][0, index])
            assert rewards[agent] == step.reward[0, index]
            assert terminations[agent] == (terminated or not step.alive[0, index])
            assert truncations[agent] == (not env.agents and not terminations[agent])
        agent_counts.add(len(env.agents))
    assert len(agent_counts) > 2
