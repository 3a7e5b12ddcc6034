"""Parsing of the broker and database URLs, and TLS host name verification."""

import sqlite3
from contextlib import closing
from unittest import mock

import pika
import pytest
import sqlalchemy as sql

import simyard
from simyard.store import StorePath
from simyard_evaluator.backends import BROKER_VARIABLE, DATABASE_VARIABLE, BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.celery_app import QUEUE_FILE, TASK_QUEUE, create_celery_app
from simyard_evaluator.service.amqp_consumer import AmqpConsumer
from simyard_evaluator.service.dispatcher import Dispatcher

MATCHING_NAME, MISMATCHED_NAME = "IP:127.0.0.1", "DNS:other.invalid"


@pytest.fixture
def create_backend_config(tmp_path, monkeypatch):
    def create_backend_config(variable, url):
        monkeypatch.setenv(variable, url)
        return BackendConfig.from_environment(StorePath.from_location(tmp_path))

    return create_backend_config


def connect_with_celery(backend_config):
    Dispatcher(backend_config, mock.Mock(), mock.Mock(), mock.Mock())


def connect_with_pika(backend_config):
    AmqpConsumer(backend_config.broker, mock.Mock(), mock.Mock())


def connect_to_database(backend_config):
    database = Database(backend_config)
    with database.open_session() as session:
        assert session.scalar(sql.select(1)) == 1
    database.engine.dispose()


parametrize_amqp_clients = pytest.mark.parametrize(
    "connect", [connect_with_celery, connect_with_pika]
)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("amqp://host:5673//", ("host", 5673, "/", "guest", "guest")),
        ("amqp://me:pw@host", ("host", 5672, "/", "me", "pw")),
        ("amqp://me:pw@host/", ("host", 5672, "/", "me", "pw")),
        ("amqps://me:pw@host/%2f", ("host", 5671, "/", "me", "pw")),
        ("amqp://me:pw@host//team", ("host", 5672, "/team", "me", "pw")),
        ("amqp://me:pw@host/a/b%20c%2541", ("host", 5672, "a/b c%41", "me", "pw")),
        ("amqp://m%40e:p;w+%2F%25@[::1]:9/v", ("::1", 9, "v", "m@e", "p;w+/%")),
        ("amqp://me@host?ssl_cert_reqs=required", ("host", 5671, "/", "me", "guest")),
    ],
)
def test_pika_and_kombu_parse_url_identically(create_backend_config, monkeypatch, url, expected):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")  # of another application
    backend_config = create_backend_config(BROKER_VARIABLE, url)
    parameters = backend_config.broker.build_pika_parameters()
    address = parameters.host, parameters.port, parameters.virtual_host
    assert (*address, parameters.credentials.username, parameters.credentials.password) == expected
    app = create_celery_app(backend_config)
    for connection in (app.connection_for_read(), app.connection_for_write()):
        address = connection.hostname, connection.port, connection.virtual_host
        assert (*address, connection.userid, connection.password) == expected
        assert bool(connection.ssl) == isinstance(parameters.ssl_options, pika.SSLOptions)


@pytest.mark.parametrize(
    "parameter",
    [
        "ssl_cert_reqs=none",
        "ssl_cert_reqs=CERT_NONE",
        "ssl_check_hostname=false",
        "ssl_server_hostname=",
        "ssl_keyfile=client.key",
        "ssl_ca_certs=missing.pem",
        "heartbeat=-1",
        "heartbeats=5",
    ],
)
def test_invalid_broker_parameter_is_named_in_error(create_backend_config, parameter):
    with pytest.raises(simyard.OptionError, match=parameter.partition("=")[0]) as raised:
        create_celery_app(
            create_backend_config(BROKER_VARIABLE, f"amqps://me:hunter2@127.0.0.1?{parameter}")
        )
    assert "hunter2" not in str(raised.value)


@parametrize_amqp_clients
def test_broker_hostname_mismatch_sends_no_data(
    servers, tls_proxy, create_backend_config, monkeypatch, connect
):
    proxy = tls_proxy(servers.broker, MISMATCHED_NAME)
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate))
    with pytest.raises(simyard.UnreachableError, match=r"CERTIFICATE_VERIFY_FAILED.*mismatch"):
        connect(create_backend_config(BROKER_VARIABLE, proxy.url.replace("amqp:", "amqps:")))
    assert proxy.received_bytes == 0


@parametrize_amqp_clients
@pytest.mark.parametrize(
    ("certified_name", "parameter"),
    [
        (MATCHING_NAME, "ssl_cert_reqs=required"),
        (MISMATCHED_NAME, "ssl_server_hostname=other.invalid"),
    ],
)
def test_ssl_parameters_configure_mutual_tls(
    servers, tls_proxy, create_backend_config, connect, certified_name, parameter
):
    proxy = tls_proxy(servers.broker, certified_name, requires_client_certificate=True)
    query = f"ssl_ca_certs={proxy.certificate}&ssl_certfile={proxy.certificate}"
    query += f"&ssl_keyfile={proxy.key}&{parameter}"
    connect(
        create_backend_config(BROKER_VARIABLE, f"{proxy.url.replace('amqp:', 'amqps:')}//?{query}")
    )
    assert proxy.received_bytes > 0


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=allow",
        "sslmode=prefer",
        "sslmode=require",
        "sslmode=verify-ca&sslrootcert={certificate}",
        "sslrootcert={certificate}",
    ],
)
def test_every_sslmode_verifies_database_hostname(
    servers, tls_proxy, create_backend_config, monkeypatch, query
):
    def connect_through(proxy):
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate))
        url = f"{proxy.url}?{query.format(certificate=proxy.certificate)}"
        connect_to_database(create_backend_config(DATABASE_VARIABLE, url))

    connect_through(tls_proxy(servers.database, MATCHING_NAME))
    mismatched_proxy = tls_proxy(servers.database, MISMATCHED_NAME)
    with pytest.raises(simyard.UnreachableError, match="does not match host name"):
        connect_through(mismatched_proxy)
    assert mismatched_proxy.received_bytes == 0


def test_plaintext_database_requires_optional_sslmode(servers, create_backend_config):
    url = servers.database.url
    connect_to_database(create_backend_config(DATABASE_VARIABLE, f"{url}?sslmode=prefer"))
    with pytest.raises(simyard.UnreachableError, match="does not support SSL"):
        connect_to_database(create_backend_config(DATABASE_VARIABLE, f"{url}?sslmode=require"))


def test_embedded_queue_deletes_delivered_messages(tmp_path):
    backend_config = BackendConfig(StorePath.from_location(tmp_path), None, None)
    backend_config.local_directory.mkdir()
    dispatcher = Dispatcher(backend_config, mock.Mock(), mock.Mock(), mock.Mock())
    for job_id in (1, 2, 3):
        dispatcher._publish_task(job_id)
    with create_celery_app(backend_config).connection_for_read() as connection:
        messages = [connection.default_channel.basic_get(TASK_QUEUE, no_ack=True) for _ in range(2)]
    assert [message.payload[0] for message in messages] == [[1], [2]]
    with closing(sqlite3.connect(backend_config.local_directory / QUEUE_FILE)) as queue_database:
        assert queue_database.execute("SELECT visible FROM kombu_message").fetchall() == [(1,)]
