"""The Stable-Baselines3 and TorchRL adapters, and each adapter's training example."""

import runpy
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan
from tensordict import assert_close
from torchrl.data import Binary
from torchrl.envs import EnvBase
from torchrl.envs.utils import check_env_specs

import simyard
from simyard import sb3, torchrl
from tests.integration.adapters.test_adapters import HOSTED, SNAKE
from tests.integration.envs.test_contract import SOME_ENVS
from tests.support.programs import ROOT

EXAMPLES = sorted((ROOT / "examples" / "trainers").glob("*.py"))
SHORT_STEP_COUNTS = {
    "with_gymnasium": 1024,
    "with_pettingzoo": 200,
    "with_sb3": 2048,
    "with_torchrl": 2048,
}
SMALL_OPTIONS = {"seed": 3, "width": 5, "height": 4, "max_steps": 6}


@pytest.mark.filterwarnings("error", "ignore:.*(image|CnnPolicy|36x36)")  # advice for pixels
def test_sb3_check_env_passes(address):
    with gymnasium.make(SNAKE, address=address) as env:
        check_env(env)


def test_vec_env_matches_dummy_vec_env(address):
    env_factories = [
        lambda slot=slot: Monitor(gymnasium.make(SNAKE, first_slot=slot, **SMALL_OPTIONS))
        for slot in range(4)
    ]
    actual_env = VecCheckNan(
        sb3.VecEnv("snake", 4, address=address, **SMALL_OPTIONS), raise_exception=True
    )
    reference_env, rng, truncation_flags = (
        DummyVecEnv(env_factories),
        np.random.default_rng(0),
        set(),
    )
    assert (actual_env.observation_space, actual_env.action_space.n) == (
        reference_env.observation_space,
        4,
    )
    np.testing.assert_equal(actual_env.reset(), reference_env.reset())
    for actions in rng.integers(0, 4, (150, 4)):
        (*actual, infos), (*expected, expected_infos) = (
            actual_env.step(actions),
            reference_env.step(actions),
        )
        np.testing.assert_equal(actual, expected)
        np.testing.assert_equal(actual_env.unwrapped.reset_infos, reference_env.reset_infos)
        for info, expected_info in zip(infos, expected_infos, strict=True):
            assert info["TimeLimit.truncated"] == expected_info["TimeLimit.truncated"]
        for slot in np.flatnonzero(actual[2]):
            info, expected_info = infos[slot], expected_infos[slot]
            for key in ("terminal_observation", "TimeLimit.truncated", "score", "action_mask"):
                np.testing.assert_equal(info[key], expected_info[key])
            assert info["episode"] == pytest.approx(
                expected_info["episode"] | {"t": info["episode"]["t"]}
            )
            truncation_flags.add(info["TimeLimit.truncated"])
    assert truncation_flags == {True, False}
    assert np.shape(actual_env.env_method("action_masks")) == (4, 4)
    with pytest.raises(simyard.ActionError, match="must be integers"):
        actual_env.step(np.full(4, 2.9))


def test_vec_env_seed_is_reproducible():
    envs = [sb3.VecEnv("snake", 4) for _ in range(2)]
    for env in envs:
        env.seed(5)
    np.testing.assert_equal(*(env.reset() for env in envs))


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*symmetric and normalized")
def test_sb3_supports_continuous_actions_and_multiple_heads(hosted_env_server):
    with gymnasium.make(HOSTED, env_id="hosted/pendulum", address=hosted_env_server.address) as env:
        check_env(env)
    with closing(sb3.VecEnv("hosted/pendulum", 2, address=hosted_env_server.address)) as env:
        model = SAC("MlpPolicy", env, learning_starts=30, batch_size=8, device="cpu").learn(40)
        assert evaluate_policy(model, env, 2, return_episode_rewards=True)[1] == [20, 20]
    with closing(sb3.VecEnv("hosted/switches", 2, address=hosted_env_server.address)) as env:
        assert env.action_space == gymnasium.spaces.MultiDiscrete([2, 3])
        env.reset()
        assert env.step(np.array([[1, 2], [0, 1]]))[0].tolist() == [[1, 2], [0, 1]]
        assert env.action_masks().shape == (2, 5)
        assert [len(mask) for mask in env.reset_infos[1]["action_mask"].values()] == [2, 3]
        with pytest.raises(simyard.ActionError, match=r"\(2, 2\), not \(2,\)"):
            env.step(np.zeros(2, int))
    with pytest.raises(simyard.OptionError, match="takes discrete heads or one Box"):
        sb3.VecEnv("hosted/nested", address=hosted_env_server.address)


@pytest.mark.parametrize("env_id", SOME_ENVS)
def test_torchrl_check_env_specs_passes(env_id, address):
    with closing(torchrl.Env(env_id, 3, max_steps=2, address=address)) as env:
        check_env_specs(env, seed=0, break_when_any_done="both")


@pytest.mark.parametrize("name", ["tag", "nested", "unrepeatable"])
def test_torchrl_check_env_specs_passes_on_hosted_envs(hosted_env_server, name):
    with closing(
        torchrl.Env(f"hosted/{name}", 2, max_steps=2, address=hosted_env_server.address)
    ) as env:
        check_env_specs(env, seed=0, break_when_any_done="both")


@pytest.mark.parametrize(
    ("env_id", "options"), [("snake", SMALL_OPTIONS), ("battle/3m", {"max_steps": 25})]
)
def test_torchrl_rollout_matches_vector_env_transitions(env_id, options, address):
    def get_agent_rows(row):
        return row["agents"] if batch.spec.agents > 1 else row.unsqueeze(1)

    env, batch = (
        torchrl.Env(env_id, 4, address=address, **options),
        simyard.make(env_id, num_envs=4, **options),
    )
    env.set_seed(8)
    rollout, step = env.rollout(60, break_when_any_done=False), batch.reset(seed=8)
    name = next(iter(step.obs))
    for row in rollout.unbind(1):
        np.testing.assert_equal(get_agent_rows(row)[name].numpy(), step.obs[name])
        np.testing.assert_equal(get_agent_rows(row)["action_mask"].numpy(), step.mask)
        step, next_row = batch.step(get_agent_rows(row)["action"].numpy()), row["next"]
        expected = step.obs[name].copy()
        expected[step.ended] = step.final_obs[name]
        np.testing.assert_equal(get_agent_rows(next_row)[name].numpy(), expected)
        np.testing.assert_equal(get_agent_rows(next_row)["reward"][..., 0].numpy(), step.reward)
        np.testing.assert_equal(next_row["terminated"][:, 0].numpy(), step.terminated)
        np.testing.assert_equal(next_row["truncated"][:, 0].numpy(), step.truncated)
    assert rollout["next", "terminated"].any()
    assert rollout["next", "truncated"].any()


@pytest.mark.parametrize(("env_id", "group"), [("snake", ()), ("battle/3m", ("agents",))])
def test_maybe_reset_matches_env_base_and_clears_hidden_state(env_id, group):
    def step_env(env, state):
        state[*group, "memory"] = torch.ones(*state[*group, "action_mask"].shape)
        return env.step_and_maybe_reset(env.rand_action(state))

    envs = actual_env, reference_env = [torchrl.Env(env_id, 4, seed=1) for _ in range(2)]
    reference_env.maybe_reset = partial(EnvBase.maybe_reset, reference_env)
    states, partial_reset_count = (actual_env.reset(), reference_env.reset()), 0
    for _ in range(60):
        steps, states = zip(*map(step_env, envs, states), strict=True)
        assert_close(*states)
        partial_reset_count += 0 < steps[0]["next", "done"].sum() < 4
    assert partial_reset_count


def test_torchrl_spec_of_planes_is_binary():
    spec = torchrl.Env("snake", 2).observation_spec["board"]
    assert isinstance(spec, Binary)
    assert (spec.shape, spec.dtype) == ((2, 6, 17, 22), torch.uint8)


def test_torchrl_rejects_non_integer_action():
    env = torchrl.Env("snake")
    with pytest.raises(simyard.ActionError, match="must be integers"):
        env.step(env.reset().set("action", torch.tensor([2.9])))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_trains_against_env_server(example, env_server_address):
    results = runpy.run_path(example)["train"](
        steps=SHORT_STEP_COUNTS[example.stem], address=env_server_address
    )
    assert len(results) > 3
    assert np.isfinite(results).all()


@pytest.mark.full
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_improves_return(example):
    results = runpy.run_path(example)["train"]()
    assert np.mean(results[-100:]) > max(2 * np.mean(results[:100]), 2)
