"""Parses an AMQP URL once, and derives the connection settings of both pika and Celery from it.

The two libraries read virtual hosts and query parameters differently, and kombu verifies no host
name by default, so neither is given the user's URL.
"""

import ssl
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pika
from pydantic import Field

from simyard.config.settings import Settings
from simyard.errors import OptionError

PLAIN_PORT, TLS_PORT = 5672, 5671
DEFAULT_ACCOUNT = "guest"  # RabbitMQ's default user name and password


class BrokerQuery(Settings, strict=False):
    """The query parameters of a broker URL, under kombu's names."""

    heartbeat: int | None = Field(None, ge=0, le=65535)
    """The heartbeat timeout in seconds. 0 disables heartbeats."""
    connect_timeout: float = Field(10.0, gt=0, le=3600)
    """The timeout for opening a connection, in seconds."""
    ssl_ca_certs: str | None = None
    """A PEM file of trusted authorities, which replaces the system's."""
    ssl_certfile: str | None = None
    """A PEM file with the client's certificate."""
    ssl_keyfile: str | None = None
    """A PEM file with the client's unencrypted key, if it is not in `ssl_certfile`."""
    ssl_server_hostname: str | None = Field(None, pattern=r"^[^.\s]\S*$")
    """The name that the broker's certificate must have, if it is not the URL's host."""
    ssl_cert_reqs: Literal["required", "CERT_REQUIRED", "optional", "CERT_OPTIONAL"] = "required"
    """Every accepted value requires a valid certificate, as it does for any TLS client."""
    ssl_check_hostname: Literal["true", "True", "1"] = "true"
    """The host name is always verified."""


@dataclass(frozen=True)
class Broker:
    """A RabbitMQ server's address, credentials and TLS settings."""

    host: str
    port: int
    virtual_host: str
    username: str
    password: str = field(repr=False)
    uses_tls: bool
    query: BrokerQuery

    @classmethod
    def from_url(cls, url: str, source: str) -> Self:
        """Parse a well-formed `url`. An invalid query raises OptionError, which names `source`."""
        parts = urlsplit(url)
        parameters = dict(parse_qsl(parts.query, keep_blank_values=True))
        query = BrokerQuery.parse(parameters, source)
        if query.ssl_keyfile and not query.ssl_certfile:
            raise OptionError(f"{source}: ssl_keyfile requires ssl_certfile")
        uses_tls = parts.scheme == "amqps" or any(name.startswith("ssl_") for name in parameters)
        return cls(
            host=unquote(parts.hostname or "localhost"),
            port=parts.port or (TLS_PORT if uses_tls else PLAIN_PORT),
            virtual_host=unquote(parts.path.removeprefix("/")) or "/",
            username=unquote(parts.username or DEFAULT_ACCOUNT),
            password=unquote(parts.password or DEFAULT_ACCOUNT),
            uses_tls=uses_tls,
            query=query,
        )

    def __str__(self) -> str:
        return f"{'amqps' if self.uses_tls else 'amqp'}://{self._format_location()}"

    def create_ssl_context(self) -> ssl.SSLContext:
        """Create a context that verifies the broker. Raise OptionError for an unusable PEM file."""
        query, context = self.query, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if query.ssl_ca_certs:
                context.load_verify_locations(query.ssl_ca_certs)
            else:
                context.load_default_certs()
            if query.ssl_certfile:
                # Without a password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(query.ssl_certfile, query.ssl_keyfile or None, password="")
        except (OSError, ValueError) as error:
            names = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}
            files = query.model_dump(include=names, exclude_none=True)
            raise OptionError(f"cannot load the TLS files {files} for {self}: {error}") from None
        return context

    def build_pika_parameters(self) -> pika.ConnectionParameters:
        """Build the parameters of a pika connection."""
        parameters = pika.ConnectionParameters(
            host=self.host,
            port=self.port,
            virtual_host=self.virtual_host,
            credentials=pika.PlainCredentials(self.username, self.password),
            heartbeat=self.query.heartbeat,
            socket_timeout=self.query.connect_timeout,
            stack_timeout=2 * self.query.connect_timeout,  # TCP, then the TLS and AMQP handshakes
        )
        if self.uses_tls:
            server_hostname = self.query.ssl_server_hostname or self.host
            parameters.ssl_options = pika.SSLOptions(self.create_ssl_context(), server_hostname)
        return parameters

    def build_celery_config(self) -> dict[str, Any]:
        """Build the Celery settings for the same connection."""
        query = self.query
        credentials = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}"
        config: dict[str, Any] = {
            "broker_url": f"pyamqp://{credentials}@{self._format_location()}",
            "broker_connection_timeout": query.connect_timeout,
            "broker_transport_options": {"confirm_publish": True},
        }
        if query.heartbeat is not None:
            config["broker_heartbeat"] = query.heartbeat
        if self.uses_tls:
            self.create_ssl_context()  # validates the files, which py-amqp would report unnamed
            config["broker_use_ssl"] = {
                "server_hostname": query.ssl_server_hostname or self.host,  # enables its check
                "cert_reqs": ssl.CERT_REQUIRED,
                "ca_certs": query.ssl_ca_certs or None,
                "certfile": query.ssl_certfile or None,
                "keyfile": query.ssl_keyfile or None,
            }
        return config

    def _format_location(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else quote(self.host, safe="")
        return f"{host}:{self.port}/{quote(self.virtual_host, safe='')}"
