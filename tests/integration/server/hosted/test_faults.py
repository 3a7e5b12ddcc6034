"""A hosted env that crashes or hangs fails only its own pool. Lost episodes raise an error."""

import signal
import time

import psutil
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.remote import session
from tests.data.hosted.odd_envs import FaultyEnv
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.programs import read_metric, wait_until
from tests.support.servers import HOSTED

HANG_ACTIONS = [[FaultyEnv.FAULTS.index("hang")]]


def have_exited(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(is_running(int(pid)) for pid in pids)


def get_pids(step):
    return step.obs["observation"][0, 0, :2]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "failed: KeyError: 'no such thing'"),
        ("segfault", "crashed: Segmentation fault"),
        ("exit", "crashed: exit status 3"),
        ("nan", "failed: ValueError: the env returned a reward that is not finite"),
        (
            "shape",
            r"failed: ValueError: 'observation' has the shape \(1,\), not its space's \(3,\)",
        ),
    ],
)
def test_worker_crash_fails_only_its_pool(hosted_env_server, fault, message):
    initial_failure_count = read_metric(hosted_env_server.metrics_url, "simyard_env_failures_total")
    other_env = simyard.make("snake", address=hosted_env_server.address)
    with simyard.make("hosted/faulty", address=hosted_env_server.address) as env:
        pids = get_pids(env.reset())
        for call in (lambda: env.step([[FaultyEnv.FAULTS.index(fault)]]), env.reset):
            with pytest.raises(simyard.EnvLostError, match=f"hosted/faulty {message}"):
                call()
        wait_until(lambda: have_exited(pids))
    assert record_trajectory(other_env, 3) == record_trajectory(simyard.make("snake"), 3)
    assert (
        read_metric(hosted_env_server.metrics_url, "simyard_env_failures_total")
        == initial_failure_count + 1
    )


def test_worker_hang_fails_only_its_pool_and_blocks_no_other(hosted_env_server):
    with simyard.make("hosted/short_timeout", address=hosted_env_server.address) as env:
        pids = get_pids(env.reset())
        for _ in range(5):  # fast steps, which a native pool would run in the event loop
            env.step([[0]])
        env.send(HANG_ACTIONS)
        start_time = time.monotonic()
        assert record_trajectory(simyard.make("snake", address=hosted_env_server.address), 3)
        assert time.monotonic() - start_time < 2
        with pytest.raises(simyard.EnvLostError, match="hung for its timeout_seconds = 3"):
            env.receive()
    wait_until(lambda: have_exited(pids))
    wait_until(lambda: read_metric(hosted_env_server.metrics_url, "simyard_env_workers") == 0)


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_hung_worker_exits_with_server_and_does_not_inherit_token(monkeypatch, stop_signal):
    monkeypatch.setenv("SIMYARD_TOKEN", "secret")
    with (
        ServiceProcess("serve", f"--hosted={HOSTED}", "--set=drain_seconds=0") as server,
        simyard.make("hosted/faulty", address=server.address) as env,
    ):
        *pids, has_token = env.reset().obs["observation"][0, 0]
        env.send(HANG_ACTIONS)
        time.sleep(0.2)
        server.process.send_signal(stop_signal)
        server.process.wait(15)  # half the env's own timeout
    assert not has_token
    wait_until(lambda: have_exited(pids), 10)


def test_episodes_recover_after_restart_or_raise_env_lost(
    restartable_server, hosted_env_server, monkeypatch
):
    def start_env(name, step_count, address=restartable_server.address):
        env = simyard.make(f"hosted/{name}", num_envs=2, address=address)
        record_trajectory(env, step_count)
        return env

    monkeypatch.setattr(session, "MAX_JOURNAL_COMMANDS", 16)
    env, reference_env = (
        start_env("pendulum", 45),
        start_env("pendulum", 45, hosted_env_server.address),
    )
    lost_envs = {
        "the replayed actions produced different observations": start_env("unseeded", 3),
        "diverged when it was replayed": start_env("unseeded", 20),
        "is not repeatable": start_env("unrepeatable", 40),
    }
    assert len(lost_envs["is not repeatable"]._session._journal) <= 16
    restartable_server.kill()
    restartable_server.start()
    assert list(map(compute_digest, step_randomly(env, 30))) == list(
        map(compute_digest, step_randomly(reference_env, 30))
    )
    for message, lost_env in lost_envs.items():
        with pytest.raises(simyard.EnvLostError, match=f"cannot restore them: .*{message}"):
            lost_env.step(lost_env.sample_actions())
    reference_env.close()
