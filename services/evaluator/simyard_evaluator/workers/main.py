"""A Celery worker's entry point, which `WorkerSupervisor` runs.

Usage: python -m simyard_evaluator.workers.main NAME STORE SETTINGS_JSON HEARTBEAT_DESCRIPTOR
"""

import os
import signal
import sys
import threading

from simyard_evaluator.workers.heartbeats import HeartbeatSender


def run_worker(name: str, store: str, settings_json: str, heartbeat_descriptor: str) -> None:
    """Start the heartbeats, and then consume tasks until this process or its parent is killed."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    heartbeats = HeartbeatSender(int(heartbeat_descriptor))
    # These imports take seconds, which must not count against the heartbeat timeout.
    from simyard.store import StorePath
    from simyard_evaluator.backends import BackendConfig
    from simyard_evaluator.jobs.celery_app import QueueSettings
    from simyard_evaluator.workers.consumer import consume_tasks

    settings = QueueSettings.model_validate_json(settings_json)
    consume_tasks(
        name, BackendConfig.from_environment(StorePath.from_location(store)), settings, heartbeats
    )


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds the other end, and never writes
    os.killpg(os.getpid(), signal.SIGKILL)  # this process leads a group of its own


if __name__ == "__main__":
    run_worker(*sys.argv[1:])
