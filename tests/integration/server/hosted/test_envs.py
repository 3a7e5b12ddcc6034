"""Hosted envs give the same results as when used directly, and satisfy simyard's env contract."""

import functools

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4

import simyard
from simyard.envs.python.worker.slots import derive_episode_seed
from tests.support import env_contract
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly


@pytest.fixture
def make_env(hosted_env_server):
    return lambda name, **options: simyard.make(
        f"hosted/{name}", address=hosted_env_server.address, **options
    )


@pytest.mark.parametrize("name", ["blackjack", "tag", "tictactoe", "smac"])
def test_steps_match_spec_and_episode_totals(make_env, name):
    with make_env(name, num_envs=2, max_steps=40) as env:
        assert env_contract.check_steps(env, 100) >= 4


@pytest.mark.parametrize("name", ["pendulum", "tictactoe"])
def test_paused_slots_do_not_step(make_env, name):
    env_contract.check_pausing(functools.partial(make_env, name))


@pytest.mark.parametrize(
    ("name", "gymnasium_id"), [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")]
)
def test_gymnasium_env_matches_direct_use(make_env, name, gymnasium_id):
    reference_env = gymnasium.make(
        gymnasium_id, **({"max_episode_steps": 20} if name == "pendulum" else {})
    )
    with make_env(name, seed=3, first_slot=5) as env:
        step = env.reset()
        for episode in range(3):
            obs, done = reference_env.reset(seed=derive_episode_seed(3, 5, episode))[0], False
            while not done:
                np.testing.assert_equal(step.obs["observation"][0, 0], obs)
                actions = env.sample_actions()
                step = env.step(actions)
                obs, reward, *end_flags, _ = reference_env.step(actions[0, 0])
                assert step.reward.item() == np.float32(reward)
                assert [step.terminated.item(), step.truncated.item()] == end_flags
                done = any(end_flags)
            np.testing.assert_equal(step.final_obs["observation"][0, 0], obs)


def test_max_steps_truncates_every_episode(make_env):
    with make_env("switches", num_envs=64, max_steps=7) as env:
        env.reset()
        steps = list(step_randomly(env, 14))
    assert [step.truncated.sum() for step in steps] == 2 * [0, 0, 0, 0, 0, 0, 64]
    assert (steps[-1].episodes["length"] == 7).all()
    assert not any(step.terminated.any() for step in steps)


def test_heterogeneous_agents_are_padded_and_masked(make_env):
    reference_env = simple_speaker_listener_v4.parallel_env()
    obs, _ = reference_env.reset(seed=derive_episode_seed(0, 0, 0))
    with make_env("speaker") as env:
        step = env.reset()
        assert env.spec.agent_names == ("speaker_0", "listener_0")
        assert step.mask[0].sum(axis=1).tolist() == [3, 5]
        while reference_env.agents:
            speaker, listener = step.obs["observation"][0]
            np.testing.assert_equal(speaker, np.pad(obs["speaker_0"], (0, 8)))
            np.testing.assert_equal(listener, obs["listener_0"])
            np.testing.assert_equal(step.obs["state"][0], reference_env.state())
            actions = env.sample_actions()
            step = env.step(actions)
            obs, rewards, *_ = reference_env.step(
                dict(zip(reference_env.agents, actions[0], strict=True))
            )
            np.testing.assert_equal(step.reward[0], np.float32(list(rewards.values())))
        assert step.truncated.item()


def test_gymnasium_mask_is_enforced_only_if_configured(make_env):
    _, info = gymnasium.make("Taxi-v4").reset(seed=derive_episode_seed(0, 0, 0))
    with make_env("taxi") as unmasked_env, make_env("masked_taxi") as masked_env:
        assert unmasked_env.reset().mask.all()
        assert masked_env.reset().mask[0, 0].tolist() == info["action_mask"].tolist()
        with pytest.raises(simyard.ActionError, match="action 5 is masked"):
            masked_env.step([[5]])


def test_concatenated_mask_is_split_between_heads(make_env):
    with make_env("masked_switches") as env:
        masks = {head: mask[0, 0].tolist() for head, mask in env.reset().mask.items()}
    assert masks == {"action.0": [False, True], "action.1": [True, False, True]}


def test_aec_agents_alternate_turns(make_env):
    with make_env("tictactoe") as env:
        step = env.reset()
        for turn, square in enumerate((0, 3, 1, 4, 2)):
            assert step.active[0].tolist() == [turn % 2 == 0, turn % 2 == 1]
            assert step.mask[0, turn % 2].sum() == 9 - turn
            step = env.step(step.active * square)
        assert (step.terminated.item(), step.reward[0].tolist()) == (True, [1, -1])


def test_smac_timeout_is_truncation_and_defeat_is_termination(make_env):
    with make_env("smac") as env:
        step = env.reset()
        while not step.ended.item():
            step = env.step(np.where(step.mask[..., 5], 5, step.mask.argmax(axis=-1)))  # runs west
        assert (step.truncated.item(), step.episodes["length"].item()) == (True, 60)
        step = next(next_step for next_step in step_randomly(env, 60) if next_step.ended.item())
        assert (step.terminated.item(), step.episodes["won"].item()) == (True, False)


def test_nested_spaces_are_flattened_and_invalid_controls_are_rejected(make_env):
    valid_actions = {"gear": [[0]], "arms.0.0": [[1]], "arms.0.1": [[0]], "arms.1": [[[-0.25, 5]]]}
    with make_env("nested") as env:
        env.reset()
        for values, message in [
            ([0, 5.5], r"slot 0, agent 0: 'arms.1' is 5.5; choose a finite number from 0 to 5"),
            ([np.nan, 0], "is nan"),
            ([True, False], "must be real numbers, not bool"),
            ([0], r"\(1, 1, 2\), not \(1, 1, 1\)"),
        ]:
            with pytest.raises(simyard.ActionError, match=message):
                env.step(valid_actions | {"arms.1": [[values]]})
        observed = {name: rows[0, 0].tolist() for name, rows in env.step(valid_actions).obs.items()}
    assert observed == {"last.gear": -1, "last.arms.0": [1, 0], "last.arms.1": [-0.25, 5]}


def test_sharding_across_workers_and_servers_preserves_results(make_env, hosted_env_server):
    make_sharded_env = functools.partial(
        simyard.make, "hosted/pendulum", address=[hosted_env_server.address] * 2
    )
    with (
        make_env("pendulum", num_envs=3) as one_worker_env,
        make_env("pendulum", num_envs=3, threads=2) as two_worker_env,
    ):
        with make_sharded_env(num_envs=3) as sharded_env:
            assert (
                record_trajectory(one_worker_env, 30)
                == record_trajectory(two_worker_env, 30)
                == record_trajectory(sharded_env, 30)
            )
            assert one_worker_env.snapshot() == two_worker_env.snapshot() == sharded_env.snapshot()
        assert len(np.unique(one_worker_env.reset().obs["observation"], axis=0)) == 3


def test_restore_is_exact_and_invalid_snapshot_leaves_env_unchanged(make_env):
    with (
        make_env("pendulum", num_envs=2) as env,
        make_env("pendulum", num_envs=2, seed=9) as restored_env,
    ):
        record_trajectory(env, 25)
        valid_snapshot = env.snapshot()
        restored_env.restore(valid_snapshot)
        native_env = simyard.make("snake", num_envs=2)
        native_env.reset()
        for snapshot, message in [
            (valid_snapshot[:-1], "checksum"),
            (valid_snapshot + b"\0", "ends too soon"),
            (valid_snapshot + valid_snapshot, "holds 4 env states, but 2"),
            (native_env.snapshot(), "checksum|env is not"),
        ]:
            with pytest.raises(simyard.SnapshotError, match=message):
                restored_env.restore(snapshot)
        with pytest.raises(simyard.UsageError, match="cannot take a new seed"):
            restored_env.restore(valid_snapshot, seed=1)
        for _ in range(30):
            actions = env.sample_actions()
            assert compute_digest(env.step(actions)) == compute_digest(restored_env.step(actions))
        restored_env.restore(env.snapshot([0]), [1], max_steps=1)
        assert restored_env.step(actions).truncated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("cartpol", {}, simyard.OptionError, "did you mean 'hosted/cartpole'"),
        ("os:system", {}, simyard.OptionError, "unknown env"),
        ("cartpole", {"id": "Taxi-v4"}, simyard.OptionError, "unknown option 'id'"),
        ("cartpole", {"sead": 1}, simyard.OptionError, "did you mean 'seed'"),
        ("cartpole", {"num_envs": 65}, simyard.LimitError, "max_envs = 64"),
        ("missing", {}, simyard.EnvLostError, "No module named 'no_such_module'"),
        ("text_obs", {}, simyard.EnvLostError, "a Text space is not .* `ignore`"),
    ],
)
def test_invalid_hosted_env_request_is_rejected(make_env, name, options, error, message):
    with pytest.raises(error, match=message):
        make_env(name, **options)


def test_hosted_env_requires_server_address(monkeypatch):
    monkeypatch.delenv("SIMYARD_HOSTED_ADDRESS", raising=False)
    with pytest.raises(simyard.OptionError, match="runs only on an env server that lists it"):
        simyard.make("hosted/cartpole")
