"""Runs a gRPC service with token authentication, TLS, health checks, reflection and /metrics."""

import asyncio
import hmac
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from simyard.errors import AccessError, OptionError, ServiceError
from simyard.wire import logs
from simyard.wire.address import Address
from simyard.wire.client import PING_MILLISECONDS, TOKEN_VARIABLE, build_auth_header, read_pem
from simyard.wire.status import SERVICE_KEY, Context, abort

SHUTDOWN_GRACE_SECONDS = 1.0  # for calls in progress, once the service has stopped
MAX_STREAM_WAIT_SECONDS = 86_400


class Service:
    """The lifecycle hooks and limits that `serve` requires of a servicer."""

    title: str  # as in "the env server"
    names: tuple[str, ...]  # of the gRPC services that `add_to_server` adds
    max_request_bytes = 1 << 20
    max_calls = 4096  # concurrent calls, including streams
    port = 0  # the TCP port, which `serve` sets before any call arrives

    def __init__(self) -> None:
        self.metrics = CollectorRegistry()
        ProcessCollector(registry=self.metrics)

    def add_to_server(self, server: grpc.aio.Server) -> None:
        """Add the servicer to `server`."""
        raise NotImplementedError

    async def run_background_tasks(self) -> None:
        """Run until canceled at shutdown. If this raises, the service stops."""
        await asyncio.Future()

    async def drain(self) -> None:
        """Finish the current work after a stop request. Calls are still served meanwhile."""

    async def wait_for_streams(self) -> None:
        """Called after the listening ports close. Open streams continue until this returns."""

    async def wait_for_other_connections(self) -> None:
        """Wait until the connections that do not use gRPC have ended."""


@dataclass(frozen=True)
class Endpoint:
    """Where and how a service listens."""

    listen: str  # HOST:PORT; port 0 selects a free port
    metrics_port: int = 0  # on the same host
    tls_cert: Path | None = None
    tls_key: Path | None = None
    supervised: bool = False  # stop when standard input closes, and so never outlive the parent


def serve(service: Service, endpoint: Endpoint) -> None:
    """Run `service` until SIGINT or SIGTERM. Print one line when it is ready."""
    logs.configure_logging(quiet=endpoint.supervised)
    uvloop.run(_serve(service, endpoint))


async def _serve(service: Service, endpoint: Endpoint) -> None:
    stop_event = _create_stop_event(endpoint.supervised)
    server, address = _bind_server(service, endpoint)
    service.port = address.port
    service.add_to_server(server)
    health_servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    names = (*service.names, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    server.add_generic_rpc_handlers([_OtherServiceHandler(service.title, names)])
    for name in ("", *service.names):
        await health_servicer.set(name, health_pb2.HealthCheckResponse.SERVING)

    metrics_address = replace(address, port=endpoint.metrics_port, tls=False)
    try:
        with serve_metrics(service.metrics, metrics_address) as metrics_url:
            await server.start()
            print(
                f"{service.title} listening on {address} with metrics at {metrics_url}", flush=True
            )
            background_task, _ = await _wait_for_first(
                service.run_background_tasks(), stop_event.wait()
            )
            stop_event.clear()  # a second signal ends the wait for open streams
            await health_servicer.enter_graceful_shutdown()
            await service.drain()
        await _wait_for_first(
            _stop_gracefully(server, service), service.wait_for_streams(), stop_event.wait()
        )
    finally:
        await server.stop(SHUTDOWN_GRACE_SECONDS)
    if background_task.done():
        background_task.result()


async def _stop_gracefully(server: grpc.aio.Server, service: Service) -> None:
    """Close the listening ports, and wait until every client has disconnected."""
    await server.stop(MAX_STREAM_WAIT_SECONDS)
    await service.wait_for_other_connections()


async def _wait_for_first(*coroutines: Coroutine[Any, Any, object]) -> list[asyncio.Task[object]]:
    """Return all tasks once one is done. The others run until the event loop ends."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return tasks


def require_bindable_address(listen: str) -> Address:
    """Parse `listen`, and raise an error unless a service is allowed and able to bind to it.

    gRPC's own error would not state the cause.
    """
    address = Address.parse(listen)
    if not address.is_loopback and not build_auth_header(None):
        raise OptionError(
            f"listening on {address} is open to other machines, so it needs a token:"
            f" set {TOKEN_VARIABLE} to a secret, here and for the clients"
        )
    with _translate_bind_errors("a service", address):
        family, _, _, _, socket_address = socket.getaddrinfo(address.host, address.port)[0]
        socket.create_server(socket_address, family=family).close()
    return address


def _create_stop_event(supervised: bool) -> asyncio.Event:
    stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, stop_event.set)

    def on_parent_exit() -> None:
        loop.remove_reader(sys.stdin)
        stop_event.set()

    if supervised:
        loop.add_reader(sys.stdin, on_parent_exit)
    return stop_event


def _bind_server(service: Service, endpoint: Endpoint) -> tuple[grpc.aio.Server, Address]:
    address, header = require_bindable_address(endpoint.listen), build_auth_header(None)
    address = replace(address, tls=address.tls or bool(endpoint.tls_cert or endpoint.tls_key))
    server = grpc.aio.server(
        interceptors=[_TokenInterceptor(header)] if header else [],
        maximum_concurrent_rpcs=service.max_calls,
        options=(
            ("grpc.so_reuseport", 0),  # or a second server would silently share the port
            ("grpc.max_receive_message_length", service.max_request_bytes),
            ("grpc.http2.min_ping_interval_without_data_ms", PING_MILLISECONDS // 2),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.keepalive_time_ms", 12 * PING_MILLISECONDS),
        ),
    )
    if not address.tls:
        return server, replace(address, port=server.add_insecure_port(address.target))
    if not (endpoint.tls_cert and endpoint.tls_key):
        raise OptionError("TLS needs both --tls-cert and --tls-key")
    key_and_certificate = read_pem(endpoint.tls_key), read_pem(endpoint.tls_cert)
    try:
        port = server.add_secure_port(
            address.target, grpc.ssl_server_credentials([key_and_certificate])
        )
    except RuntimeError:
        raise OptionError(
            f"{endpoint.tls_cert} and {endpoint.tls_key} are not a PEM certificate and its key"
        ) from None
    return server, replace(address, port=port)


@contextmanager
def serve_metrics(registry: CollectorRegistry, address: Address) -> Iterator[str]:
    """Serve /metrics at `address`, and yield its URL."""
    with _translate_bind_errors("/metrics", address):
        http_server, _ = start_http_server(address.port, address.host, registry)
    with http_server:
        try:
            yield f"http://{replace(address, port=http_server.server_port)}/metrics"
        finally:
            http_server.shutdown()


@contextmanager
def _translate_bind_errors(label: str, address: Address) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ServiceError(f"{label} cannot listen on {address}: {cause}") from None


class _OtherServiceHandler(grpc.GenericRpcHandler):
    """Answers a call to a gRPC service that is not among `names` with this service's `title`."""

    def __init__(self, title: str, names: Collection[str]) -> None:
        self._title, self._prefixes = title, tuple(f"/{name}/" for name in names)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        if handler_call_details.method.startswith(self._prefixes):
            return None
        return grpc.stream_stream_rpc_method_handler(self._reject_call)

    async def _reject_call(self, _: object, context: Context) -> None:
        await context.abort(
            grpc.StatusCode.UNIMPLEMENTED,
            f"simyard's {self._title} listens at this address, and does not have this method",
            ((SERVICE_KEY, self._title),),
        )


class _TokenInterceptor(grpc.aio.ServerInterceptor):
    """Rejects every call without the expected authorization header, except health checks."""

    def __init__(self, header: str) -> None:
        self._header = header.encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        received_header = str(
            dict(handler_call_details.invocation_metadata).get("authorization", "")
        )
        is_health = handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/")
        if is_health or hmac.compare_digest(received_header.encode(), self._header):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(self._reject_call)

    @staticmethod
    async def _reject_call(_: object, context: Context) -> None:
        await abort(context, AccessError(f"the token is missing or wrong; set {TOKEN_VARIABLE}"))
