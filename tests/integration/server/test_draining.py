"""A server that receives a stop signal drains its clients, and logs each event."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest

import simyard
from simyard.envs.remote.streams import PLAY_METHOD
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire.client import Client
from simyard.wire.serving import require_bindable_address
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.programs import SIMYARD, read_metric, run_failing_cli, wait_until


def is_address_free(address):
    try:
        require_bindable_address(address)
    except simyard.ServiceError:
        return False
    return True


def test_active_and_idle_clients_resume_on_replacement_server(restartable_server, transport):
    active_env, idle_env = (
        simyard.make("snake", num_envs=8, address=restartable_server.address) for _ in range(2)
    )
    active_digests = [compute_digest(active_env.reset())]
    idle_digests = record_trajectory(idle_env, 5)
    replaced = threading.Event()

    def step_until_replaced():
        while not replaced.is_set():
            active_digests.extend(map(compute_digest, step_randomly(active_env, 1)))

    stepping_thread = threading.Thread(target=step_until_replaced)
    stepping_thread.start()
    try:
        restartable_server.server.process.terminate()
        assert restartable_server.server.process.wait(10) == 0  # well before drain_seconds
        assert [command.WhichOneof("kind") for command in active_env._session._journal] == [
            "restore"
        ]
        restartable_server.start()
        digest_count = len(active_digests)
        wait_until(lambda: len(active_digests) > digest_count + 20)
    finally:
        replaced.set()
        stepping_thread.join()
    assert active_digests == record_trajectory(
        simyard.make("snake", num_envs=8), len(active_digests) - 1
    )
    idle_digests += map(compute_digest, step_randomly(idle_env, 5))
    assert idle_digests == record_trajectory(simyard.make("snake", num_envs=8), 10)
    assert read_metric(restartable_server.server.metrics_url, "simyard_env_recoveries_total") == 2


def test_unrepeatable_pool_is_served_until_second_signal(restartable_server, transport):
    env, old_process = (
        simyard.make("hosted/unrepeatable", address=restartable_server.address),
        restartable_server.server.process,
    )
    env.reset()
    old_process.terminate()
    wait_until(lambda: is_address_free(restartable_server.address))
    restartable_server.start()
    assert record_trajectory(simyard.make("snake", address=restartable_server.address), 1)
    time.sleep(1)
    assert len(list(step_randomly(env, 3))) == 3
    old_process.send_signal(signal.SIGINT)
    assert old_process.wait(10) == 0
    with pytest.raises(simyard.EnvLostError, match="is not repeatable"):
        env.step(env.sample_actions())


def test_drain_notifies_then_disconnects_client_and_logs_events():
    command = [*SIMYARD, "serve", "--listen=127.0.0.1:0", "--set=drain_seconds=0.5"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            address = server.stdout.readline().split()[4]
            with pytest.raises(simyard.OptionError):
                simyard.make("snake", address=address, width=0)
            simyard.make("snake", num_envs=3, address=address).close()
            with Client(env_pb2_grpc.EnvServiceStub, "env server", address) as client:
                pool_id = client.stub.Open(pb.OpenRequest(env_id="snake", num_envs=1)).pool_id
                stream, draining_flags = client.open_stream(PLAY_METHOD), []

                def send_reset():
                    stream.send(pb.Command(pool_id=pool_id, reset={}).SerializeToString())
                    draining_flags.append(pb.Reply.FromString(stream.receive()).draining)

                send_reset()
                server.terminate()
                with pytest.raises(simyard.UnreachableError):
                    wait_until(send_reset, 10)
            _, log = server.communicate(timeout=10)
        finally:
            server.kill()
    assert (server.returncode, draining_flags[0], draining_flags[-1]) == (0, False, True)
    events = [json.loads(line) for line in log.splitlines()]
    assert [event["event"] for event in events] == [
        "refused",
        "opened",
        "closed",
        "opened",
        "draining",
    ]
    assert events[0]["error"] == "OptionError"
    assert events[1].items() >= {"level": "INFO", "pool": 1, "env": "snake", "envs": 3}.items()
    assert events[1].keys() >= {"time", "logger", "message", "client"}
    assert pool_id not in log


def test_unknown_log_format_prints_one_line_error():
    line = run_failing_cli(
        "serve", "--listen=127.0.0.1:0", env=os.environ | {"SIMYARD_LOG_FORMAT": "jsn"}
    )
    assert line.endswith("unknown SIMYARD_LOG_FORMAT 'jsn'; did you mean 'json'?")
