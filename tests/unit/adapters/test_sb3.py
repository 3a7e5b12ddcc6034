"""The Stable-Baselines3 adapter's attributes and methods, against DummyVecEnv."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

import simyard
from simyard.sb3 import VecEnv
from tests.integration.adapters.test_adapters import SNAKE


def test_attributes_equal_dummy_vec_envs():
    options = {"seed": 0, "render_mode": "rgb_array"}
    actual = VecEnv("snake", 2, **options)
    expected = DummyVecEnv(
        [partial(gymnasium.make, SNAKE, first_slot=slot, **options) for slot in range(2)]
    )
    for env in (actual, expected):
        env.set_options({"ignored": True})
        env.reset()
        env.set_attr("label", "a")
        env.set_attr("label", "b", indices=-1)
    assert actual.metadata == expected.metadata
    for name in ("label", "render_mode", "metadata", "action_space", "observation_space"):
        assert actual.get_attr(name) == expected.get_attr(name)
    assert not actual.has_attr("missing")
    assert np.array_equal(actual.render(), expected.render())
    assert np.array_equal(*(env.env_method("render", indices=1) for env in (actual, expected)))


def test_each_env_has_the_action_masks_method():
    env = VecEnv("moba/1v1", 2)
    with pytest.raises(simyard.UsageError, match="reset"):
        env.action_masks()
    env.reset()
    masks = [get_mask() for get_mask in env.get_attr("action_masks")]
    assert np.shape(masks) == (2, env.action_space.n)
    np.testing.assert_equal(masks, env.env_method("action_masks"))


def test_final_info_has_mask_of_untruncated_step():
    untruncated, truncated = (
        VecEnv("moba/1v1", 1, seed=0, max_steps=limit) for limit in (None, 12)
    )
    untruncated.reset()
    truncated.reset()
    for _ in range(12):
        actions = np.flatnonzero(untruncated.action_masks()[0])[-1:]
        untruncated.step(actions)
        (info,) = truncated.step(actions)[-1]
    np.testing.assert_equal(info["action_mask"], untruncated.action_masks()[0])
    assert (info["action_mask"] != truncated.action_masks()[0]).any()


def test_action_error_states_the_expected_shape():
    env = VecEnv("snake", 2)
    env.reset()
    with pytest.raises(simyard.ActionError, match=r"\(2,\), not \(2, 1\)"):
        env.step(np.zeros((2, 1), int))
