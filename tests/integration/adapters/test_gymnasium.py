"""The Gymnasium adapters' seeds, shapes, attributes and final steps, against Gymnasium's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import simyard
from simyard.gymnasium import Batch, Env
from tests.integration.adapters.test_adapters import SNAKE

SMALL_OPTIONS = {"width": 5, "height": 4, "max_steps": 6}


def make_vector_pair(num_envs, mode=AutoresetMode.NEXT_STEP, address=None, **options):
    """Return our vector env, and a SyncVectorEnv of single envs with the same options."""
    actual = gymnasium.make_vec(SNAKE, num_envs, autoreset_mode=mode, address=address, **options)
    expected = gymnasium.make_vec(SNAKE, num_envs, "sync", {"autoreset_mode": mode}, **options)
    return actual, expected


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_seed_list_plays_the_episodes_of_single_envs(address, mode):
    actual, expected = make_vector_pair(3, mode, address, **SMALL_OPTIONS)
    resets = [
        ([7, 7, 2**70], [True, True, True]),
        ([None, 4, None], [True, True, True]),
        ([1, 2, None], [True, False, True]),
    ]
    for seeds, mask in resets:
        expected_obs, expected_info = expected.reset(
            seed=seeds, options={"reset_mask": np.array(mask)}
        )
        obs, info = actual.reset(seed=seeds, options={"reset_mask": np.array(mask)})
        np.testing.assert_equal((obs, info["_action_mask"]), (expected_obs, mask))
        assert expected_info["_action_mask"].tolist() == mask
        for actions in np.random.default_rng(0).integers(0, 4, (9, 3)):
            np.testing.assert_equal(actual.step(actions)[:4], expected.step(actions)[:4])


def test_numpy_seeds_equal_python_seeds():
    single, batch = Env("snake"), Batch("snake", 2)
    np.testing.assert_equal(single.reset(seed=np.int64(3)), single.reset(seed=3))
    np.testing.assert_equal(batch.reset(seed=np.uint32(3)), batch.reset(seed=3))
    np.testing.assert_equal(batch.reset(seed=np.array([3, 4])), batch.reset(seed=[3, 4]))


@pytest.mark.parametrize("seed", [-1, 1.5, "1", [1], [1, -1], [[1], [2]]])
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(simyard.OptionError, match="seed"):
        Batch("snake", 2).reset(seed=seed)


def test_np_random_seed_reproduces_an_unseeded_episode():
    env = Batch("snake", 8, seed=None)
    np.testing.assert_equal(env.reset(), env.reset(seed=env.np_random_seed))


@pytest.mark.parametrize("create_env", [gymnasium.make, gymnasium.make_vec])
def test_unknown_keyword_is_a_type_error_and_an_option_error(create_env):
    with pytest.raises(TypeError, match=r"'widht'.*'width'") as raised:
        create_env(SNAKE, widht=5)
    assert isinstance(raised.value, simyard.OptionError)


@pytest.mark.parametrize("actions", [np.zeros((2, 1), int), [0], 0, [[0], [0, 1]]])
def test_vector_action_error_states_the_action_spaces_shape(actions):
    env = Batch("snake", 2)
    env.reset()
    with pytest.raises(simyard.ActionError, match=r"shape \(2,\)"):
        env.step(actions)


def test_single_action_error_states_the_action_spaces_shape():
    env = Env("snake")
    env.reset()
    with pytest.raises(simyard.ActionError, match=r"shape \(\), not \(1,\)"):
        env.step([0])


@pytest.mark.parametrize("mask", [[1, 0], [True], [[True], [True, False]]])
def test_invalid_reset_mask_is_rejected(mask):
    with pytest.raises(simyard.OptionError, match="reset_mask"):
        Batch("snake", 2).reset(options={"reset_mask": mask})


def test_empty_reset_mask_returns_the_current_observations():
    env = Batch("snake", 2, AutoresetMode.SAME_STEP)
    env.reset()
    obs = env.step([0, 0])[0]
    np.testing.assert_equal(env.reset(options={"reset_mask": [False, False]})[0], obs)


def test_vector_attributes_equal_sync_vector_envs():
    actual, expected = make_vector_pair(2, render_mode="rgb_array", **SMALL_OPTIONS)
    for env in (actual, expected):
        env.reset(seed=[1, 2])
        env.set_attr("label", ["a", "b"])
    assert actual.metadata == expected.metadata
    for name in ("label", "render_mode", "metadata", "action_space", "observation_space"):
        assert actual.get_attr(name) == expected.get_attr(name)
    np.testing.assert_equal(actual.call("render"), expected.call("render"))
    assert actual.get_attr("width") == (5, 5)
    with pytest.raises(AttributeError, match="missing"):
        actual.get_attr("missing")
    with pytest.raises(simyard.UsageError, match="width"):
        actual.set_attr("width", 9)


@pytest.mark.parametrize("env_class", [Env, Batch])
def test_action_space_samples_legal_actions(env_class):
    env = env_class("moba/1v1")
    info = env.reset(seed=0)[1]
    assert not info["action_mask"].all()
    for _ in range(20):
        action = env.action_space.sample()
        assert info["action_mask"].ravel()[action].all()
        info = env.step(action)[-1]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_truncated_step_has_the_mask_of_an_untruncated_one(mode):
    untruncated, truncated = (Batch("moba/1v1", 2, mode, max_steps=limit) for limit in (None, 12))
    first_masks = untruncated.reset(seed=0)[1]["action_mask"]
    truncated.reset(seed=0)
    untruncated.action_space.seed(0)
    for _ in range(12):
        actions = untruncated.action_space.sample()
        expected_masks, info = (
            untruncated.step(actions)[-1]["action_mask"],
            truncated.step(actions)[-1],
        )
    np.testing.assert_equal(info.get("final_info", info)["action_mask"], expected_masks)
    assert (first_masks != expected_masks).any()


def test_last_frame_shows_the_final_state(address):
    options = {"render_mode": "rgb_array", "width": 9, "height": 9}
    untruncated = Env("snake", **options)
    single = Env("snake", max_steps=2, address=address, **options)
    batches = [
        Batch("snake", 1, mode, max_steps=2, address=address, **options)
        for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)
    ]
    for env in (untruncated, single, *batches):
        env.reset(seed=0)
        env.step(0)
        env.step(0)
    final_frame = untruncated.render()
    for frame in (single.render(), *(batch.render()[0] for batch in batches)):
        assert np.array_equal(frame, final_frame)
    untruncated.reset()
    single.reset()
    assert np.array_equal(single.render(), untruncated.render())
    assert not np.array_equal(single.render(), final_frame)
