"""An env that a child process inherits through fork works or raises, and the parent's is intact."""

import multiprocessing
import pickle
import subprocess
import sys

import pytest

import simyard
from simyard.envs.remote.streams import TRANSPORTS
from tests.support.env_contract import compute_digest, step_randomly

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

TIMEOUT_SECONDS = 60


def run_in_forked_child(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join(TIMEOUT_SECONDS)
    exit_code = process.exitcode
    process.kill()
    process.join()
    assert exit_code == 0


def collect_digests(env):
    return [compute_digest(step) for step in step_randomly(env, 5)]


def make_started_env(**options):
    env = simyard.make("snake", num_envs=6, **options)
    env.reset()
    return env


def test_threaded_envs_step_and_close_in_children_and_grandchildren():
    expected = collect_digests(make_started_env())
    env, grandchild_env, unused_env = (make_started_env(threads=3) for _ in range(3))

    def step_in_grandchild():
        assert collect_digests(grandchild_env) == expected
        grandchild_env.close()

    def step_in_child():
        assert collect_digests(env) == expected
        run_in_forked_child(step_in_grandchild)
        env.close()
        unused_env.close()

    run_in_forked_child(step_in_child)
    assert collect_digests(env) == expected


@pytest.mark.parametrize("server_count", [1, 2])
@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_remote_env_raises_in_child_but_can_be_unpickled(
    env_server_address, server_count, transport
):
    expected = collect_digests(make_started_env())
    with make_started_env(address=[env_server_address] * server_count) as env:
        pickled_env, actions = pickle.dumps(env), env.sample_actions()
        env.send(actions)

        def use_in_child():
            for call in (env.receive, env.reset, env.snapshot, lambda: env.step(actions)):
                with pytest.raises(simyard.UsageError, match="fork"):
                    call()
            env.close()
            with pickle.loads(pickled_env) as unpickled_env:
                assert collect_digests(unpickled_env) == expected

        run_in_forked_child(use_in_child)
        assert [compute_digest(env.receive()), *collect_digests(env)[:4]] == expected


EXIT_SCRIPT = """
import gc, os, sys
import simyard

envs = [
    simyard.make("snake", num_envs=2, threads=2),
    simyard.make("hosted/unrepeatable", address=sys.argv[1], wait=0),
]
for env in envs:
    env.reset()
for collect_garbage in (False, True):
    if os.fork() == 0:
        if collect_garbage:
            del envs, env
            gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
    for env in envs:
        env.step(env.sample_actions())
"""


def test_child_gc_and_exit_leave_parent_envs_intact(hosted_env_server, transport):
    """The hosted env has no snapshots, so recovery cannot hide the loss of its pool."""
    command = [sys.executable, "-c", EXIT_SCRIPT, hosted_env_server.address]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)


REOPEN_SCRIPT = """
import os, sys
import simyard

for index in range(300):
    env = simyard.make("snake", address=sys.argv[1])
    env.reset()
    if index % 2:
        env.close()
    if os.fork() == 0:
        simyard.make("snake", address=sys.argv[1]).close()
        os._exit(0)
    assert os.wait()[1] == 0
    env.close()
"""


@pytest.mark.full
def test_forking_right_after_the_last_remote_env_closes_never_deadlocks(
    env_server_address, transport
):
    subprocess.run(
        [sys.executable, "-c", REOPEN_SCRIPT, env_server_address], check=True, timeout=240
    )
