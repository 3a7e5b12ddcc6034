"""Runs the VectorEnv contract over every transport."""

import pytest

from simyard.envs.remote.streams import TRANSPORT_VARIABLE


@pytest.fixture(params=["in_process", "local_stream", "grpc", "sharded"])
def address(request, monkeypatch):
    """Return the `address` argument of `make`, and select the transport that it uses."""
    if request.param == "in_process":
        return None
    monkeypatch.setenv(TRANSPORT_VARIABLE, "grpc" if request.param == "grpc" else "auto")
    address = request.getfixturevalue("env_server_address")
    return [address] * 3 if request.param == "sharded" else address
