"""Copies and pickles of an env continue identically to it, and independently of it."""

import copy
import pickle

import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.remote import tokens
from tests.support.env_contract import compute_digest, step_randomly


def copy_by_pickle(env):
    return pickle.loads(pickle.dumps(env))


COPY_FUNCTIONS = [copy.copy, copy.deepcopy, copy_by_pickle]


def collect_digests(env, step_count=12):
    """Digest sampled steps, an unseeded reset, and the steps after it."""
    steps = [*step_randomly(env, step_count), env.reset(), *step_randomly(env, 3)]
    return [compute_digest(step) for step in steps]


@pytest.mark.parametrize("copy_env", COPY_FUNCTIONS)
def test_copy_continues_identically_after_the_original_closes(address, copy_env):
    with simyard.make("battle/3m", num_envs=4, first_slot=9, max_steps=8, address=address) as env:
        env.reset(seed=5)
        list(step_randomly(env, 5))
        duplicate = copy_env(env)
        expected = collect_digests(env)
    with duplicate:
        assert collect_digests(duplicate) == expected


def test_copy_before_the_first_reset_has_the_same_seed(address):
    with (
        simyard.make("snake", num_envs=4, seed=3, address=address) as env,
        copy_by_pickle(env) as duplicate,
    ):
        with pytest.raises(simyard.UsageError, match="reset"):
            duplicate.sample_actions()
        assert compute_digest(duplicate.reset()) == compute_digest(env.reset())
        assert collect_digests(duplicate) == collect_digests(env)


@pytest.mark.parametrize("env_id", simyard.env_ids())
def test_every_env_can_be_pickled(env_id):
    env = simyard.make(env_id, num_envs=2, max_steps=4)
    env.reset()
    list(step_randomly(env, 2))
    assert collect_digests(copy_by_pickle(env), 5) == collect_digests(env, 5)


def test_hosted_copy_samples_the_same_continuous_actions(hosted_env_server):
    with simyard.make("hosted/pendulum", address=hosted_env_server.address, max_steps=8) as env:
        env.reset()
        list(step_randomly(env, 3))
        with copy_by_pickle(env) as duplicate:
            assert collect_digests(duplicate) == collect_digests(env)


def test_env_without_snapshots_is_copyable_only_before_its_first_reset(hosted_env_server):
    with (
        simyard.make("hosted/unrepeatable", address=hosted_env_server.address) as env,
        copy.copy(env) as duplicate,
    ):
        assert duplicate.reset().alive.all()
        with pytest.raises(simyard.SnapshotError, match="cannot copy"):
            copy.copy(duplicate)


def test_copying_is_rejected_during_a_step_and_after_close(address):
    with simyard.make("snake", num_envs=3, address=address) as env:
        env.reset()
        env.send(env.sample_actions())
        with pytest.raises(simyard.UsageError, match="in flight"):
            copy.deepcopy(env)
        assert env.receive().elapsed.all()
    with pytest.raises(simyard.UsageError, match="closed"):
        copy.deepcopy(env)


def test_pickle_excludes_the_token(monkeypatch):
    token = "test-token-value"
    monkeypatch.setenv("SIMYARD_TOKEN", token)
    with ServiceProcess("serve") as server:
        monkeypatch.delenv("SIMYARD_TOKEN")
        with simyard.make("snake", address=server.address, token=token) as env:
            pickled_env = pickle.dumps(env)
        assert token.encode() not in pickled_env
        pickle.loads(pickled_env).close()

        monkeypatch.setattr(tokens, "_tokens_by_key", {})  # as in another process
        with pytest.raises(simyard.AccessError):
            pickle.loads(pickled_env)
        monkeypatch.setenv("SIMYARD_TOKEN", token)
        pickle.loads(pickled_env).close()
