"""Behavior common to all three services: health checks, reflection, ports and tokens."""

import os
import socket
from urllib.parse import urlsplit

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.wire.address import Address
from simyard.wire.served import ServedPolicy
from simyard_evaluator.service.client import EvaluatorClient
from tests.support.env_contract import record_trajectory
from tests.support.programs import read_metric, run_failing_cli


def is_serving(address):
    with grpc.insecure_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


@pytest.mark.parametrize(
    ("attribute", "service_name"),
    [("env_server", "Env"), ("learner", "Learner"), ("evaluator", "Evaluator")],
)
def test_each_service_has_health_reflection_and_metrics(services, attribute, service_name):
    service = getattr(services, attribute)
    assert is_serving(service.address)
    with grpc.insecure_channel(service.address) as channel:
        assert (
            f"simyard.v1.{service_name}Service"
            in ProtoReflectionDescriptorDatabase(channel).get_services()
        )
    assert read_metric(service.metrics_url, "process_resident_memory_bytes") > 0


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        ("env server", "learner"),
        ("env server", "evaluator"),
        ("learner", "env server"),
        ("evaluator", "learner"),
    ],
)
def test_wrong_service_error_names_expected_and_found(services, expected, found):
    connect = {
        "env server": lambda address: simyard.make("snake", address=address),
        "learner": lambda address: ServedPolicy("pretrained/snake", address=address),
        "evaluator": lambda address: EvaluatorClient(address).list_jobs(1),
    }[expected]
    address = getattr(services, found.replace(" ", "_")).address
    with pytest.raises(simyard.ServiceError, match=f"the {expected} at {address}: .* the {found}$"):
        connect(address)


def test_metrics_port_is_recognized_as_http(services):
    address = urlsplit(services.env_server.metrics_url).netloc
    with pytest.raises(simyard.UnreachableError, match="HTTP server"):
        EvaluatorClient(address).list_jobs(1)


def test_port_in_use_prints_one_line_error(env_server_address):
    assert run_failing_cli("serve", "--listen", env_server_address).endswith(
        f"listen on {env_server_address}: Address already in use"
    )
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        line = run_failing_cli(
            "serve", "--listen", "127.0.0.1:0", "--metrics-port", bound_socket.getsockname()[1]
        )
    assert line.startswith("error: /metrics cannot listen")


def test_non_loopback_address_requires_token():
    environment = {name: value for name, value in os.environ.items() if name != "SIMYARD_TOKEN"}
    assert "needs a token" in run_failing_cli("serve", "--listen", "0.0.0.0:0", env=environment)


@pytest.mark.parametrize(
    "text", ["50051", "localhost", "http://localhost:1", "localhost:70000", "unix:/a"]
)
def test_malformed_address_is_rejected(text):
    with pytest.raises(simyard.OptionError, match="an address is HOST:PORT"):
        Address.parse(text)


def test_token_is_required_except_for_health_and_metrics(monkeypatch):
    monkeypatch.setenv("SIMYARD_TOKEN", "secret")
    with ServiceProcess("serve") as server:
        assert record_trajectory(
            simyard.make("snake", address=server.address), 3
        ) == record_trajectory(simyard.make("snake"), 3)
        monkeypatch.delenv("SIMYARD_TOKEN")
        for token in (None, "secre"):
            with pytest.raises(simyard.AccessError, match="token is missing or wrong"):
                simyard.make("snake", address=server.address, token=token)
        assert is_serving(server.address)
        assert read_metric(server.metrics_url, "simyard_env_steps_total") == 3
