"""The Celery app. Its messages only wake workers: all job state is in the database."""

import logging
import sqlite3
from contextlib import closing
from typing import Any, Self

from celery import Celery
from kombu import Queue
from pydantic import Field

from simyard.config.settings import Settings
from simyard_evaluator.backends import BackendConfig, format_sqlite_url
from simyard_evaluator.db.database import BUSY_TIMEOUT_SECONDS

TASK_NAME = "simyard.evaluate"
TASK_QUEUE = "simyard.work"
QUORUM_QUEUE_ARGUMENTS = {"x-queue-type": "quorum"}
QUEUE_FILE = "queue.sqlite"  # the embedded queue
DELETE_DELIVERED_TRIGGER = """
CREATE TRIGGER IF NOT EXISTS delete_delivered AFTER UPDATE OF visible ON kombu_message
WHEN NOT NEW.visible BEGIN DELETE FROM kombu_message WHERE id = NEW.id; END
"""

# kombu warns that this queue cannot delay tasks. No task is delayed: backoff is in the database.
logging.getLogger("kombu.transport.native_delayed_delivery").setLevel(logging.ERROR)


class QueueSettings(Settings):
    """Worker concurrency, lease duration and retry policy."""

    workers: int = Field(1, ge=0, le=1024)
    """The number of shards that this process runs concurrently, each on one core."""
    lease_seconds: float = Field(30.0, ge=0.5)
    """The time after a worker's last lease renewal at which its shard is requeued."""
    attempts: int = Field(5, ge=1, le=100)
    """The maximum number of attempts per shard, after which its job is dead."""
    backoff_seconds: float = Field(1.0, ge=0)
    """The delay before the second attempt. It doubles for each later attempt."""

    @classmethod
    def from_arguments(cls, *values: float) -> Self:
        """Validate command-line `values`, which are in field order."""
        return cls.parse(dict(zip(cls.model_fields, values, strict=True)), "")


def create_celery_app(backend_config: BackendConfig) -> Celery:
    """Create a Celery app on RabbitMQ if it is configured, and otherwise on a SQLite queue."""
    app = Celery("simyard", set_as_current=False)
    broker_config: dict[str, Any]
    if backend_config.broker:
        broker_config = backend_config.broker.build_celery_config()
    else:
        broker_config = {
            "broker_url": f"sqla+{format_sqlite_url(backend_config.local_directory / QUEUE_FILE)}",
            "broker_transport_options": {"connect_args": {"timeout": BUSY_TIMEOUT_SECONDS}},
        }
    app.conf.update(
        broker_config,
        # Unlike broker_url, these two take precedence over another app's CELERY_BROKER_URL.
        broker_read_url=broker_config["broker_url"],
        broker_write_url=broker_config["broker_url"],
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_queues=[
            Queue(
                TASK_QUEUE,
                queue_arguments=QUORUM_QUEUE_ARGUMENTS if backend_config.broker else None,
            )
        ],
        task_default_queue=TASK_QUEUE,
        task_publish_retry=False,  # the dispatcher republishes lost messages
        accept_content=["json"],
        task_ignore_result=True,
        # These two settings stop a busy worker from prefetching an idle worker's messages.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
    )
    return app


def delete_messages_on_delivery(backend_config: BackendConfig) -> None:
    """Make the declared embedded queue delete each delivered message, which kombu only hides."""
    with closing(
        sqlite3.connect(backend_config.local_directory / QUEUE_FILE, timeout=BUSY_TIMEOUT_SECONDS)
    ) as connection:
        connection.execute(DELETE_DELIVERED_TRIGGER)
