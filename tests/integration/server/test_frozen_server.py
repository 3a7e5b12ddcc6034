"""The Node.js and C++ clients detect a frozen server. Each test waits for real timeouts."""

import subprocess
import time
from contextlib import ExitStack

import pytest

from simyard.cli.supervisor import ServiceProcess
from tests.support.certificates import create_authority, issue_certificate
from tests.support.programs import (
    build_play_command,
    install_node_client,
    read_metric,
    require_program,
    wait_until,
)
from tests.support.servers import freeze_process

pytestmark = pytest.mark.full

LANGUAGES = ("node", "cpp")
DETECTION_SECONDS = 15  # the ping interval and the ping timeout
EXIT_TIMEOUT_SECONDS = 60
ENDLESS_EPISODE_COUNT = 10**9


@pytest.fixture
def start_client():
    with ExitStack() as stack:

        def start_process(*command, stdout=subprocess.DEVNULL):
            process = subprocess.Popen(
                list(map(str, command)), stdout=stdout, stderr=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


def create_play_command(language, server):
    return [*build_play_command(language), server.address, "battle/3m", 1, ENDLESS_EPISODE_COUNT]


def start_players(start_client, server):
    return [start_client(*create_play_command(language, server)) for language in LANGUAGES]


def assert_unreachable(client, address):
    _, error_output = client.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    assert client.returncode == 1
    assert f"{address}: " in error_output
    assert "handshake" in error_output or "keepalive" in error_output


@pytest.mark.parametrize(
    ("uses_tls", "transport"),
    [(False, "auto"), (False, "grpc"), (True, "grpc")],
    indirect=["transport"],
)
def test_connected_and_new_clients_fail_on_frozen_server(
    start_client, uses_tls, transport, tmp_path, monkeypatch
):
    authority_path = create_authority(tmp_path, "authority")
    certificate_path = issue_certificate(authority_path, "server", "IP:127.0.0.1")
    monkeypatch.setenv("SIMYARD_TLS_CA", str(authority_path))
    key_path = certificate_path.with_suffix(".key")
    options = [f"--tls-cert={certificate_path}", f"--tls-key={key_path}"] if uses_tls else []
    with ServiceProcess("serve", *options) as server:
        clients = start_players(start_client, server)
        wait_until(lambda: read_metric(server.metrics_url, "simyard_env_pools") == 2)
        with freeze_process(server.process):
            clients += start_players(start_client, server)
            for client in clients:
                assert_unreachable(client, server.address)


def test_clients_resume_when_server_unfreezes(start_client, tmp_path):
    output_paths = {language: tmp_path / language for language in LANGUAGES}
    with ServiceProcess("serve", "--set=drain_seconds=0") as server:
        for language, path in output_paths.items():
            with path.open("w") as output:
                start_client(*create_play_command(language, server), stdout=output)
        wait_until(lambda: read_metric(server.metrics_url, "simyard_env_pools") == 2)
        with freeze_process(server.process):
            time.sleep(DETECTION_SECONDS + 2)
            frozen_sizes = {path: path.stat().st_size for path in output_paths.values()}
        wait_until(lambda: all(path.stat().st_size > size for path, size in frozen_sizes.items()))
    common_lines = list(
        zip(*(path.read_text().splitlines()[:-1] for path in output_paths.values()), strict=False)
    )
    assert common_lines
    assert all(node_line == cpp_line for node_line, cpp_line in common_lines)


def test_node_policy_fails_when_learner_freezes(start_client, env_server_address, tmp_path):
    with ServiceProcess(
        "learner", f"--store={tmp_path}", f"--address={env_server_address}"
    ) as learner:
        arguments = (
            env_server_address,
            learner.address,
            "pretrained/bicnet-3m",
            ENDLESS_EPISODE_COUNT,
        )
        program = require_program("node"), install_node_client() / "agent.js"
        client = start_client(*program, *arguments, stdout=subprocess.PIPE)
        assert client.stdout.readline().startswith("episode 1")
        with freeze_process(learner.process):
            assert_unreachable(client, learner.address)
