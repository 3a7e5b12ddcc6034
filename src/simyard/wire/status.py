"""Converts simyard's errors to and from gRPC statuses, so a client raises the server's error."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import grpc

from simyard import errors
from simyard.v1.env_pb2 import Refusal
from simyard.wire.connection_errors import describe_connection_failure

ERROR_KEY = "simyard-error"  # trailing metadata: the name of the error's class
SERVICE_KEY = "simyard-service"  # trailing metadata: the title of a service that lacks the method

type Context = grpc.aio.ServicerContext[Any, Any]

_STATUS_CODES: dict[type[errors.SimyardError], grpc.StatusCode] = {
    errors.OptionError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.ActionError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.SnapshotError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.AccessError: grpc.StatusCode.UNAUTHENTICATED,
    errors.UnreachableError: grpc.StatusCode.UNAVAILABLE,
    errors.StoreUnreachableError: grpc.StatusCode.UNAVAILABLE,
}
_CONNECTION_FAILURE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


def build_refusal(error: errors.SimyardError) -> Refusal:
    """Encode `error` for a reply on a stream that stays open. `create_error` is the inverse."""
    return Refusal(error=type(error).__name__, message=str(error))


def create_error(name: str, message: str) -> errors.SimyardError:
    """Create the simyard error whose class is `name`, or a ServiceError if there is none."""
    error_class = getattr(errors, name, None)
    is_simyard_error = isinstance(error_class, type) and issubclass(
        error_class, errors.SimyardError
    )
    error: errors.SimyardError = (
        error_class(message) if error_class and is_simyard_error else errors.ServiceError(message)
    )
    return error


def convert_status_to_error(
    code: grpc.StatusCode, details: str | None, metadata: Any, service: str, *, uses_tls: bool
) -> errors.SimyardError:
    """Convert a gRPC status to a simyard error.

    `service` is a description such as "the env server at 127.0.0.1:50051".
    """
    details = details or code.name
    entries = dict(metadata or ())
    name = entries.get(ERROR_KEY)
    if name:
        return create_error(name, details)
    if code in _CONNECTION_FAILURE_CODES:
        cause = describe_connection_failure(details, uses_tls=uses_tls)
        return errors.UnreachableError(f"cannot reach {service}: {cause}")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        title = entries.get(SERVICE_KEY)
        found = f"that is the address of the {title}" if title else "another service answers there"
        return errors.ServiceError(f"cannot reach {service}: {found}")
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.LimitError(f"{service} refused: {details}")
    return errors.ServiceError(f"{service} failed: {details}")


def get_status_code(error: errors.SimyardError) -> grpc.StatusCode:
    """Return the gRPC status code for `error`."""
    return _STATUS_CODES.get(type(error), grpc.StatusCode.FAILED_PRECONDITION)


async def abort(context: Context, error: errors.SimyardError) -> None:
    """Abort the call with the status code, message and class name of `error`."""
    await context.abort(
        get_status_code(error), str(error)[:1000], ((ERROR_KEY, type(error).__name__),)
    )


def reports_errors[**Arguments, Result](
    method: Callable[Arguments, Awaitable[Result]],
) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """Decorate a servicer method so that a SimyardError aborts the call with its status.

    The method's last positional argument must be the call's context.
    """

    @functools.wraps(method)
    async def handle(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return await method(*args, **kwargs)
        except errors.SimyardError as error:
            await abort(args[-1], error)  # type: ignore[arg-type]
            raise

    return handle
