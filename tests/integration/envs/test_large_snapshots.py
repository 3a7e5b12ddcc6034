"""Snapshots, restores and recovery of pools whose snapshot exceeds the server's message limit."""

from contextlib import ExitStack

import numpy as np
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.config.limits import MEGABYTE
from simyard.envs.remote import session
from tests.support.env_contract import compute_digest, step_randomly
from tests.support.programs import read_metric
from tests.support.servers import HOSTED, start_proxy

ENV_ID, NUM_ENVS = "moba/1v1", 1500


@pytest.fixture(scope="module")
def limited_server():
    with ServiceProcess("serve", f"--hosted={HOSTED}", "--set=max_message_mb=1") as server:
        yield server


@pytest.fixture
def make_env():
    with ExitStack() as envs:
        yield lambda address=None: envs.enter_context(
            simyard.make(ENV_ID, num_envs=NUM_ENVS, address=address)
        )


@pytest.fixture(scope="module")
def snapshot():
    env = simyard.make(ENV_ID, num_envs=NUM_ENVS, seed=7)
    env.reset()
    env.step(env.sample_actions())
    result = env.snapshot()
    assert len(result) > MEGABYTE
    return result


def assert_same_steps(env, reference, step_count):
    expected = list(map(compute_digest, step_randomly(reference, step_count)))
    assert list(map(compute_digest, step_randomly(env, step_count))) == expected


@pytest.mark.parametrize("options", [{}, {"seed": 3, "max_steps": 1}])
def test_restore_and_snapshot_match_a_local_env(limited_server, make_env, snapshot, options):
    env, reference = make_env(limited_server.address), make_env()
    slots = np.arange(NUM_ENVS)[::-1]
    expected = compute_digest(reference.restore(snapshot, slots, **options))
    assert compute_digest(env.restore(snapshot, slots, **options)) == expected
    assert_same_steps(env, reference, 2)
    assert env.snapshot(slots) == reference.snapshot(slots)


@pytest.mark.parametrize("is_started", [False, True])
def test_restore_with_a_corrupt_last_part_has_no_effect(
    limited_server, make_env, snapshot, is_started
):
    env, reference = make_env(limited_server.address), make_env()
    if is_started:
        assert compute_digest(env.reset()) == compute_digest(reference.reset())
    with pytest.raises(simyard.SnapshotError, match="checksum"):
        env.restore(snapshot[:-1] + bytes([snapshot[-1] ^ 1]))
    if not is_started:
        assert compute_digest(env.reset()) == compute_digest(reference.reset())
    assert_same_steps(env, reference, 2)


@pytest.mark.parametrize("starts_on_limited_server", [False, True])
def test_pool_recovers_from_a_large_snapshot(
    limited_server, hosted_env_server, make_env, monkeypatch, starts_on_limited_server
):
    monkeypatch.setattr(session, "MAX_JOURNAL_COMMANDS", 4)
    first_server, second_server = (
        (limited_server, hosted_env_server)
        if starts_on_limited_server
        else (hosted_env_server, limited_server)
    )
    recovery_count = read_metric(second_server.metrics_url, "simyard_env_recoveries_total")
    with start_proxy(first_server.address) as proxy:
        env, reference = make_env(proxy.address), make_env()
        assert compute_digest(env.reset()) == compute_digest(reference.reset())
        assert_same_steps(env, reference, 5)
        assert env._session._journal[0].HasField("restore")
        proxy.redirect_clients(second_server.address)
        assert_same_steps(env, reference, 2)
        env.close()
    assert (
        read_metric(second_server.metrics_url, "simyard_env_recoveries_total") == recovery_count + 1
    )


def test_hosted_episode_too_long_for_a_snapshot_recovers_from_its_journal(
    limited_server, hosted_env_server, monkeypatch
):
    monkeypatch.setattr(session, "MAX_JOURNAL_COMMANDS", 3)
    with (
        start_proxy(limited_server.address) as proxy,
        simyard.make("hosted/wide_actions", address=proxy.address) as env,
    ):
        env.reset()
        actions = np.ones((1, 1, 1 << 16), np.float32)
        for _ in range(10):
            env.step(actions)
        with pytest.raises(simyard.SnapshotError, match="limit"):
            env.snapshot()
        proxy.redirect_clients(hosted_env_server.address)
        assert env.step(actions).obs["observation"].item() == 11 * actions.size


def test_pool_whose_actions_exceed_the_message_limit_is_rejected(limited_server):
    with pytest.raises(simyard.LimitError, match="max_message_mb = 1"):
        simyard.make("hosted/wide_actions", num_envs=5, address=limited_server.address)
