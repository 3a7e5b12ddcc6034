"""Fixtures that select the transport of remote envs."""

import pytest

from simyard.envs.remote.streams import TRANSPORT_VARIABLE


@pytest.fixture(params=["auto", pytest.param("grpc", marks=pytest.mark.full)])
def transport(request, monkeypatch):
    """Run the test over a local stream and, in the full suite, also over plain gRPC."""
    monkeypatch.setenv(TRANSPORT_VARIABLE, request.param)
    return request.param
