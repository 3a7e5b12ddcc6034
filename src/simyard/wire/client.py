"""A connection to one service, whose calls raise simyard's errors."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import grpc

from simyard.errors import OptionError, SimyardError
from simyard.wire.address import Address
from simyard.wire.connection_errors import AUTHORITY_VARIABLE
from simyard.wire.status import convert_status_to_error
from simyard.wire.stream import Stream

TOKEN_VARIABLE = "SIMYARD_TOKEN"
CALL_TIMEOUT_SECONDS = 60.0
PING_MILLISECONDS = 5000

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client would inherit an old one's backoff
    ("grpc.enable_retries", 0),  # retries buffer every request; commands have sequence numbers
    ("grpc.http2.max_frame_size", 1 << 23),  # the default splits a batch into 16 kB frames
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Pings distinguish an unresponsive server or a broken connection from a slow step.
    ("grpc.keepalive_time_ms", PING_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", 2 * PING_MILLISECONDS),
    ("grpc.http2.ping_timeout_ms", 2 * PING_MILLISECONDS),
    ("grpc.http2.max_pings_without_data", 0),
)


def read_pem(path: Path) -> bytes:
    """Return the contents of the PEM file at `path`, or raise OptionError."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None


def _read_authorities() -> bytes | None:
    """Return the PEM certificates that SIMYARD_TLS_CA names, or None for the default ones."""
    path = os.environ.get(AUTHORITY_VARIABLE)
    if not path:
        return None
    certificates = read_pem(Path(path))
    if b"CERTIFICATE-----" not in certificates:
        raise OptionError(f"{AUTHORITY_VARIABLE} names {path}, which has no PEM certificate")
    return certificates


def build_auth_header(token: str | None) -> str | None:
    """Return the authorization header for `token` or $SIMYARD_TOKEN, or None if both are empty."""
    token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise OptionError("a token must be printable ASCII")
    return f"Bearer {token}" if token else None


class Client[Stub]:
    """A gRPC channel and stub for `service`, which is its name in error messages."""

    def __init__(
        self, stub: Callable[[Any], Stub], service: str, address: str, token: str | None = None
    ) -> None:
        parsed_address = Address.parse(address)
        self._constructor_arguments = stub, service, address, token
        options = (
            *_CHANNEL_OPTIONS,
            ("grpc.enable_http_proxy", int(not parsed_address.is_loopback)),
        )
        self._uses_tls = parsed_address.tls
        self.name = f"the {service} at {parsed_address}"
        header = build_auth_header(token)
        self._metadata = (("authorization", header),) if header else ()
        if parsed_address.tls:
            credentials = grpc.ssl_channel_credentials(_read_authorities())
            self._channel = grpc.secure_channel(parsed_address.target, credentials, options)
        else:
            self._channel = grpc.insecure_channel(parsed_address.target, options)
        self.stub = stub(self._channel)

    def call[Request, Response](
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        timeout_seconds: float = CALL_TIMEOUT_SECONDS,
    ) -> Response:
        """Call a unary `method`, and return its response."""
        try:
            return method(request, timeout=timeout_seconds, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self._translate_error(error) from None

    def call_streaming[Request, Response](
        self, method: "grpc.UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> Iterator[Response]:
        """Call a server-streaming `method`, and yield its responses."""
        try:
            yield from method(request, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self._translate_error(error) from None

    def open_new_connection(self) -> "Client[Stub]":
        """Return a client with a new connection, which a load balancer may route elsewhere."""
        return Client(*self._constructor_arguments)

    def open_stream(self, method: str) -> Stream:
        """Open a bidirectional stream to `method`, which is a full gRPC method path."""
        return Stream(self._channel, method, self._metadata, self._translate_error, self.name)

    def close(self) -> None:
        """Close the channel, which cancels any calls in progress."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _translate_error(self, error: grpc.RpcError) -> SimyardError:
        return convert_status_to_error(
            error.code(),
            error.details(),
            error.trailing_metadata(),
            self.name,
            uses_tls=self._uses_tls,
        )
