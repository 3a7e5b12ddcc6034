"""Each agent's terminated and truncated flags come from the hosted env."""

import numpy as np
import pytest

import simyard
from simyard.envs.base import PoolOptions
from simyard_server.hosted.config import read_hosted_configs
from simyard_server.hosted.env import create_hosted_env
from tests.support.env_contract import compute_digest, step_randomly
from tests.support.programs import DATA_DIRECTORY


@pytest.fixture(scope="module")
def env():
    ((env_id, config),) = read_hosted_configs(DATA_DIRECTORY / "hosted/departures.toml").items()
    with create_hosted_env(env_id, config, {}, PoolOptions()) as hosted_env:
        yield hosted_env


def list_flagged_agents(step):
    """Return the indices of the terminated agents, and those of the truncated agents."""
    return [np.flatnonzero(flags[0]).tolist() for flags in step.get_agent_flags()]


def test_agent_flags_match_env_at_every_step(env):
    env.reset()
    steps = list(step_randomly(env, 3))
    assert list(map(list_flagged_agents, steps)) == [[[0], []], [[], [1]], [[2, 4], [3, 4]]]
    assert [step.truncated.item() for step in steps] == [False, False, True]


def test_truncated_agent_with_zero_obs_is_alive_in_final_step(env):
    env.reset()
    *_, step = step_randomly(env, 3)
    assert not step.final_obs["observation"].any()
    assert step.final_alive[0].tolist() == [False, False, False, True, False]
    assert step.final_mask[0, 3].tolist() == [False, False, False, True]


def test_early_truncated_agent_keeps_last_obs_and_mask(env):
    env.reset()
    *_, step = step_randomly(env, 2)
    assert step.alive[0].tolist() == [False, False, True, True, True]
    assert step.obs["observation"][0, :2, 0].tolist() == [0, 1]
    assert step.mask[0, 1].tolist() == [False, False, True, False]


def test_snapshot_after_early_truncation_accepts_same_actions(env):
    env.reset()
    list(step_randomly(env, 2))
    snapshot, actions = env.snapshot(), env.sample_actions()
    expected = compute_digest(env.step(actions))
    env.restore(snapshot)
    assert compute_digest(env.step(actions)) == expected


def test_max_steps_truncates_only_living_agents(env):
    env.reset()
    env.restore(env.snapshot(), max_steps=1)
    step = env.step(env.sample_actions())
    assert list_flagged_agents(step) == [[0], [1, 2, 3, 4]]
    assert step.final_alive[0].tolist() == [False, True, True, True, True]


def test_aec_agent_flags_reach_remote_client(hosted_env_server):
    with simyard.make("hosted/tictactoe", address=hosted_env_server.address) as env:
        step = env.reset()
        for square in (0, 3, 1, 4, 2):
            assert list_flagged_agents(step) == [[], []]
            step = env.step(step.active * square)
    assert list_flagged_agents(step) == [[0, 1], []]
    assert not step.final_alive.any()
