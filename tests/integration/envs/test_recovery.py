"""A remote env continues its episodes after interrupts, dropped connections and server crashes."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import simyard
from simyard.envs.remote import session
from simyard.envs.remote.streams import TRANSPORTS
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.programs import find_free_address, read_metric
from tests.support.servers import start_proxy


def make_remote_and_local_envs(restartable_server, **options):
    envs = (
        simyard.make("snake", num_envs=4, address=restartable_server.address, **options),
        simyard.make("snake", num_envs=4),
    )
    for env in envs:
        env.reset(seed=3)
    assert_same_steps(*envs, 5)
    return envs


def assert_same_steps(env, reference, step_count):
    actual = list(map(compute_digest, step_randomly(env, step_count)))
    assert actual == list(map(compute_digest, step_randomly(reference, step_count)))


@contextmanager
def expect_delayed_interrupt():
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    timer.join()


@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_episodes_continue_identically_after_server_restart(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server)
    # The first recovery replays from the reset, and the second from a snapshot.
    for step_count in (3, session.MAX_JOURNAL_COMMANDS + 20):
        for target_env in (env, reference):
            target_env.restore(target_env.snapshot([0]), [1], seed=8)
        assert_same_steps(env, reference, step_count)
        with restartable_server.suspend():
            env.send(env.sample_actions())
            restartable_server.kill()
        restartable_server.start()
        assert compute_digest(env.receive()) == compute_digest(
            reference.step(reference.sample_actions())
        )
        assert_same_steps(env, reference, 50)
    assert len(env._session._journal) < session.MAX_JOURNAL_COMMANDS
    assert (
        read_metric(
            restartable_server.server.metrics_url, "simyard_env_recoveries_total", env="snake"
        )
        == 1
    )


def test_step_applies_once_when_connection_drops(hosted_env_server):
    repeat_count = read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total")
    with start_proxy(hosted_env_server.address, max_reply_bytes=20_000) as proxy:
        with simyard.make("snake", num_envs=4, address=proxy.address) as env:
            assert record_trajectory(env, 100) == record_trajectory(
                simyard.make("snake", num_envs=4), 100
            )
        assert proxy.disconnect_count >= 3
    assert read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total") > repeat_count


def test_step_can_be_retried_after_reconnect_timeout(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server, wait=0.5)
    actions = np.ones((4, 1), int)
    restartable_server.kill()
    with pytest.raises(
        simyard.UnreachableError, match=f"env server at {restartable_server.address}.*waited 0.5 s"
    ):
        env.step(actions)
    restartable_server.start()
    env._session._timeout_seconds = 30
    assert compute_digest(env.step(actions)) == compute_digest(reference.step(actions))


def test_failed_recovery_raises_env_lost_error(restartable_server, transport):
    env, _ = make_remote_and_local_envs(restartable_server)
    restartable_server.kill()
    restartable_server.start("--set=max_envs=1")
    for call in (lambda: env.step(np.ones((4, 1), int)), env.reset, env.sample_actions):
        with pytest.raises(simyard.EnvLostError, match=r"cannot restore them: .* max_envs = 1"):
            call()


def test_step_rejected_by_server_is_not_left_in_flight(env_server_address):
    env, reference = (
        simyard.make("snake", num_envs=4, address=env_server_address),
        simyard.make("snake", num_envs=4),
    )
    env.reset(), reference.reset()
    env._validate_actions = lambda *_: None  # let the invalid action reach the server
    for _ in range(2):
        with pytest.raises(simyard.ActionError, match="action 9 is out of range"):
            env.step(np.full((4, 1), 9))
    assert_same_steps(env, reference, 5)


def test_partially_stepped_sharded_env_is_lost(env_server_address):
    env = simyard.make("snake", num_envs=4, address=[env_server_address] * 2)
    env.reset()
    for target_env in (env, *env._shard_slices):
        target_env._validate_actions = lambda *_: None
    for call in (lambda: env.step([[1], [1], [1], [9]]), env.reset):
        with pytest.raises(simyard.EnvLostError, match="part of the batch could not step: slot 3"):
            call()


def test_recovery_replays_paused_steps(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server)
    for target_env in (env, reference):
        target_env.step(np.ones((4, 1), int), paused=np.arange(4) == 2)
    restartable_server.kill()
    restartable_server.start()
    assert_same_steps(env, reference, 20)


def test_interrupted_step_applies_once(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server)
    actions = np.ones((4, 1), int)
    with restartable_server.suspend(), expect_delayed_interrupt():
        env.step(actions)
    with pytest.raises(simyard.UsageError, match="in flight"):
        env.step(actions + 1)
    with pytest.raises(simyard.UsageError, match="in flight"):
        env.step(actions, paused=np.arange(4) == 0)
    assert compute_digest(env.step(actions)) == compute_digest(reference.step(actions))
    assert_same_steps(env, reference, 20)


@pytest.mark.timeout(300, method="thread")  # the default method uses SIGALRM
def test_step_applies_once_for_any_interrupt_timing(address):
    def raise_interrupt(_, frame):
        if is_armed and frame.f_code is not step_with_retry.__code__:
            raise KeyboardInterrupt

    def step_with_retry(actions):
        nonlocal is_armed, interrupt_count
        try:
            is_armed = True
            step = env.step(actions)
            is_armed = False
        except KeyboardInterrupt:
            is_armed, interrupt_count = False, interrupt_count + 1
            step = env.step(actions)
        return step

    env, reference = (
        simyard.make("snake", num_envs=256, address=address),
        simyard.make("snake", num_envs=256),
    )
    env.reset(), reference.reset()
    is_armed, interrupt_count = False, 0
    previous_handler = signal.signal(signal.SIGALRM, raise_interrupt)
    try:
        for delay in np.geomspace(1e-6, 1e-3, 1200):
            actions = reference.sample_actions()
            expected = reference.step(actions)
            signal.setitimer(signal.ITIMER_REAL, delay)
            assert compute_digest(step_with_retry(actions)) == compute_digest(expected)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert interrupt_count > 50


def test_interrupted_snapshot_does_not_desynchronize_replies(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server)
    with restartable_server.suspend(), expect_delayed_interrupt():
        env.snapshot()
    assert_same_steps(env, reference, 20)


def test_step_after_interrupted_reset_raises(restartable_server, transport):
    env, reference = make_remote_and_local_envs(restartable_server)
    with restartable_server.suspend(), expect_delayed_interrupt():
        env.reset()
    with pytest.raises(simyard.UsageError, match="reset"):
        env.step(np.ones((4, 1), int))
    assert compute_digest(env.reset(seed=1)) == compute_digest(reference.reset(seed=1))


@pytest.mark.full
def test_keepalive_detects_suspended_server(restartable_server, transport):
    env, _ = make_remote_and_local_envs(restartable_server, wait=0)
    with (
        restartable_server.suspend(),
        pytest.raises(simyard.UnreachableError, match="keepalive pings"),
    ):
        env.step(env.sample_actions())


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["", "tls://"])
def test_server_suspended_before_handshake_is_detected(restartable_server, scheme):
    with (
        restartable_server.suspend(),
        pytest.raises(simyard.UnreachableError, match="not answer the handshake"),
    ):
        simyard.make("snake", address=scheme + restartable_server.address)


def test_connection_refused_error_names_address():
    address = find_free_address()
    with pytest.raises(simyard.UnreachableError) as raised:
        simyard.make("snake", address=address)
    assert str(raised.value) == f"cannot reach the env server at {address}: Connection refused"
