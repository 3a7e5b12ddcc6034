"""A server opens `gymnasium/` and `pettingzoo/` envs only as its operator enabled them."""

import subprocess

import pytest

import simyard
from tests.support.env_access import isolate_env_access  # noqa: F401
from tests.support.env_contract import record_trajectory
from tests.support.programs import ROOT, SIMYARD, find_free_address, run_cli
from tests.support.python_envs import COUNTER_ID, TEXT_ID

LAKE_ID = "gymnasium/FrozenLake-v1"


@pytest.fixture(scope="module")
def server_address():
    """The address of a server that is started as an operator would, without a supervisor."""
    address = find_free_address()
    patterns = (LAKE_ID, COUNTER_ID, TEXT_ID)
    command = [*SIMYARD, "serve", f"--listen={address}", *(f"--allow-env={p}" for p in patterns)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.delenv("SIMYARD_ALLOW_ENVS", raising=False)
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
    with server:
        server.stdout.readline()
        yield address
        server.terminate()


def test_enabled_env_matches_in_process_env(server_address):
    options = {"num_envs": 3, "seed": 2, "is_slippery": False}
    with (
        simyard.make(LAKE_ID, **options) as local_env,
        simyard.make(LAKE_ID, address=server_address, **options) as remote_env,
    ):
        assert local_env.spec == remote_env.spec
        assert record_trajectory(local_env, 40) == record_trajectory(remote_env, 40)


def test_server_sends_final_frame(server_address):
    with simyard.make(COUNTER_ID, address=server_address, length=1, render_mode="rgb_array") as env:
        env.keep_final_frames()
        env.reset()
        env.step([[0]])
        assert [env.render()[0, 0, 0], env.render_final()[0, 0, 0]] == [0, 10]


@pytest.mark.parametrize(
    ("env_id", "options", "error", "message"),
    [
        ("gymnasium/CartPole-v1", {}, simyard.OptionError, "--allow-env 'gymnasium/CartPole-v1'"),
        ("pettingzoo/json", {}, simyard.OptionError, "has not enabled pettingzoo/json"),
        (LAKE_ID, {"map_name": "8x8"}, simyard.OptionError, f"'{LAKE_ID}#map_name'"),
        (LAKE_ID, {"arguments": {"map_name": "8x8"}}, simyard.OptionError, "#map_name"),
        (LAKE_ID, {"num_envs": 257}, simyard.LimitError, "max_python_envs = 256"),
    ],
)
def test_request_beyond_enabled_envs_is_refused(server_address, env_id, options, error, message):
    with pytest.raises(error, match=message):
        simyard.make(env_id, address=server_address, **options)


def test_envs_command_describes_server_envs_and_their_failures(server_address):
    lines = [
        " ".join(line.split()) for line in run_cli("envs", "--address", server_address).splitlines()
    ]
    assert f"{LAKE_ID} 1 observation int64 action (4 choices)" in lines
    assert lines[-1].startswith(f"cannot open {TEXT_ID}")
