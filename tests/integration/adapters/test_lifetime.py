"""Every adapter's copies, unseeded starts and use after `close`."""

import copy
import multiprocessing
import pickle
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pytest

import simyard
from simyard import gymnasium, pettingzoo, sb3, torchrl

SNAKE = {"width": 9, "height": 9, "max_steps": 3}
COPY_FUNCTIONS = [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


@dataclass
class Driver:
    """Plays one adapter with fixed or seeded actions, across the ends of episodes."""

    create_env: Any
    step_env: Any
    reset_env: Any = lambda env: env.reset()

    def play_steps(self, env, step_count=8):
        return [self.step_env(env) for _ in range(step_count)]


def step_single(env):
    result = env.step(0)
    return result, env.reset() if any(result[2:4]) else None


def step_vector(env):
    result = env.step([0, 1])
    ended = result[2] | result[3]
    if env.autoreset_mode.value == "Disabled" and ended.any():
        return env.reset(options={"reset_mask": ended})
    return result[:4]


def step_team(env):
    if not env.agents:
        return env.reset()
    return env.step({agent: env.action_space(agent).sample() for agent in env.agents})


def reset_team(env):
    for agent in env.possible_agents:
        env.action_space(agent).seed(0)
    return env.reset()


def step_torchrl(env):
    result = env.rand_step()["next"]
    return env.maybe_reset(result)["board"].numpy()


DRIVERS = {
    "single": Driver(partial(gymnasium.Env, "snake", **SNAKE), step_single),
    **{
        mode: Driver(partial(gymnasium.Batch, "snake", 2, mode, **SNAKE), step_vector)
        for mode in ("NextStep", "SameStep", "Disabled")
    },
    "pettingzoo": Driver(
        partial(pettingzoo.parallel_env, "battle/terran_5_vs_5", max_steps=3), step_team, reset_team
    ),
    "sb3": Driver(partial(sb3.VecEnv, "snake", 2, **SNAKE), lambda env: env.step([0, 1])[:3]),
    "torchrl": Driver(partial(torchrl.Env, "snake", 2, **SNAKE), step_torchrl),
}


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


def play_from_reset(driver, env):
    driver.reset_env(env)
    return pickle.dumps(driver.play_steps(env, 24))


@pytest.mark.parametrize("step_count", [2, 3], ids=["mid_episode", "final_step"])
def test_copies_continue_identically_and_independently(driver, step_count):
    env = driver.create_env(seed=0)
    driver.reset_env(env)
    driver.play_steps(env, step_count)
    copies = [copy_env(env) for copy_env in COPY_FUNCTIONS]
    expected = driver.play_steps(env)
    env.close()
    for duplicate in copies:
        np.testing.assert_equal(driver.play_steps(duplicate), expected)


def test_unseeded_copies_play_different_episodes(driver):
    env = driver.create_env(seed=None)
    assert play_from_reset(driver, copy.deepcopy(env)) != play_from_reset(driver, env)


def test_reset_after_close_plays_new_reproducible_episodes(driver):
    def play_twice():
        env = driver.create_env(seed=0)
        before_close = play_from_reset(driver, env)
        env.close()
        env.close()
        return before_close, play_from_reset(driver, copy.deepcopy(env))

    before_close, after_close = play_twice()
    assert before_close != after_close
    assert play_twice() == (before_close, after_close)


def test_step_after_close_raises_usage_error(driver):
    env = driver.create_env()
    driver.reset_env(env)
    env.close()
    with pytest.raises(simyard.UsageError, match="closed"):
        driver.step_env(env)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_continues_like_its_parent(driver):
    env = driver.create_env(seed=0, threads=2)
    driver.reset_env(env)
    driver.play_steps(env, 2)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(driver.play_steps(env)), daemon=True)
    child.start()
    assert receiver.poll(60)
    np.testing.assert_equal(receiver.recv(), driver.play_steps(env))
    child.join()


@pytest.mark.parametrize("create_env", [gym.make, gym.make_vec])
def test_registered_env_keeps_token_out_of_spec_and_pickle(create_env):
    env = create_env("simyard/Snake-v0", token="secret-token", width=9)
    assert "token" not in env.spec.kwargs
    assert env.spec.kwargs["width"] == 9
    assert b"secret-token" not in pickle.dumps(env)


def test_remote_adapter_is_pickled_without_its_token(env_server_address):
    env = gymnasium.Env(
        "snake", address=env_server_address, token="secret-token", render_mode="rgb_array"
    )
    env.reset(seed=0)
    data = pickle.dumps(env)
    assert b"secret-token" not in data
    duplicate = pickle.loads(data)
    np.testing.assert_equal(duplicate.step(0), env.step(0))
    duplicate.close()
    env.close()
