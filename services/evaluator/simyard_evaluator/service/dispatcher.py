"""The loop that supervises the worker, publishes tasks, and cleans up leases and pins."""

import logging
import threading
import time

from kombu.exceptions import KombuError

from simyard.errors import SimyardError, UnreachableError
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.jobs.celery_app import (
    TASK_NAME,
    TASK_QUEUE,
    create_celery_app,
    delete_messages_on_delivery,
)
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.workers.supervisor import WorkerSupervisor

DISPATCH_INTERVAL_SECONDS = 0.5
RESEND_INTERVAL_SECONDS = 3.0  # a message is presumed lost if its shard is unclaimed this long
PIN_CLEANUP_INTERVAL_SECONDS = 30.0

log = logging.getLogger(__name__)


class Dispatcher:
    """Publishes a Celery task for each ready shard that a free worker slot can run."""

    def __init__(
        self,
        backend_config: BackendConfig,
        lease_manager: ShardLeaseManager,
        submitter: JobSubmitter,
        supervisor: WorkerSupervisor,
    ) -> None:
        self._lease_manager = lease_manager
        self._submitter = submitter
        self._supervisor = supervisor
        self._broker_label = backend_config.broker or "in the run store"
        self._celery = create_celery_app(backend_config)
        self._wake_event, self._is_stopping = threading.Event(), False
        self._publish_task(None)  # declares the queue first, to avoid a race with the worker
        if not backend_config.broker:
            delete_messages_on_delivery(backend_config)

    def wake(self) -> None:
        """Start the next iteration without waiting for the dispatch interval."""
        self._wake_event.set()

    def stop(self) -> None:
        """Make `run` return after its current iteration."""
        self._is_stopping = True
        self._wake_event.set()

    def run(self) -> None:
        """Dispatch until `stop` is called, retrying through outages and logging each error once."""
        last_error, next_cleanup_time = "", 0.0
        while not self._is_stopping:
            self._wake_event.clear()
            try:
                self._supervisor.ensure_worker_running()
                self._lease_manager.requeue_expired_leases()
                for job_id in self._lease_manager.select_jobs_to_publish(RESEND_INTERVAL_SECONDS):
                    self._publish_task(job_id)
                if time.monotonic() > next_cleanup_time:  # last, so its errors delay no job
                    next_cleanup_time = time.monotonic() + PIN_CLEANUP_INTERVAL_SECONDS
                    self._submitter.delete_unused_pins()
                last_error = ""
            except SimyardError as error:
                if last_error != str(error):
                    last_error = str(error)
                    log.warning("%s", last_error)
            self._wake_event.wait(DISPATCH_INTERVAL_SECONDS)
        self._supervisor.stop()

    def _publish_task(self, job_id: int | None) -> None:
        """Declare the task queue, and publish a task for `job_id` unless it is None."""
        with self._celery.connection_for_write() as connection:
            broker_errors: tuple[type[BaseException], ...]
            broker_errors = (
                OSError,
                KombuError,
                *connection.connection_errors,
                *connection.channel_errors,
            )
            try:
                connection.connect()
                self._celery.amqp.queues[TASK_QUEUE](connection).declare()
                if job_id:
                    self._celery.send_task(TASK_NAME, (job_id,), connection=connection)
            except broker_errors as error:
                raise UnreachableError(
                    f"cannot use the broker {self._broker_label}: {error}"
                ) from None
