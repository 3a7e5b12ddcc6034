"""Gymnasium and PettingZoo envs, in this process and in worker processes."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import psutil
import pytest

import simyard
from simyard.envs.python.worker import batch, factories
from simyard.envs.python.worker.log_once import log_warning_once
from simyard.envs.python.worker.slots import derive_episode_seed
from tests.support import env_contract
from tests.support.env_access import isolate_env_access  # noqa: F401
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.programs import ROOT, get_live_processes, wait_until
from tests.support.python_envs import COUNTER_ID, TEXT_ID, CounterEnv

SPREAD_ID = "pettingzoo/mpe2.simple_spread_v4"
REAL_ENVS = [
    ("gymnasium/CartPole-v1", {}),
    ("gymnasium/Taxi-v4", {}),
    ("gymnasium/Blackjack-v1", {}),
    ("gymnasium/Pendulum-v1", {}),
    (SPREAD_ID, {"continuous_actions": True, "N": 2}),
    ("pettingzoo/pettingzoo.classic.tictactoe_v3", {}),
    # These need Box2D and MuJoCo, which only the benchmarks install.
    pytest.param("gymnasium/LunarLander-v3", {"continuous": True}, marks=pytest.mark.full),
    pytest.param("gymnasium/Hopper-v5", {}, marks=pytest.mark.full),
]


def step_repeatedly(env, action, step_count):
    """Step every env with `action`, and return the last step."""
    return [env.step(np.full((env.num_envs, 1), action)) for _ in range(step_count)][-1]


@pytest.mark.parametrize(("env_id", "options"), REAL_ENVS)
def test_real_env_satisfies_contract(env_id, options):
    make_env = functools.partial(simyard.make, env_id, **options)
    with make_env(num_envs=2, max_steps=15) as env:
        assert env_contract.check_steps(env, 30) >= 4
    env_contract.check_pausing(make_env, 12)


@pytest.mark.parametrize(("env_id", "options"), [REAL_ENVS[1], REAL_ENVS[4]])
def test_trajectory_is_independent_of_workers(env_id, options):
    make_env = functools.partial(simyard.make, env_id, num_envs=3, seed=5, max_steps=9, **options)
    with make_env() as local_env, make_env(workers=2) as worker_env:
        assert local_env.spec.fields == worker_env.spec.fields
        assert local_env.spec.version == worker_env.spec.version
        assert record_trajectory(local_env, 25) == record_trajectory(worker_env, 25)


def test_gymnasium_env_with_options_matches_direct_use():
    options = {"g": 3.0, "max_episode_steps": 5}
    reference_env = gymnasium.make("Pendulum-v1", **options)
    with simyard.make("gymnasium/Pendulum-v1", seed=3, first_slot=5, **options) as env:
        step = env.reset()
        for episode in range(2):
            obs, _ = reference_env.reset(seed=derive_episode_seed(3, 5, episode))
            for _ in range(5):
                np.testing.assert_equal(step.obs["observation"][0, 0], obs)
                actions = env.sample_actions()
                step = env.step(actions)
                obs, reward, _, truncated, _ = reference_env.step(actions[0, 0])
                assert (step.reward.item(), step.truncated.item()) == (
                    np.float32(reward),
                    truncated,
                )
            np.testing.assert_equal(step.final_obs["observation"][0, 0], obs)


def test_seeded_reset_matches_new_env():
    with (
        simyard.make("gymnasium/CartPole-v1", num_envs=2, seed=1) as env,
        simyard.make("gymnasium/CartPole-v1", num_envs=2, seed=7) as new_env,
    ):
        record_trajectory(env, 30)
        digests = [compute_digest(env.reset(seed=7)), *map(compute_digest, step_randomly(env, 30))]
        assert digests == record_trajectory(new_env, 30)


def test_returned_arrays_survive_later_steps_and_reused_observation_buffer():
    with simyard.make(COUNTER_ID, length=2) as env:
        steps = [env.reset(), *step_randomly(env, 3)]
    assert [step.obs["observation"][0, 0, 0] for step in steps] == [0, 1, 0, 1]
    assert steps[2].final_obs["observation"][0, 0, 0] == 2


def test_taxi_mask_is_enforced_unless_disabled():
    _, info = gymnasium.make("Taxi-v4").reset(seed=derive_episode_seed(0, 0, 0))
    with simyard.make("gymnasium/Taxi-v4") as env:
        assert env.reset().mask[0, 0].tolist() == info["action_mask"].tolist()
    with simyard.make("gymnasium/Taxi-v4", masks=False) as env:
        assert env.reset().mask.all()


def test_only_slow_env_is_split_between_processes():
    with simyard.make(COUNTER_ID, num_envs=2, threads=2) as fast_env:
        assert set(fast_env.reset().obs["observation"][:, 0, 1]) == {os.getpid()}
    with simyard.make(COUNTER_ID, num_envs=2, threads=2, step_seconds=0.001) as slow_env:
        own_pid, worker_pid = slow_env.reset().obs["observation"][:, 0, 1]
        assert step_repeatedly(slow_env, 0, 4).episodes["length"].tolist() == [4, 4]
    assert own_pid == os.getpid() != worker_pid
    assert not psutil.pid_exists(int(worker_pid))


def test_env_that_workers_cannot_create_steps_in_process(monkeypatch, caplog):
    env_spec = gymnasium.envs.registration.EnvSpec(
        "OnlyHere-v0", lambda: CounterEnv(4, None, 0, 1e-3)
    )
    monkeypatch.setitem(gymnasium.registry, env_spec.id, env_spec)
    with simyard.make("gymnasium/OnlyHere-v0", num_envs=2, threads=2) as env:
        assert set(env.reset().obs["observation"][:, 0, 1]) == {os.getpid()}
    assert "Gymnasium has no env 'OnlyHere-v0'" in caplog.text


def test_scalar_info_values_become_last_values_sums_and_flags(caplog):
    log_warning_once.cache_clear()
    with simyard.make(COUNTER_ID) as env:
        env.reset()
        metrics = step_repeatedly(env, 1, 4).episodes
    assert {name: values.item() for name, values in metrics.items()} == {
        "return": 4,
        "length": 4,
        "is_success": True,
        "cost": 2,
        "position": 4,
        "episode.r": 7.5,
        "cost_sum": 8,
        "position_sum": 1 + 2 + 3 + 4,
        "episode.r_sum": 7.5,
    }
    assert '"bonus" = "number"' in caplog.text  # the trial episode never reports this key


def test_declared_info_key_is_nan_in_episode_that_omits_it():
    with simyard.make(COUNTER_ID, num_envs=2, info_metrics={"bonus": "number"}) as env:
        env.reset()
        metrics = [env.step([[0], [1]]) for _ in range(4)][-1].episodes
    np.testing.assert_equal(
        metrics, {"return": [4, 4], "length": [4, 4], "bonus": [np.nan, 1], "bonus_sum": [0, 4]}
    )


def test_env_without_time_limit_is_truncated_with_warning(monkeypatch, caplog):
    monkeypatch.setattr(batch, "DEFAULT_MAX_STEPS", 7)
    with simyard.make(COUNTER_ID, length=0) as env:
        env.reset()
        step = step_repeatedly(env, 0, 7)
    assert (step.truncated.item(), step.final_obs["observation"][0, 0, 0]) == (True, 7)
    assert "truncated after 7 steps" in caplog.text


@pytest.mark.parametrize(
    ("env_id", "package"),
    [(SPREAD_ID, "mpe2"), pytest.param("gymnasium/Hopper-v5", "mujoco", marks=pytest.mark.full)],
)
def test_version_changes_with_package_version(monkeypatch, env_id, package):
    def get_version():
        with simyard.make(env_id, info_metrics={}) as env:
            return env.spec.version

    original_version, get_package_version = get_version(), factories._get_package_version
    assert get_version() == original_version
    monkeypatch.setattr(
        factories,
        "_get_package_version",
        lambda name: "99" if name == package else get_package_version(name),
    )
    assert get_version() != original_version


def test_frames_include_final_one():
    with simyard.make(COUNTER_ID, length=2, render_mode="rgb_array") as env:
        env.keep_final_frames()
        env.reset()
        step_repeatedly(env, 0, 2)
        assert env.render(width=16).tolist() == [[[0, 0, 255]] * 16] * 8
        assert env.render_final(width=32)[15, 31].tolist() == [20, 0, 255]


def test_rendering_and_snapshots_are_refused_without_losing_env():
    with simyard.make(COUNTER_ID) as env:
        env.reset()
        with pytest.raises(simyard.UsageError, match='render_mode = "rgb_array"'):
            env.render()
        with pytest.raises(simyard.SnapshotError, match="has no snapshots"):
            env.snapshot()
        assert step_repeatedly(env, 0, 1).reward.item() == 1


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("gymnasium/Cartpole-v1", {}, "did you mean 'CartPole-v1'"),
        ("gymnasium/", {}, "gymnasium/ is followed by ID"),
        ("gymnasium/no_such_module:A-v0", {}, "No module named 'no_such_module'; install"),
        ("gymnasium/CartPole-v1", {"gravity": 1}, "unexpected keyword argument 'gravity'"),
        ("gymnasium/CartPole-v1", {"gravity": object()}, "gravity must hold only finite numbers"),
        ("gymnasium/CartPole-v1", {"workers": -1}, "workers: must be greater than or equal to 0"),
        ("pettingzoo/mpe2.simple_spread_v0", {}, "did you mean 'simple_spread_v4'"),
        ("pettingzoo/json", {}, "json has no function parallel_env or env"),
        (TEXT_ID, {}, "a Text space is not an array"),
    ],
)
def test_invalid_env_is_refused_by_name(env_id, options, message):
    with pytest.raises(simyard.OptionError, match=message) as raised:
        simyard.make(env_id, **options)
    assert env_id in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r"KeyError: 'no such thing' \(at python_envs.py:\d+, in _inject_fault\)"),
        ("exit", 0, "SystemExit: 3"),
        ("nan_obs", 0, "observation that is not finite: obs/observation has nan"),
        ("nan_reward", 0, "reward that is not finite: nan"),
        ("shape", 0, r"'observation' has the shape \(1,\), not its space's \(2,\)"),
        ("old_api", 0, "must return .* not 4 values"),
        ("segfault", 1, "crashed: Segmentation fault"),
        ("exit", 1, "crashed: exit status 3"),
    ],
)
def test_fault_loses_env_with_its_cause(fault, workers, message):
    with simyard.make(COUNTER_ID, num_envs=2, fault=fault, workers=workers) as env:
        env.reset()
        step_repeatedly(env, 0, 5)
        for call in (lambda: step_repeatedly(env, 0, 1), env.reset):
            with pytest.raises(simyard.EnvLostError, match=f"{COUNTER_ID} .*{message}"):
                call()


@pytest.mark.parametrize(("fault", "in_thread"), [("sleep", False), ("loop", True)])
def test_hang_in_process_times_out(fault, in_thread):
    with (
        simyard.make(COUNTER_ID, fault=fault, timeout_seconds=1) as env,
        ThreadPoolExecutor(1) as executor,
    ):
        env.reset()
        run_steps = functools.partial(step_repeatedly, env, 0, 6)
        with pytest.raises(simyard.EnvLostError, match="hung for its timeout_seconds = 1"):
            executor.submit(run_steps).result() if in_thread else run_steps()


def test_hung_worker_exits_when_its_parent_is_killed():
    program = (
        f"import simyard; env = simyard.make({COUNTER_ID!r}, workers=1, fault='sleep',"
        " fault_step=1, info_metrics={}); env.reset(); env.send([[0]]); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: not get_live_processes([worker]), 10)
