"""A bidirectional gRPC stream with separate, interruptible `send` and `receive` calls."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import grpc

from simyard.errors import SimyardError, UnreachableError

# Python runs a handler only on the main thread, which a signal to another thread does not wake.
SIGNAL_CHECK_INTERVAL_SECONDS = 0.2

type ReplyQueue = SimpleQueue[bytes | grpc.RpcError | None]  # None follows the last reply


class Stream:
    """A stream of serialized messages. It is unusable once `receive` has raised.

    A thread reads the replies. If the caller read them, a KeyboardInterrupt inside grpcio could
    leave a lock held, and so block every other stream of the channel.
    """

    def __init__(
        self,
        channel: grpc.Channel,
        method: str,
        metadata: tuple[tuple[str, str], ...],
        translate_error: Callable[[grpc.RpcError], SimyardError],
        service: str,
    ) -> None:
        self._translate_error, self._service = translate_error, service
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()  # None ends the stream
        self._replies: ReplyQueue = SimpleQueue()
        self._end_requests = weakref.finalize(self, self._requests.put, None)
        # Queuing a reply from the deserializer saves one thread handoff.
        start_call: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
            method, response_deserializer=partial(_queue_reply, self._replies)
        )
        self._call = start_call(iter(self._requests.get, None), metadata=metadata)
        threading.Thread(
            target=_read_until_end, args=(self._call, self._replies), daemon=True
        ).start()

    def send(self, request: bytes) -> None:
        """Queue `request` without blocking. Other threads transmit it and fetch the reply."""
        self._requests.put(request)

    def receive(self) -> bytes:
        """Wait for the next reply, or raise the error with which the stream ended."""
        while True:
            with suppress(Empty):
                reply = self._replies.get(timeout=SIGNAL_CHECK_INTERVAL_SECONDS)
                break
        if isinstance(reply, bytes):
            return reply
        if reply is None:
            raise UnreachableError(f"{self._service} ended the stream")
        raise self._translate_error(reply)

    def close(self) -> None:
        """Cancel the call, which also ends its threads."""
        self._call.cancel()
        self._end_requests()


def _queue_reply(replies: ReplyQueue, reply: bytes) -> bytes:
    replies.put(reply)
    return reply


def _read_until_end(call: Iterator[bytes], replies: ReplyQueue) -> None:
    try:
        for _ in call:
            pass
    except grpc.RpcError as error:
        replies.put(error)
    finally:
        replies.put(None)
