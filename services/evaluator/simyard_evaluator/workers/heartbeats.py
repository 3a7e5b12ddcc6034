"""Heartbeats over a pipe, from every process of a Celery worker to the process that started it.

They do not pass through the database or the broker, so an outage never looks like a frozen process.
"""

import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

INTERVAL_SECONDS = 0.5
# A process id, and whether it runs a task. A pipe writes this few bytes atomically.
HEARTBEAT_FORMAT = struct.Struct("=i?")


class HeartbeatSender:
    """Sends heartbeats to `descriptor` from this process, and from each child that it forks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._is_busy = descriptor, False
        self._start_thread()
        os.register_at_fork(after_in_child=self._start_thread)

    @contextmanager
    def mark_busy(self) -> Iterator[None]:
        """Report this process as running a task for the duration of the block."""
        self._set_busy(True)
        try:
            yield
        finally:
            self._set_busy(False)

    def _set_busy(self, is_busy: bool) -> None:
        self._is_busy = is_busy
        self._send_heartbeat()

    def _start_thread(self) -> None:
        self._send_heartbeat()
        threading.Thread(target=self._send_forever, daemon=True).start()

    def _send_forever(self) -> None:
        while True:
            time.sleep(INTERVAL_SECONDS)
            self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        with suppress(BrokenPipeError):  # the monitor has exited, and this process is about to
            os.write(self._descriptor, HEARTBEAT_FORMAT.pack(os.getpid(), self._is_busy))


@dataclass(frozen=True)
class Heartbeat:
    """A process's latest heartbeat. `received_at` is by the monotonic clock."""

    pid: int
    is_busy: bool
    received_at: float


class HeartbeatMonitor:
    """Reads heartbeats from `descriptor`, which it owns, for the group led by `leader_pid`."""

    def __init__(self, descriptor: int, leader_pid: int) -> None:
        self.leader_pid = leader_pid
        os.set_blocking(descriptor, False)
        self._pipe = os.fdopen(descriptor, "rb", buffering=0)
        self._latest = {leader_pid: Heartbeat(leader_pid, False, time.monotonic())}

    def pop_expired(self, timeout_seconds: float) -> list[Heartbeat]:
        """Remove and return the latest heartbeat of each process silent for `timeout_seconds`."""
        now = time.monotonic()
        for pid, is_busy in HEARTBEAT_FORMAT.iter_unpack(self._pipe.read() or b""):
            self._latest[pid] = Heartbeat(pid, is_busy, now)
        deadline = now - timeout_seconds
        expired = [
            heartbeat for heartbeat in self._latest.values() if heartbeat.received_at < deadline
        ]
        for heartbeat in expired:
            del self._latest[heartbeat.pid]
        return expired

    def close(self) -> None:
        """Close the pipe."""
        self._pipe.close()
