"""The Node.js and C++ clients receive the same bytes as Python, and grpcurl needs no protos."""

import base64
import json
import subprocess
from itertools import count

import grpc
import numpy as np
import pytest

import simyard
from tests.support.env_proxy import relay_local_stream, run_env_proxy
from tests.support.programs import (
    build_play_command,
    install_node_client,
    read_metric,
    require_program,
)
from tests.support.servers import start_proxy

ENV_COUNT, EPISODE_COUNT = 3, 8


@pytest.fixture(scope="module", params=["node", "cpp"])
def play_command(request):
    """Return the command of each client's `play` program."""
    return build_play_command(request.param)


@pytest.fixture(params=["local", "grpc"])
def transport(request, hosted_env_server, monkeypatch):
    """Select each transport for the clients, and check that the test used only that one."""
    monkeypatch.setenv("SIMYARD_TRANSPORT", "auto" if request.param == "local" else "grpc")
    stream_count = count_local_streams(hosted_env_server)
    yield request.param
    assert (count_local_streams(hosted_env_server) > stream_count) == (request.param == "local")


@pytest.fixture
def proxy(hosted_env_server):
    with run_env_proxy(hosted_env_server.address) as proxy:
        yield proxy


def count_local_streams(server):
    return read_metric(server.metrics_url, "simyard_env_local_streams_opened_total")


def compute_expected_output(env):
    """Return the lines and array bytes that `play` must output, using its action selection."""
    step, lengths, arrays = env.reset(), [], []
    for step_index in count():
        arrays += step.get_arrays()
        lengths += step.episodes["length"].tolist()
        if len(lengths) >= EPISODE_COUNT:
            break
        actions = {}
        for head, mask in env.spec.get_masks(step).items():
            legal_rows = map(np.flatnonzero, mask.reshape(-1, mask.shape[-1]))
            selected = [
                legal[(step_index // 9 + row) % len(legal)] for row, legal in enumerate(legal_rows)
            ]
            actions[head] = np.reshape(selected, mask.shape[:2])
        for control in env.spec.controls:
            actions[control.name] = np.stack([np.clip(0.5, *control.bounds)] * ENV_COUNT)
        step = env.step(actions)
    lines = [f"episode {number}: {length} steps" for number, length in enumerate(lengths, 1)]
    return lines, b"".join(array.tobytes() for array in arrays)


def run_client(play_command, address, env_id, output_path, env_count=ENV_COUNT):
    command = [*play_command, address, env_id, str(env_count), str(EPISODE_COUNT), output_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines(), output_path.read_bytes()


@pytest.mark.parametrize("env_id", ["snake", "battle/2s3z", "hosted/pendulum"])
def test_episodes_match_python_bytes(play_command, hosted_env_server, transport, env_id, tmp_path):
    pool_count = read_metric(hosted_env_server.metrics_url, "simyard_env_pools")
    stream_count = count_local_streams(hosted_env_server)
    output = run_client(play_command, hosted_env_server.address, env_id, tmp_path / "arrays")
    assert count_local_streams(hosted_env_server) - stream_count == (transport == "local")
    assert read_metric(hosted_env_server.metrics_url, "simyard_env_pools") <= pool_count
    address = hosted_env_server.address if env_id.startswith("hosted/") else None
    with simyard.make(env_id, num_envs=ENV_COUNT, address=address) as env:
        assert output == compute_expected_output(env)


@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize(("env_id", "env_count"), [("snake", 6000), ("battle/3m", 101)])
def test_large_batch_matches_python_bytes(
    play_command, hosted_env_server, env_id, env_count, tmp_path
):
    output = run_client(
        play_command, hosted_env_server.address, env_id, tmp_path / "arrays", env_count
    )
    assert output == compute_expected_output(simyard.make(env_id, num_envs=env_count))


@pytest.mark.parametrize("view", ["planes", "cells"])
def test_grids_with_odd_cell_count_match_python_bytes(play_command, proxy, view, tmp_path):
    options = {"width": 9, "height": 7, "view": view}
    proxy.options_json = json.dumps(options)
    output = run_client(play_command, proxy.address, "snake", tmp_path / "arrays", env_count=333)
    assert output == compute_expected_output(simyard.make("snake", num_envs=333, **options))


def test_local_stream_works_without_shared_memory(play_command, proxy, tmp_path):
    proxy.edit_offer = lambda offer, _: relay_local_stream(offer)
    output = run_client(play_command, proxy.address, "snake", tmp_path / "arrays", env_count=2000)
    assert output == compute_expected_output(simyard.make("snake", num_envs=2000))
    assert proxy.play_count == 0


def test_step_retried_on_local_stream_is_applied_once(
    play_command, hosted_env_server, proxy, tmp_path
):
    repeat_count = read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total")
    proxy.edit_offer = lambda offer, _: relay_local_stream(offer, reply_limit=30)
    output = run_client(play_command, proxy.address, "battle/3m", tmp_path / "arrays")
    assert output == compute_expected_output(simyard.make("battle/3m", num_envs=ENV_COUNT))
    assert read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total") > repeat_count
    assert proxy.play_count == 0


NEGOTIATION_FAULTS = {
    "call_fails": lambda _, context: context.abort(grpc.StatusCode.INTERNAL, "no socket"),
    "no_listener": lambda offer, _: setattr(offer, "socket_name", offer.socket_name[::-1]),
    "wrong_ticket": lambda offer, _: setattr(offer, "ticket", bytes(32)),
}


@pytest.mark.parametrize("fault", NEGOTIATION_FAULTS)
def test_failed_negotiation_falls_back_to_grpc(play_command, proxy, fault, tmp_path):
    proxy.edit_offer = NEGOTIATION_FAULTS[fault]
    output = run_client(play_command, proxy.address, "snake", tmp_path / "arrays")
    assert output == compute_expected_output(simyard.make("snake", num_envs=ENV_COUNT))
    assert proxy.play_count == 1


def test_invalid_transport_variable_is_rejected(play_command, hosted_env_server, monkeypatch):
    monkeypatch.setenv("SIMYARD_TRANSPORT", "udp")
    command = [*play_command, hosted_env_server.address, "snake", "1", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr == "error: SIMYARD_TRANSPORT must be 'auto' or 'grpc', not 'udp'\n"


@pytest.mark.usefixtures("transport")
def test_node_package_tests_pass(hosted_env_server, monkeypatch):
    monkeypatch.setenv("SIMYARD_ADDRESS", hosted_env_server.address)
    command = [require_program("node"), "--test", "--test-isolation=none"]
    result = subprocess.run(
        command, cwd=install_node_client(), capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout


def test_step_retried_over_grpc_is_applied_once(play_command, hosted_env_server, tmp_path):
    repeat_count = read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total")
    with start_proxy(hosted_env_server.address, max_reply_bytes=20_000) as link:
        result = run_client(play_command, link.address, "battle/3m", tmp_path / "arrays")
    assert result == compute_expected_output(simyard.make("battle/3m", num_envs=ENV_COUNT))
    assert read_metric(hosted_env_server.metrics_url, "simyard_env_repeats_total") > repeat_count


def test_refusal_is_printed(play_command, hosted_env_server):
    command = [*play_command, hosted_env_server.address, "snak", "1", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (
        1,
        "error: unknown env 'snak'; did you mean 'snake'?\n",
    )


def test_wrong_service_is_named(play_command, services):
    command = [*play_command, services.learner.address, "snake", "1", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr.endswith("that is the address of the learner\n")


def test_grpcurl_steps_env_through_reflection(env_server_address):
    def run_grpcurl(*arguments, **request):
        command = [
            require_program("grpcurl"),
            "-plaintext",
            "-d",
            json.dumps(request),
            env_server_address,
            *arguments,
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def call_method(method, **request):
        return json.loads(run_grpcurl(f"simyard.v1.EnvService/{method}", **request))

    assert {"simyard.v1.EnvService", "dm_env_rpc.v1.Environment"} < set(run_grpcurl("list").split())
    assert "rpc Play" in run_grpcurl("describe", "simyard.v1.EnvService")
    pool_id = call_method("Open", env_id="snake", num_envs=1, plain=True, final_step=True)[
        "pool_id"
    ]
    call_method("Call", pool_id=pool_id, reset={})
    reply = call_method(
        "Play", pool_id=pool_id, step={"actions": base64.b64encode(bytes(4)).decode()}
    )
    call_method("Close", pool_id=pool_id)
    env = simyard.make("snake")
    env.reset()
    arrays = env.step([[0]]).get_arrays()
    assert base64.b64decode(reply["batch"]["data"]) == b"".join(array.tobytes() for array in arrays)
