"""Fails a unit test that opens a socket or starts a process."""

import sys

import h5py  # noqa: F401  # Its import runs `uname`, so that must not happen during a test.
import pytest

FORBIDDEN_EVENTS = frozenset({"os.fork", "socket.bind", "socket.connect", "subprocess.Popen"})

recorded_events = []


def record_event(event, arguments):
    if event in FORBIDDEN_EVENTS:
        recorded_events.append(event)


sys.addaudithook(record_event)


@pytest.fixture(autouse=True)
def forbid_sockets_and_subprocesses():
    recorded_events.clear()
    yield
    assert not recorded_events, "this test belongs in tests/integration"
