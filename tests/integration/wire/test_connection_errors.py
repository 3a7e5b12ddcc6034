"""Every client verifies TLS certificates, and names the cause of a failed connection."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.v1 import evaluator_pb2, evaluator_pb2_grpc, learner_pb2, learner_pb2_grpc
from simyard.wire.client import Client
from simyard.wire.served import ServedPolicy
from tests.support.certificates import create_authority, issue_certificate
from tests.support.env_contract import record_trajectory
from tests.support.programs import (
    build_play_command,
    find_free_address,
    install_node_client,
    require_program,
    run_failing_cli,
)

LOOPBACK_NAMES = "IP:127.0.0.1,DNS:localhost"
EXPECTED_CAUSES = {
    "untrusted": "certificate is not trusted",
    "expired": "certificate has expired",
    "wrong_ip_address": "another host name",
    "wrong_dns_name": "another host name",
    "tls_to_plaintext": "remove tls://",
    "plaintext_to_tls": "start the address with tls://",
    "no_listener": "refused",
}
NODE_SCRIPT = """
import { Policy } from "./policy.js";
import { Pool, UnreachableError } from "./pool.js";

const messages = {};
const getMessage = (error) => error instanceof UnreachableError && error.message;
for (const [name, address] of Object.entries(JSON.parse(process.argv[1]))) {
  messages[name] = [
    await Pool.open(address, { envId: "snake", numEnvs: 1 }).catch(getMessage),
    await Policy.load(address, { target: "run", numEnvs: 1 }).catch(getMessage),
  ];
}
console.log(JSON.stringify(messages));
"""


@pytest.fixture(scope="module")
def authority_path(tmp_path_factory):
    """Yield the path of a certificate authority that this module's clients trust."""
    path = create_authority(tmp_path_factory.mktemp("certificates"), "authority")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SIMYARD_TLS_CA", str(path))
        yield path


@pytest.fixture(scope="module")
def valid_certificate_path(authority_path):
    return issue_certificate(authority_path, "valid", LOOPBACK_NAMES)


@pytest.fixture(scope="module")
def addresses(authority_path, valid_certificate_path):
    """Yield an address per key of EXPECTED_CAUSES. Every call fails before it reaches a service."""
    server = grpc.server(ThreadPoolExecutor(1))

    def add_tls_port(certificate_path):
        key_and_certificate = (
            certificate_path.with_suffix(".key").read_bytes(),
            certificate_path.read_bytes(),
        )
        return server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([key_and_certificate])
        )

    other_authority_path = create_authority(authority_path.parent, "other_authority")
    untrusted_port = add_tls_port(issue_certificate(other_authority_path, "a", LOOPBACK_NAMES))
    expired_port = add_tls_port(issue_certificate(authority_path, "b", LOOPBACK_NAMES, -1))
    misnamed_port = add_tls_port(issue_certificate(authority_path, "c", "IP:127.0.0.2,DNS:a.test"))
    valid_port = add_tls_port(valid_certificate_path)
    plaintext_port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield {
        "untrusted": f"tls://127.0.0.1:{untrusted_port}",
        "expired": f"tls://127.0.0.1:{expired_port}",
        "wrong_ip_address": f"tls://127.0.0.1:{misnamed_port}",
        "wrong_dns_name": f"tls://localhost:{misnamed_port}",
        "tls_to_plaintext": f"tls://127.0.0.1:{plaintext_port}",
        "plaintext_to_tls": f"127.0.0.1:{valid_port}",
        "no_listener": find_free_address(),
    }
    server.stop(None).wait()


@pytest.fixture(scope="module")
def tls_server(valid_certificate_path):
    key_path = valid_certificate_path.with_suffix(".key")
    options = f"--tls-cert={valid_certificate_path}", f"--tls-key={key_path}"
    with ServiceProcess("serve", *options) as server:
        yield server


def open_env(address):
    simyard.make("snake", address=address)


def load_policy(address):
    ServedPolicy("run", address=address)


def list_runs(address):
    with Client(learner_pb2_grpc.LearnerServiceStub, "learner", address) as client:
        client.call(client.stub.ListRuns, learner_pb2.ListRunsRequest())


def watch_job(address):
    with Client(evaluator_pb2_grpc.EvaluatorServiceStub, "evaluator", address) as client:
        next(client.call_streaming(client.stub.WatchJob, evaluator_pb2.WatchJobRequest(id=1)))


def run_play(language, address):
    command = [*build_play_command(language), address, "snake", "1", "1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("case", EXPECTED_CAUSES)
@pytest.mark.parametrize("call_service", [open_env, load_policy, list_runs, watch_job])
def test_python_client_names_the_cause(addresses, call_service, case):
    with pytest.raises(
        simyard.UnreachableError, match=f"{addresses[case]}: .*{EXPECTED_CAUSES[case]}"
    ):
        call_service(addresses[case])


def test_node_client_names_the_cause_for_both_services(addresses):
    command = [
        require_program("node"),
        "--input-type=module",
        "-e",
        NODE_SCRIPT,
        json.dumps(addresses),
    ]
    messages = json.loads(subprocess.check_output(command, cwd=install_node_client(), timeout=60))
    for case, cause in EXPECTED_CAUSES.items():
        pool_message, policy_message = messages[case]
        assert cause in pool_message, case
        assert cause in policy_message, case


@pytest.mark.parametrize("case", EXPECTED_CAUSES)
def test_cpp_client_names_the_cause(addresses, case):
    result = run_play("cpp", addresses[case])
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert EXPECTED_CAUSES[case] in line


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_every_client_accepts_a_valid_certificate(tls_server, host):
    address = tls_server.address.replace("127.0.0.1", host)
    with simyard.make("snake", address=address) as env:
        assert record_trajectory(env, 3) == record_trajectory(simyard.make("snake"), 3)
    for language in ("node", "cpp"):
        result = run_play(language, address)
        assert (result.returncode, result.stderr) == (0, "")


def test_every_client_rejects_an_authority_file_without_certificates(
    tls_server, authority_path, monkeypatch
):
    key_path = str(authority_path.with_suffix(".key"))
    monkeypatch.setenv("SIMYARD_TLS_CA", key_path)
    with pytest.raises(simyard.OptionError, match=f"SIMYARD_TLS_CA.*{key_path}"):
        open_env(tls_server.address)
    for language in ("node", "cpp"):
        assert key_path in run_play(language, tls_server.address).stderr


def test_server_rejects_a_swapped_certificate_and_key(valid_certificate_path):
    key_path = valid_certificate_path.with_suffix(".key")
    options = "--tls-cert", key_path, "--tls-key", valid_certificate_path
    assert "not a PEM certificate" in run_failing_cli("serve", "--listen=127.0.0.1:0", *options)
