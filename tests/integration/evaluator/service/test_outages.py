"""Retries during long outages, with mocks in place of the servers."""

import json
import threading
from unittest import mock

import pika
import pytest

from simyard import UnreachableError
from simyard_evaluator.jobs import retries
from simyard_evaluator.service import amqp_consumer
from tests.support.programs import wait_until


def test_consumer_retries_message_during_outage_without_requeueing(monkeypatch):
    submit_job = mock.Mock(side_effect=[*[UnreachableError("outage")] * 30, mock.Mock()])
    monkeypatch.setattr(amqp_consumer, "RECONNECT_DELAY_SECONDS", 0)
    connect = mock.MagicMock()
    monkeypatch.setattr(amqp_consumer.AmqpConsumer, "_connect", connect)
    channel = connect().__enter__().channel()
    message = mock.Mock(), pika.BasicProperties(), json.dumps({"target": "random"}).encode()
    channel.basic_consume.side_effect = lambda _, deliver: deliver(channel, *message)
    consumer = amqp_consumer.AmqpConsumer(
        mock.Mock(), mock.Mock(list_ready_replies=lambda _: []), submit_job
    )
    thread = threading.Thread(target=consumer.run)
    thread.start()
    wait_until(lambda: channel.basic_ack.called)
    consumer.stop()
    thread.join()
    assert (submit_job.call_count, channel.basic_consume.call_count) == (31, 1)


def test_retry_timeout_starts_at_first_error(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAY_SECONDS", 0)
    call = mock.Mock(side_effect=[*[UnreachableError("restarting")] * 2, "done"])
    monkeypatch.setattr("time.monotonic", lambda: 1000.0 * call.called)  # the first call is slow
    assert retries.call_with_retry(call) == "done"


def test_retry_raises_last_error_after_timeout(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAY_SECONDS", 0)
    call = mock.Mock(side_effect=[UnreachableError(f"attempt {number}") for number in range(1, 9)])
    monkeypatch.setattr("time.monotonic", lambda: 10.0 * call.call_count)
    with pytest.raises(UnreachableError, match="attempt 4"):  # 30 seconds after the first error
        retries.call_with_retry(call, timeout_seconds=25)


def test_consumer_reconnects_and_logs_repeated_error_once(monkeypatch, caplog):
    monkeypatch.setattr(amqp_consumer, "RECONNECT_DELAY_SECONDS", 0)
    monkeypatch.setattr(amqp_consumer.AmqpConsumer, "_connect", mock.MagicMock())
    consumer = amqp_consumer.AmqpConsumer(mock.Mock(), mock.Mock(), mock.Mock())

    def refuse_connection():
        if consumer._connect.call_count == 3:
            consumer.stop()
        raise ConnectionRefusedError

    consumer._connect = mock.Mock(side_effect=refuse_connection)
    consumer.run()
    assert (consumer._connect.call_count, caplog.text.count("ConnectionRefusedError")) == (3, 1)
