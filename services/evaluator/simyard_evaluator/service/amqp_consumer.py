"""Consumes job requests as plain JSON from an AMQP queue, for clients without gRPC.

The queue is separate from Celery's, where one malformed message would terminate the worker.
"""

import hashlib
import json
import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pika
import tenacity
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from simyard.errors import OptionError, SimyardError, UnreachableError
from simyard.wire.objects import MAX_JSON_BYTES, read_object
from simyard_evaluator.broker import Broker
from simyard_evaluator.db.tables import Job
from simyard_evaluator.jobs.celery_app import QUORUM_QUEUE_ARGUMENTS
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request

REQUEST_QUEUE = "simyard.jobs"
DEAD_LETTER_QUEUE = "simyard.jobs.dead"
RESERVED_QUEUE_PREFIXES = ("simyard.", "celery")  # rejected in reply_to
# RabbitMQ drops the oldest dead letters beyond these limits.
DEAD_LETTER_LIMITS = {"x-max-length": 10_000, "x-max-length-bytes": 256 << 20}
POLL_TIMEOUT_SECONDS = 0.2
RECONNECT_DELAY_SECONDS = 1.0
CONFIRM_TIMEOUT_SECONDS = 30.0
BATCH_SIZE = 32  # the prefetch count, and the maximum number of replies between two requests

_Delivery = tuple[Any, Any, bytes]  # its method, properties and body

log = logging.getLogger(__name__)
logging.getLogger("pika").setLevel(logging.CRITICAL)  # pika logs every exception that it raises


class AmqpConsumer:
    """Submits a job for each message on `REQUEST_QUEUE`, and replies when the job ends."""

    def __init__(
        self, broker: Broker, jobs: JobRepository, submit_job: Callable[[Request], Job]
    ) -> None:
        self._broker, self._jobs, self._submit_job = broker, jobs, submit_job
        self._stop_requested = threading.Event()
        self._last_logged_error = ""
        self.dead_letter_count = 0  # as of the latest idle poll
        # Declare the queues before reporting ready: messages to a missing queue are dropped.
        try:
            with self._connect() as connection:
                _declare_queues(connection.channel())
        except (OSError, pika.exceptions.AMQPError, AMQPConnectorException) as error:
            raise UnreachableError(f"cannot use the broker {broker}: {error!r}") from None

    def stop(self) -> None:
        """Make `run` return after its current iteration."""
        self._stop_requested.set()

    def run(self) -> None:
        """Consume until `stop` is called. A reconnection redelivers unacknowledged messages."""
        self._retry_until_stopped(self._consume_messages, Exception)

    def _connect(self) -> pika.Connection:
        return pika.Connection(self._broker.build_pika_parameters())

    def _retry_until_stopped(self, call: Callable[[], None], error_type: type[Exception]) -> None:
        """Retry `call` on `error_type`, until it returns or `stop` is called."""
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(error_type),
            wait=tenacity.wait_fixed(RECONNECT_DELAY_SECONDS),
            sleep=tenacity.sleep_using_event(self._stop_requested),
            before_sleep=self._log_new_error,
        )
        for attempt in attempts:
            with attempt:
                if not self._stop_requested.is_set():
                    call()

    def _log_new_error(self, retry_state: tenacity.RetryCallState) -> None:
        """Log the attempt's error, unless it repeats the previous one."""
        assert retry_state.outcome
        description = repr(retry_state.outcome.exception())
        if description != self._last_logged_error:
            self._last_logged_error = description
            log.warning("consuming from %s was interrupted: %s", self._broker, description)

    def _consume_messages(self) -> None:
        """Open a connection, and handle requests and replies on it until `stop` is called.

        During a database or store outage the current message is retried without being requeued,
        because RabbitMQ dead-letters a message that reaches its delivery limit.
        """
        with self._connect() as connection:
            run_iteration = partial(self._run_iteration, _AmqpChannel(connection))
            while not self._stop_requested.is_set():
                self._last_logged_error = ""
                self._retry_until_stopped(run_iteration, UnreachableError)

    def _run_iteration(self, channel: "_AmqpChannel") -> None:
        """Handle at most one request, and then send the replies of ended jobs."""
        delivery = channel.poll_delivery()
        if delivery:
            method, properties, body = delivery
            self._handle_message(channel, properties, body, method.redelivered)
            channel.acknowledge_delivery(method.delivery_tag)
        else:
            # This call also detects a dropped connection.
            self.dead_letter_count = channel.count_messages(DEAD_LETTER_QUEUE)
        for reply, job in self._jobs.list_ready_replies(BATCH_SIZE):
            channel.publish_message(
                reply.reply_to, _encode_reply(job), correlation_id=reply.correlation_id
            )
            self._jobs.delete_pending_reply(reply)

    def _handle_message(
        self, channel: "_AmqpChannel", properties: Any, body: bytes, is_redelivered: bool
    ) -> None:
        """Submit the job in `body`, or dead-letter the message and reply with the error."""
        reply_to = correlation_id = None
        try:
            correlation_id = _validate_text(properties.correlation_id, "correlation_id")
            reply_queue = _validate_text(properties.reply_to, "reply_to")
            if reply_queue and reply_queue.startswith(RESERVED_QUEUE_PREFIXES):
                raise OptionError(
                    f"reply_to must not start with a reserved prefix {RESERVED_QUEUE_PREFIXES},"
                    f" but is {reply_queue!r}"
                )
            reply_to = reply_queue
            request = _parse_request(body, properties)
            job = None
            if is_redelivered and reply_to:  # the target may have changed since the first delivery
                job = self._jobs.find_job_with_pending_reply(request, reply_to, correlation_id)
            job = job or self._submit_job(request)
        except UnreachableError:
            raise
        except Exception as error:
            if not isinstance(error, SimyardError):
                log.exception("a message could not be read")
            cause = str(error)[:1000].encode(errors="replace").decode()
            channel.publish_message(
                DEAD_LETTER_QUEUE, body[:MAX_JSON_BYTES], headers={"simyard-error": cause}
            )
            if reply_to:
                error_reply = json.dumps({"state": "refused", "error": cause}).encode()
                channel.publish_message(reply_to, error_reply, correlation_id=correlation_id)
        else:
            if reply_to:
                self._jobs.add_pending_reply(job.id, reply_to, correlation_id)


class _AmqpChannel:
    """A channel that consumes `REQUEST_QUEUE` and publishes with publisher confirms."""

    def __init__(self, connection: pika.Connection) -> None:
        self._channel = channel = connection.channel()
        self._deliveries: queue.Queue[_Delivery] = queue.Queue()
        self._current_delivery: _Delivery | None = None
        self._confirms: queue.Queue[Any] = queue.Queue()
        _declare_queues(channel)  # the broker may have been replaced
        channel.confirm_delivery(self._confirms.put)
        channel.basic_qos(prefetch_count=BATCH_SIZE)
        channel.basic_consume(REQUEST_QUEUE, lambda _, *delivery: self._deliveries.put(delivery))

    def poll_delivery(self) -> _Delivery | None:
        """Return the oldest unacknowledged request, or None after `POLL_TIMEOUT_SECONDS`."""
        if self._current_delivery is None:
            with suppress(queue.Empty):
                self._current_delivery = self._deliveries.get(timeout=POLL_TIMEOUT_SECONDS)
        return self._current_delivery

    def acknowledge_delivery(self, delivery_tag: int) -> None:
        """Acknowledge a request, so that the broker does not redeliver it."""
        self._channel.basic_ack(delivery_tag)
        self._current_delivery = None

    def count_messages(self, queue_name: str) -> int:
        """Return the number of ready messages in `queue_name`."""
        return self._channel.queue_declare(queue_name, passive=True).method.message_count or 0

    def publish_message(self, queue_name: str, body: bytes, **properties: Any) -> None:
        """Publish `body` and wait for the confirm. It is lost if the queue is missing or full."""
        persistent_properties = pika.BasicProperties(
            "application/json", delivery_mode=2, **properties
        )
        self._channel.basic_publish("", queue_name, body, persistent_properties)
        self._confirms.get(timeout=CONFIRM_TIMEOUT_SECONDS)


def _declare_queues(channel: Any) -> None:
    channel.queue_declare(
        DEAD_LETTER_QUEUE, durable=True, arguments=QUORUM_QUEUE_ARGUMENTS | DEAD_LETTER_LIMITS
    )
    dead_letter_routing = {
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": DEAD_LETTER_QUEUE,
    }
    channel.queue_declare(
        REQUEST_QUEUE, durable=True, arguments=QUORUM_QUEUE_ARGUMENTS | dead_letter_routing
    )


def _validate_text(value: object, name: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value.isprintable()):
        raise OptionError(f"{name} must be printable text")
    return value


def _parse_request(body: bytes, properties: Any) -> Request:
    """Parse `body`. The default key derives from the message's ids, to deduplicate redeliveries."""
    try:
        values = read_object(body.decode("utf-8-sig"), "the message")
    except UnicodeDecodeError:
        raise OptionError("the message is not UTF-8 text") from None
    if properties.message_id or properties.correlation_id:
        identity = repr((properties.message_id, properties.correlation_id, properties.reply_to))
        values.setdefault("key", f"amqp:{hashlib.sha256(identity.encode() + body).hexdigest()}")
    return Request.from_flat_dict(values)


def _encode_reply(job: Job) -> bytes:
    result = json.loads(job.result or "null")
    reply = {"id": job.id, "state": job.state, "result": result, "error": job.error}
    return json.dumps(reply).encode()
