"""Tests the limits, leases and metrics that let many clients share one server."""

import resource
import signal
import subprocess
import sys
import time
from queue import SimpleQueue

import grpc
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.remote.streams import PLAY_METHOD, TRANSPORTS
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire.client import Client
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.local_client import LocalClient
from tests.support.programs import read_metric, wait_until

LIMITS = (
    "max_pools=2",
    "max_envs=3000",
    "max_memory_mb=20",
    "max_message_mb=1",
    "lease_seconds=1",
    "max_streams=2",
)


@pytest.fixture(scope="module")
def limited_server():
    with ServiceProcess("serve", *(f"--set={limit}" for limit in LIMITS)) as process:
        yield process


def start_client_process(address, extra_code):
    setup_code = f"import simyard\nenv = simyard.make('snake', address={address!r})\nenv.reset()"
    script = f"{setup_code}\n{extra_code}"
    return subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def get_pool_count(server):
    return read_metric(server.metrics_url, "simyard_env_pools")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"num_envs": 3001, "width": 4, "height": 4}, "max_envs = 3,000"),
        ({"num_envs": 2000, "width": 100}, "max_memory_mb = 20"),
        ({"num_envs": 3000}, "max_message_mb = 1"),
    ],
)
def test_pool_over_limit_error_names_the_limit(limited_server, options, limit):
    with pytest.raises(simyard.LimitError, match=limit):
        simyard.make("snake", address=limited_server.address, **options)
    assert (
        read_metric(limited_server.metrics_url, "simyard_env_refusals_total", error="LimitError")
        > 0
    )


def test_oversized_request_is_rejected_and_leaves_env_unchanged(limited_server):
    with simyard.make("snake", address=limited_server.address) as env:
        with pytest.raises(simyard.LimitError, match=r"2,097,\d+ .* 1,048,576 .* max_message_mb"):
            env.restore(bytes(2 << 20))
        assert record_trajectory(env, 2) == record_trajectory(simyard.make("snake"), 2)


def test_server_raises_open_file_limit():
    original_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, original_limits[1]))
    try:
        server = ServiceProcess("serve")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
    with server:
        assert server.address
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] > 1024


def test_closing_or_deleting_env_frees_its_pool(limited_server):
    first, second = (simyard.make("snake", address=limited_server.address) for _ in range(2))
    with pytest.raises(simyard.LimitError, match="max_pools = 2"):
        simyard.make("snake", address=limited_server.address)
    first.close()
    del second
    assert get_pool_count(limited_server) == 0


def test_max_streams_applies_per_connection(limited_server):
    def send_empty_command(stream):
        stream.send(b"")
        return stream.receive()

    with Client(env_pb2_grpc.EnvServiceStub, "env server", limited_server.address) as greedy_client:
        first, second, third = (greedy_client.open_stream(PLAY_METHOD) for _ in range(3))
        with pytest.raises(simyard.LimitError, match="max_streams = 2"):
            list(map(send_empty_command, (first, second, third)))
        with simyard.make("snake", address=limited_server.address) as env:
            assert record_trajectory(env, 1)


def test_local_stream_counts_toward_max_streams(limited_server):
    with LocalClient(limited_server.address, num_envs=1) as client:
        client.open_stream()
        commands = SimpleQueue()
        client.callback(commands.put, None)
        commands.put(pb.Command())
        open_call = client.stub.Play(iter(commands.get, None))
        assert next(open_call).HasField("refusal")
        with pytest.raises(grpc.RpcError, match="max_streams = 2"):
            next(client.stub.Play(iter([pb.Command()])))


def test_flooded_pool_does_not_starve_other_clients(env_server_address):
    env = simyard.make("snake", address=env_server_address)
    env.reset()
    with Client(env_pb2_grpc.EnvServiceStub, "env server", env_server_address) as greedy_client:
        request = pb.OpenRequest(env_id="battle/27m_vs_30m", num_envs=1000)
        pool_id = greedy_client.stub.Open(request).pool_id
        flood_calls = [
            greedy_client.stub.Call.future(pb.Command(pool_id=pool_id, reset={})) for _ in range(50)
        ]
        step_count = 0
        while not all(call.done() for call in flood_calls):
            step_count += len(list(step_randomly(env, 1)))
        refusals = [call.result().refusal.message for call in flood_calls]
        greedy_client.stub.Close(pb.CloseRequest(pool_id=pool_id))
    assert step_count > 3 * refusals.count(""), "steps must not wait for the other pool's commands"
    assert set(refusals) == {"", "the limit of 8 queued commands for this pool is reached"}


def test_idle_client_keeps_its_pool(limited_server):
    initial_value = read_metric(limited_server.metrics_url, "simyard_env_expiries_total")
    with simyard.make("snake", address=limited_server.address):
        time.sleep(2.5)
        assert get_pool_count(limited_server) == 1
    assert read_metric(limited_server.metrics_url, "simyard_env_expiries_total") == initial_value


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_frozen_client_pool_expires(limited_server, stop_signal, transport):
    with start_client_process(
        limited_server.address, "print(flush=True); __import__('time').sleep(100)"
    ) as process:
        try:
            process.stdout.readline()
            assert get_pool_count(limited_server) == 1
            process.send_signal(stop_signal)
            wait_until(lambda: get_pool_count(limited_server) == 0)
        finally:
            process.kill()


@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_script_with_unclosed_env_exits_cleanly(env_server_address, transport):
    with start_client_process(env_server_address, "env.send(env.sample_actions())") as process:
        assert process.communicate(timeout=30) == (b"", b"")
    assert process.returncode == 0


def test_two_hundred_clients_are_served(env_server_address, transport):
    envs = [
        simyard.make("snake", first_slot=slot, address=env_server_address) for slot in range(200)
    ]
    for env in envs:
        env.reset()
        env.send(env.sample_actions())
    for slot, env in enumerate(envs):
        assert (
            compute_digest(env.receive())
            == record_trajectory(simyard.make("snake", first_slot=slot), 1)[1]
        )
        env.close()


@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_batch_over_default_grpc_limit_is_received(env_server_address, transport):
    options = {"num_envs": 30_000, "view": "cells"}
    assert record_trajectory(
        simyard.make("snake", address=env_server_address, **options), 2
    ) == record_trajectory(simyard.make("snake", **options), 2)


def test_default_grpc_limit_error_reports_batch_size(env_server_address):
    with grpc.insecure_channel(env_server_address) as channel:
        stub = env_pb2_grpc.EnvServiceStub(channel)
        pool_id = stub.Open(pb.OpenRequest(env_id="snake", num_envs=2000, plain=True)).pool_id
        with pytest.raises(grpc.RpcError, match=r"larger than max \(45\d+ vs. 4194304"):
            stub.Call(pb.Command(pool_id=pool_id, reset={}))
        stub.Close(pb.CloseRequest(pool_id=pool_id))


@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_server_steps_only_on_request(limited_server, transport):
    with simyard.make("snake", num_envs=8, address=limited_server.address) as env:
        env.reset()
        initial_value = read_metric(limited_server.metrics_url, "simyard_env_steps_total")
        env.send(env.sample_actions())
        time.sleep(0.3)
        assert (
            read_metric(limited_server.metrics_url, "simyard_env_steps_total") == initial_value + 8
        )


@pytest.mark.parametrize("transport", TRANSPORTS, indirect=True)
def test_metrics_count_steps_and_bytes(limited_server, transport):
    def read_snake_metric(name):
        return read_metric(limited_server.metrics_url, f"simyard_env_{name}", env="snake")

    with simyard.make("snake", num_envs=8, address=limited_server.address) as env:
        env.reset()
        initial_steps = read_snake_metric("steps_total")
        initial_batches = read_snake_metric("step_seconds_count")
        initial_bytes = read_snake_metric("sent_bytes_total")
        list(step_randomly(env, 2))
    assert read_snake_metric("steps_total") - initial_steps == 16
    assert read_snake_metric("step_seconds_count") - initial_batches == 2
    assert read_snake_metric("sent_bytes_total") - initial_bytes == 2 * (
        1496 + 4 + 32 + 1 + 1 + 32 + 1 + 1
    )
