"""Runs each service on its own host, with tokens and TLS, under network faults."""

import json
import secrets
import subprocess
import sys

import pytest

from tests.support import temporary_servers
from tests.support.cluster.network import Network, wait_for_output
from tests.support.programs import ROOT, SIMYARD, require_program, wait_until
from tests.support.s3 import BUCKET
from tests.support.training import read_last_tensors, run_training

STORE = f"s3://{BUCKET}/runs"
HOST_NAMES = ("backing", "env-server", "learner", "evaluator", "worker", "client")
ADDRESSES = {name: f"10.77.0.{index}" for index, name in enumerate(HOST_NAMES, 1)}
ENV_SERVER, LEARNER, EVALUATOR = (f"tls://{ADDRESSES[name]}:50051" for name in HOST_NAMES[1:4])
DELAY_MILLISECONDS, LOSS_PERCENT, UPDATES = 5, 2, 120
RUN_SIZE = {"num_envs": 16, "rollout_steps": 16, "steps": UPDATES * 16 * 16}
STUDY = """
recipe = "ippo"
train = { steps = 8192, num_envs = 16, rollout_steps = 16, threads = 1, checkpoints.episodes = 4 }
seeds = [0, 1]
episodes = 20
metrics = ["won"]

[factors.player]
trained = {}
script = { target = "scripted/focus-fire", env = "battle/3m" }
"""
SCRAPE_SCRIPT = """
import sys
from benchmarks.scraping import read_metric
for host, name in map(str.split, sys.stdin):
    print(read_metric(f"http://{host}:9090/metrics", name), flush=True)
"""
FETCH_SCRIPT = "import sys, s3fs; s3fs.S3FileSystem().get(sys.argv[1], 'fetched', recursive=True)"
PING_SCRIPT = """
import socket, sys, time
started = time.monotonic()
socket.create_connection((sys.argv[1], 9090))
print(1000 * (time.monotonic() - started))
"""


def create_certificate(directory):
    """Create a self-signed certificate for all hosts, and return its path and its key's."""
    cert, key = directory / "cert.pem", directory / "key.pem"
    names = ",".join(f"IP:{address}" for address in ADDRESSES.values())
    arguments = (
        f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName={names}"
    )
    subprocess.run(
        [require_program("openssl"), *arguments.split(), "-out", cert, "-keyout", key], check=True
    )
    return cert, key


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_training_and_study_survive_delay_loss_partitions_and_server_kill(tmp_path):
    for program in ("postgres", "rabbitmq-server", "weed"):
        require_program(temporary_servers.find_server_program(program) or program)
    cert, key = create_certificate(tmp_path)
    shared = {"SIMYARD_TOKEN": secrets.token_hex(16), "SIMYARD_TLS_CA": str(cert)}
    with Network(tmp_path, shared | {"PYTHONPATH": str(ROOT)}) as network:
        hosts = {name: network.add_host(name, address) for name, address in ADDRESSES.items()}
        backend_host, server, learner, evaluator, worker, client = hosts.values()
        network.add_delay(server, DELAY_MILLISECONDS)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        scraper = client.start(sys.executable, "-c", SCRAPE_SCRIPT, **pipes)

        def start_service(host, *command):
            endpoint = f"--listen={host.address}:50051", f"--tls-cert={cert}", f"--tls-key={key}"
            return host.serve(*SIMYARD, *command, *endpoint, "--metrics-port=9090")

        def scrape_metric(host, name):
            print(host.address, name, file=scraper.stdin, flush=True)
            return float(scraper.stdout.readline())

        def wait_for_updates():
            """Wait for two more updates of the active run."""
            expected_count = scrape_metric(learner, "simyard_learner_updates") + 2
            wait_until(
                lambda: scrape_metric(learner, "simyard_learner_updates") >= expected_count, 300
            )

        variables = tmp_path / "variables"
        servers = backend_host.serve(
            sys.executable, "-m", "tests.support.cluster.backends", backend_host.address, variables
        )
        try:
            servers.wait_until_ready()
            for host in (learner, evaluator, worker, client):
                host.environment |= json.loads(variables.read_text())
            assert "up to date" in evaluator.run(*SIMYARD, "migrate")
            peers = f"--address={ENV_SERVER}", f"--evaluator={EVALUATOR}"
            started = env_server_process, learner_process, *_ = [
                start_service(server, "serve"),
                start_service(learner, "learner", f"--store={STORE}", *peers),
                start_service(evaluator, "evaluator", f"--store={STORE}", "--workers=0"),
                worker.serve(*SIMYARD, "worker", f"--store={STORE}", ready="worker playing"),
            ]
            for process in started:
                process.wait_until_ready()
            assert (
                float(learner.run(sys.executable, "-c", PING_SCRIPT, server.address))
                > 2 * DELAY_MILLISECONDS
            )
            wrong_token_command = (
                "env",
                "SIMYARD_TOKEN=wrong",
                *SIMYARD,
                "runs",
                "list",
                f"--address={LEARNER}",
            )
            assert "token is missing or wrong" in client.run(*wrong_token_command, status=1)
            plaintext_option = f"--address={LEARNER.removeprefix('tls://')}"
            assert "cannot reach" in client.run(
                *SIMYARD, "runs", "list", plaintext_option, status=1
            )

            for host in (server, worker):
                network.set_packet_loss(host, LOSS_PERCENT)
            settings = RUN_SIZE | {"checkpoints.every_seconds": 2, "checkpoints.episodes": 4}
            settings["execution.env_groups"] = 2
            set_options = (f"--set={name}={value}" for name, value in settings.items())
            start_command = (
                "runs",
                "start",
                "a",
                "snake",
                *set_options,
                "--wait",
                f"--address={LEARNER}",
            )
            training_process = client.start(*SIMYARD, *start_command)
            wait_for_updates()
            env_server_process.kill()
            env_server_process.wait()
            (env_server_process := start_service(server, "serve")).wait_until_ready()
            wait_for_updates()
            assert scrape_metric(server, "simyard_env_recoveries_total") == 2  # the run's two pools
            assert network.count_dropped_packets(server)
            network.set_packet_loss(
                server, 100
            )  # outlasts the pool's retry timeout, so the run queue retries
            wait_for_output(learner_process, "a waits: cannot reach the env server", 300)
            network.set_packet_loss(server, LOSS_PERCENT)
            wait_for_updates()
            network.set_packet_loss(backend_host, 100)
            wait_for_output(learner_process, "is whole", 600)
            network.set_packet_loss(backend_host, 0)
            assert training_process.wait() == 0, training_process.read_output()

            (client.directory / "mine.toml").write_text(STUDY)
            study = "study", "mine.toml", f"--learner={LEARNER}", f"--evaluator={EVALUATOR}"
            study_process = client.start(*SIMYARD, *study, "--out=results")
            wait_until(lambda: scrape_metric(learner, "simyard_learner_updates"), 300)
            env_server_process.kill()
            env_server_process.wait()
            start_service(server, "serve")
            network.set_packet_loss(worker, 100)
            wait_until(lambda: scrape_metric(evaluator, "simyard_evaluator_silent_workers"), 300)
            network.set_packet_loss(worker, LOSS_PERCENT)
            assert study_process.wait() == 0, study_process.read_output()
            client.run(sys.executable, "-c", FETCH_SCRIPT, f"{STORE}/a")
        finally:
            servers.terminate()
            servers.wait()

    reference_run = run_training(
        tmp_path / "calm", **RUN_SIZE, ppo={"minibatch": 4096}, checkpoints={"every_seconds": 99}
    )
    assert read_last_tensors(client.directory / "fetched") == read_last_tensors(reference_run)
    assert (client.directory / f"fetched/evaluations/{UPDATES:06}.json").exists()
    findings = json.loads((client.directory / "results/studies/mine/findings.json").read_text())
    assert len(findings["conditions"]) == 2
    assert not [
        path for host in (server, learner, evaluator, worker) for path in host.directory.iterdir()
    ]
