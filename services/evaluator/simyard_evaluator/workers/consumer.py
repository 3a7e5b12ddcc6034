"""The Celery worker's task, and its registration in the job database."""

import functools
import importlib
import logging
import os
import threading
import time
import warnings
from contextlib import suppress

import torch
from celery import signals
from celery.exceptions import SecurityWarning
from kombu.transport.sqlalchemy import Transport

from simyard.errors import UnreachableError
from simyard.wire import logs
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.celery_app import TASK_NAME, QueueSettings, create_celery_app
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.workers.heartbeats import HeartbeatSender
from simyard_evaluator.workers.shard_runner import RENEWALS_PER_LEASE, ShardRunner

POLL_INTERVAL_SECONDS = 0.1
CLAIM_WINDOW_SECONDS = 60  # how long a process keeps claiming shards after one message
NICENESS = 5  # gives training priority when cores are contended
PRELOADED_MODULES = ("scipy.special", "simyard.checkpoints")  # slow, so imported before forking

log = logging.getLogger(__name__)


def consume_tasks(
    name: str, backend_config: BackendConfig, settings: QueueSettings, heartbeats: HeartbeatSender
) -> None:
    """Run a prefork Celery worker called `name`, with `settings.workers` child processes."""
    os.nice(NICENESS)
    torch.set_num_threads(1)  # a forked child hangs if it inherits a thread pool
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    # Set on the class, because kombu would forward a transport option to SQLAlchemy.
    Transport.polling_interval = POLL_INTERVAL_SECONDS
    # Celery warns about pickled messages when run as root, but this app accepts only JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    app = create_celery_app(backend_config)

    @functools.cache
    def get_lease_manager(pid: int) -> ShardLeaseManager:
        """Cache by `pid`, so that each forked child opens its own database connections."""
        return ShardLeaseManager(Database(backend_config), settings)

    @app.task(name=TASK_NAME)
    def run_ready_shards(job_id: int) -> None:
        lease_manager = get_lease_manager(os.getpid())
        deadline = time.monotonic() + CLAIM_WINDOW_SECONDS
        try:
            while time.monotonic() < deadline:
                lease = lease_manager.claim_shard(name)
                if not lease:
                    break
                with heartbeats.mark_busy():
                    ShardRunner(lease_manager, lease, backend_config.store, settings).run()
        except UnreachableError as error:
            log.warning("the task for job %d was interrupted: %s", job_id, error)

    def record_heartbeats_forever() -> None:
        """Reconnect for each heartbeat, so that forked children inherit no idle connection."""
        while True:
            database = Database(backend_config)
            with suppress(UnreachableError):
                ShardLeaseManager(database, settings).record_heartbeat(name, settings.workers)
            database.engine.dispose()
            time.sleep(settings.lease_seconds / RENEWALS_PER_LEASE)

    heartbeat_thread = threading.Thread(target=record_heartbeats_forever, daemon=True)
    signals.worker_ready.connect(lambda **_: heartbeat_thread.start(), weak=False)
    signals.setup_logging.connect(lambda **_: logs.configure_logging(quiet=True), weak=False)
    standalone_flags = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.start(
        [
            "--quiet",
            "worker",
            "--pool=prefork",
            f"--concurrency={settings.workers}",
            *standalone_flags,
        ]
    )
