"""Tests of the maps whose names state their armies."""

import numpy as np
import pytest

import simyard
from simyard.smac import StarCraft2Env


@pytest.mark.parametrize(
    ("name", "ally_kinds", "enemy_kinds", "limit"),
    [
        ("1m", [1], [1], 150),
        ("12m_vs_14m", [12], [14], 150),
        ("68m", [68], [68], 180),
        ("4s6z", [4, 6], [4, 6], 150),
        ("2s3z_vs_2s4z", [2, 3], [2, 4], 150),
        ("1m_vs_256m", [1], [256], 300),
        ("255s1z", [255, 1], [255, 1], 300),
    ],
)
def test_name_determines_armies_that_start_out_of_range(name, ally_kinds, enemy_kinds, limit):
    env = simyard.make(f"battle/{name}", obs_units=True, state_timestep_number=True)
    step = env.reset()
    kinds = np.split(step.obs["units"][0, :, 0].astype(int), [env.spec.agents])
    assert [np.bincount(team).tolist() for team in kinds] == [ally_kinds, enemy_kinds]
    assert not step.mask[..., 6:].any()
    assert env.step(env.sample_actions()).obs["state"][0, -1] == pytest.approx(1 / limit)


def test_generated_map_equals_smac_map_with_the_same_armies():
    envs = [simyard.make(f"battle/{name}") for name in ("3s5z", "3s5z_vs_3s5z")]
    np.testing.assert_equal(*(env.reset().get_arrays() for env in envs))


def test_custom_map_inherits_from_generated_map():
    env = simyard.make("battle/custom", map={"like": "12m", "limit": 1})
    env.reset()
    assert (env.spec.agents, env.step(env.sample_actions()).truncated[0]) == (12, True)


def test_smac_interface_plays_generated_map():
    info = StarCraft2Env("12m_vs_14m").get_env_info()
    assert (info["n_agents"], info["n_actions"], info["episode_limit"]) == (12, 20, 150)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("0m", "at least 1"),
        ("3m_vs_07m", "no leading zero"),
        ("257m", "257 units; the maximum is 256"),
        ("200s57z", "257 units; the maximum is 256"),
        ("12m_vs_", "unknown env"),
        ("12M", "unknown env"),
        ("3m_vs_3m_vs_3m", "unknown env"),
        ("9" * 5000 + "m", "unknown env"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_name_is_rejected(name, cause):
    with pytest.raises(simyard.OptionError, match=cause):
        simyard.make(f"battle/{name}")
