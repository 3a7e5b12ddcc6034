"""Which SMAC envs share their episodes: workers, reruns, forked children and copies."""

import copy
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

from simyard.smac import StarCraft2Env
from tests.support.programs import ROOT
from tests.support.smac import (
    create_wrapper,
    finish_episode,
    play_episodes,
    select_idle,
    select_last_available,
)
from tests.support.smac_workers import MAP_NAMES, SEED

ATTACK = {"dist_type": "per_agent_uniform", "lower_bound": [0.5], "upper_bound": [1]}
COPY_FUNCTIONS = [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


@pytest.fixture(scope="module")
def worker_report():
    command = [sys.executable, "-m", "tests.support.smac_workers"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


@pytest.mark.parametrize("key", [*MAP_NAMES, "inherited_next"])
def test_workers_with_one_seed_play_distinct_episodes(worker_report, key):
    checksums = [checksum for worker in worker_report["workers"] for checksum in worker[key]]
    assert len(set(checksums)) == 8 * 2


@pytest.mark.parametrize("map_name", MAP_NAMES)
def test_nth_worker_is_reproducible_under_every_start_method(worker_report, map_name):
    for index, worker in enumerate(worker_report["workers"][:6], 1):
        env = StarCraft2Env(map_name, seed=SEED, worker_index=index)
        assert worker[map_name] == play_episodes(env)


def test_child_finishes_an_inherited_episode_and_leaves_the_parents_intact(worker_report):
    expected = play_episodes(StarCraft2Env(MAP_NAMES[1], seed=SEED), 1)[0]
    assert worker_report["parent_current"] == expected
    assert {worker["inherited_current"] for worker in worker_report["workers"]} == {expected}


def test_smacv2_envs_that_are_open_together_are_distinct_and_reproducible():
    def play_batch():
        envs = [create_wrapper(seed=7) for _ in range(3)]
        checksums = [checksum for env in envs for checksum in play_episodes(env)]
        return checksums, envs

    (checksums, _open_envs), (rerun, _) = play_batch(), play_batch()
    assert len(set(checksums)) == 6
    assert rerun == checksums


def test_env_that_is_created_after_another_has_stepped_repeats_its_episodes():
    first_env = create_wrapper(seed=8)
    expected = play_episodes(first_env)
    assert play_episodes(create_wrapper(seed=8)) == expected


def test_env_that_replaces_another_repeats_its_first_state():
    env = create_wrapper(seed=10)
    _, expected = env.reset()
    env = create_wrapper(seed=10)
    np.testing.assert_equal(env.reset()[1], expected)


def test_smac_envs_in_one_process_diverge_only_once_their_actions_do():
    envs = [StarCraft2Env("3m", seed=9) for _ in range(2)]
    for _ in range(2):
        assert play_episodes(envs[0], 1) == play_episodes(envs[1], 1)
    play_episodes(envs[0], 1, select_idle)
    play_episodes(envs[1], 1, select_last_available)
    assert play_episodes(envs[0], 1) != play_episodes(envs[1], 1)


@pytest.mark.parametrize("map_name", MAP_NAMES)
def test_seed_method_restarts_the_episodes(map_name):
    env = StarCraft2Env(map_name)
    assert env.seed() is None
    play_episodes(env, 1)
    assert env.seed(11) == 11
    assert play_episodes(env) == play_episodes(StarCraft2Env(map_name, seed=11, worker_index=0))


def test_full_restart_applies_an_assigned_seed():
    env = StarCraft2Env("3m", seed=0)
    env._seed = 12  # as SMAC's PettingZoo wrapper does
    env.full_restart()
    assert play_episodes(env) == play_episodes(StarCraft2Env("3m", seed=12))


def test_unseeded_smacv2_env_follows_the_random_module():
    def play_after_seeding(seed):
        env = create_wrapper(seed=None)
        random.seed(seed)  # as the MAPPO paper's subclass does
        return play_episodes(env, 1)

    assert play_after_seeding(1) == play_after_seeding(1) != play_after_seeding(2)


@pytest.mark.parametrize("copy_env", COPY_FUNCTIONS)
@pytest.mark.parametrize(
    "create_env",
    [
        lambda: StarCraft2Env("3m"),
        lambda: create_wrapper("zerg", {"attack": ATTACK}, seed=None, prob_obs_enemy=0.5),
    ],
)
def test_copy_continues_exactly_and_independently(create_env, copy_env):
    env = create_env()
    new_copy = copy_env(env)
    env.reset()
    running_copy = copy_env(env)
    expected = [finish_episode(env, select_last_available), *play_episodes(env, 1)]
    actual = finish_episode(running_copy, select_last_available)
    assert [actual, *play_episodes(running_copy, 1)] == expected
    assert play_episodes(new_copy, 1, select_last_available) == expected[:1]


def test_pickle_does_not_contain_the_token():
    assert b"secret-token" not in pickle.dumps(StarCraft2Env("3m", token="secret-token"))
