"""Short runs of the two soak tests in benchmarks/, over each transport."""

import pytest

from benchmarks import client_soak, server_kill_soak
from simyard.envs.remote.streams import TRANSPORT_VARIABLE, TRANSPORTS

MAX_MEMORY_GROWTH = 0.05  # of the server's RSS, from the run's second fifth to its last


@pytest.fixture(params=TRANSPORTS, autouse=True)
def transport(request, monkeypatch):
    """Run each test over a local stream, and over plain gRPC."""
    monkeypatch.setenv(TRANSPORT_VARIABLE, request.param)


def test_server_kills_do_not_change_trained_weights():
    outcome = server_kill_soak.run_soak(3)
    assert outcome.update_count > 1
    assert (outcome.mismatch_count, outcome.tensor_count > 10) == (0, True)


def test_faulty_clients_get_correct_replies_and_leak_no_pool():
    config = client_soak.SoakConfig(
        client_count=20,
        seconds=5,
        lease_seconds=1,
        step_delay_seconds=0.05,
        fault_interval_seconds=0.4,
    )
    outcome = client_soak.run_soak(config)
    assert (
        min(
            outcome.killed_count,
            outcome.suspended_count,
            outcome.recovery_count,
            outcome.expiry_count,
        )
        > 0
    )
    assert outcome.match_count > 100
    assert (outcome.mismatch_count, outcome.failed_count, outcome.leaked_pool_count) == (0, 0, 0)
    assert outcome.late_rss_mb < outcome.early_rss_mb * (1 + MAX_MEMORY_GROWTH)
