"""Keeps a Celery worker running, replacing it if it exits or freezes, and releases its shards."""

import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from simyard.errors import UnreachableError
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.workers.heartbeats import HeartbeatMonitor

HEARTBEAT_GRACE_SECONDS = 5.0  # added to the lease, so a short lease tolerates a loaded machine

log = logging.getLogger(__name__)


class WorkerSupervisor:
    """Runs one Celery worker as a subprocess, unless `settings.workers` is 0."""

    def __init__(
        self,
        role: str,
        backend_config: BackendConfig,
        settings: QueueSettings,
        lease_manager: ShardLeaseManager,
    ) -> None:
        """`role` must be unique among this host's processes that use the same database."""
        self._name, self._lease_manager = f"{role}@{socket.gethostname()}", lease_manager
        self._arguments = self._name, str(backend_config.store), settings.model_dump_json()
        self._is_enabled = settings.workers > 0
        self._heartbeat_timeout = settings.lease_seconds + HEARTBEAT_GRACE_SECONDS
        self._process: subprocess.Popen[bytes] | None = None
        self._monitor: HeartbeatMonitor | None = None

    def ensure_worker_running(self) -> None:
        """Start the worker, or replace it if it has exited or a process of it is unresponsive."""
        if not self._is_enabled:
            return
        is_alive = self._process is not None and self._process.poll() is None
        if is_alive and self._monitor and self._check_heartbeats(self._monitor):
            return
        if self._process and not is_alive:
            log.warning("the worker ended with status %d; starting another", self._process.poll())
        self._kill_worker()
        # A shard may have crashed the worker. A frozen shard has already lost its lease.
        self._lease_manager.unregister_worker(self._name, graceful=is_alive)
        self._start_worker()

    def stop(self) -> None:
        """Kill the worker and requeue its shards. An attempt stores nothing until it ends."""
        self._is_enabled = False
        self._kill_worker()
        with suppress(UnreachableError):  # the leases then expire instead
            self._lease_manager.unregister_worker(self._name, graceful=True)

    def _start_worker(self) -> None:
        reader, writer = os.pipe()
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "simyard_evaluator.workers.main",
                *self._arguments,
                str(writer),
            ],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            pass_fds=[writer],
            start_new_session=True,
        )
        os.close(writer)
        self._monitor = HeartbeatMonitor(reader, self._process.pid)

    def _check_heartbeats(self, monitor: HeartbeatMonitor) -> bool:
        """Kill each frozen child that runs a shard, and return whether the worker is still usable.

        Celery replaces such a child. An idle one may hold the lock of the pool's task queue, which
        its death does not release, so then the whole worker must be replaced.
        """
        timeout = self._heartbeat_timeout
        for heartbeat in monitor.pop_expired(timeout):
            pid = heartbeat.pid
            if not heartbeat.is_busy:
                log.warning("no heartbeat from pid %d in %g s; replacing the worker", pid, timeout)
                return False
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == monitor.leader_pid:  # otherwise the id has been reused
                    log.warning("no heartbeat from pid %d in %g s; replacing it", pid, timeout)
                    os.kill(pid, signal.SIGKILL)
        return True

    def _kill_worker(self) -> None:
        if self._process:
            with self._process, suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        if self._monitor:
            self._monitor.close()
        self._process = self._monitor = None
