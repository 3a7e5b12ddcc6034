"""The TorchRL adapter under TorchRL's transforms, rollouts, batched envs and collectors."""

from functools import partial

import numpy as np
import pytest
import torch
from tensordict import assert_close
from torchrl import envs
from torchrl.collectors import Collector

import simyard
from simyard.pettingzoo import parallel_env
from simyard.torchrl import Env

ACTION, MASK, OBS = (("agents", name) for name in ("action", "action_mask", "agent"))
create_snake = partial(Env, "snake", width=5, height=5, seed=0)
create_battle = partial(Env, "battle/3m", seed=0)
create_action_mask = partial(envs.ActionMask, ACTION, MASK)


def create_masked_workers(batch_class, **options):
    return batch_class(2, partial(create_battle, **options)).append_transform(create_action_mask())


def select_stop_actions(tensordict):
    return tensordict.set(ACTION, tensordict["agents", "alive"][..., 0].long())


def assert_actions_are_legal(data):
    assert data[MASK].gather(-1, data[ACTION][..., None]).all()
    assert len(data[ACTION].unique()) > 2


def test_standard_transforms_preserve_battle_specs():
    transforms = envs.Compose(
        create_action_mask(),
        envs.StepCounter(5),
        envs.RewardSum(),
        envs.InitTracker(),
        envs.CatFrames(2, dim=-1, in_keys=[OBS]),
        envs.ObservationNorm(0.5, 2.0, in_keys=[OBS]),
    )
    env = envs.TransformedEnv(create_battle(2), transforms)
    envs.check_env_specs(env)
    data = env.rollout(8, break_when_any_done=False)
    assert_actions_are_legal(data)
    assert data["step_count"][0, :, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]


def test_normalized_planes_satisfy_spec():
    transforms = envs.Compose(
        envs.DTypeCastTransform(torch.uint8, torch.float32, in_keys=["board"]),
        envs.ObservationNorm(0.5, 2.0, in_keys=["board"]),
    )
    envs.check_env_specs(envs.TransformedEnv(create_snake(2), transforms))


def test_frame_skip_stops_at_the_final_step():
    env = envs.TransformedEnv(create_snake(max_steps=1), envs.FrameSkipTransform(3))
    assert_close(env.rollout(1), create_snake(max_steps=1).rollout(1))


@pytest.mark.parametrize("use_transform", [False, True])
def test_rollout_until_all_done_holds_each_envs_first_episode(use_transform):
    def select_action(tensordict):
        return tensordict.set("action", torch.arange(4))

    def run_rollout(**mode):
        env = create_snake(4, width=9, height=5)
        env = env.append_transform(envs.StepCounter()) if use_transform else env
        return env.rollout(20, select_action, break_when_any_done=False, **mode)

    actual, continued = run_rollout(break_when_all_done=True), run_rollout()
    lengths = (continued["next", "done"][..., 0].int().argmax(dim=1) + 1).tolist()
    assert actual.shape == (4, max(lengths))
    assert len(set(lengths)) > 1
    for slot, length in enumerate(lengths):
        assert_close(actual[slot, :length].exclude("_step"), continued[slot, :length])


def test_partial_step_leaves_the_other_envs_unchanged():
    env = create_snake(2, width=9, height=9)
    start = env.reset().set("action", torch.zeros(2, dtype=torch.long))
    result = env.step(start.set("_step", torch.tensor([True, False])))["next"]
    assert not torch.equal(result["board"][0], start["board"][0])
    assert torch.equal(result["board"][1], start["board"][1])
    assert result["reward"][1] == 0


def test_truncated_step_equals_an_untruncated_one(address):
    untruncated = create_battle(render_mode="rgb_array")
    truncated = create_battle(render_mode="rgb_array", max_steps=12, address=address)
    expected, actual = (
        env.rollout(12, select_stop_actions)["next"][0, -1] for env in (untruncated, truncated)
    )
    assert actual["truncated"].item()
    assert not actual["agents", "alive"].all()
    assert_close(actual.select("agents", "state"), expected.select("agents", "state"))
    assert np.array_equal(truncated.render(), untruncated.render())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "create_env",
    [
        lambda: create_battle(2),
        lambda: create_battle(2).append_transform(create_action_mask()),
        lambda: create_masked_workers(envs.SerialEnv, max_steps=5),
        pytest.param(lambda: create_masked_workers(envs.ParallelEnv), marks=pytest.mark.full),
    ],
    ids=["plain", "masked", "serial", "parallel"],
)
def test_collector_without_a_policy_draws_legal_actions(create_env):
    collector = Collector(create_env(), frames_per_batch=32, total_frames=64, init_random_frames=32)
    for data in collector:
        assert_actions_are_legal(data)
    collector.shutdown()


@pytest.mark.full
def test_parallel_env_equals_serial_env():
    rollouts = []
    for batch_class in (envs.SerialEnv, envs.ParallelEnv):
        env = batch_class(2, create_battle)
        env.set_seed(1)
        rollouts.append(env.rollout(40, select_stop_actions, break_when_any_done=False))
        env.close()
    assert_close(*rollouts)


def test_seed_determines_random_rollouts():
    env, rollouts = create_battle(seed=None), []
    for seed in (2**64 - 1, np.uint64(2**64 - 1)):
        env.set_seed(seed, static_seed=True)
        rollouts.append(env.rollout(5))
    assert_close(*rollouts)


def test_gym_env_makes_a_registered_env():
    env = envs.GymEnv("simyard/Snake-v0", frame_skip=2, categorical_action_encoding=True)
    envs.check_env_specs(env)
    assert env.wrapper_frame_skip == 2


def test_pettingzoo_wrapper_plays_a_whole_episode():
    env = envs.PettingZooWrapper(parallel_env("battle/3m", max_cycles=14), seed=0)
    last = env.rollout(20)["next"][-1]
    assert (last["truncated"].item(), last["terminated"].item()) == (True, False)


@pytest.mark.parametrize(
    ("entries", "message"), [({}, "no action"), ({"action": [[0], [0]]}, r"\(2,\), not \(2, 1\)")]
)
def test_invalid_action_is_rejected(entries, message):
    env = create_snake(2, device="cpu")
    with pytest.raises(simyard.ActionError, match=message):
        env.step(env.reset().update({key: torch.tensor(value) for key, value in entries.items()}))
