"""One pool on an env server: its stream of commands, and its lease."""

import logging
import os
import threading
import weakref
from contextlib import suppress

from simyard.envs.remote.streams import EnvClient, GrpcStream, LocalStream
from simyard.errors import NotFoundError, SimyardError, UnreachableError
from simyard.v1 import env_pb2
from simyard.wire.connection_errors import KEEPALIVE_FAILURE
from simyard.wire.framing import create_request_size_error
from simyard.wire.reply_chunks import ReplyWithPayload
from simyard.wire.snapshot_parts import SnapshotSplitter
from simyard.wire.status import create_error

MUTATING_COMMANDS = ("step", "partial_step", "reset", "restore")  # these get sequence numbers
RENEWALS_PER_LEASE = 4
CLOSE_TIMEOUT_SECONDS = 0.5  # after a timeout, the server frees the pool when its lease expires

log = logging.getLogger(__name__)


class PoolConnection:
    """A connection to one pool, with at most one command in flight.

    It uses a local stream if the server offers one, and otherwise gRPC. Sequence numbers ensure
    that a command is applied once, even if it is resent on a new stream.
    """

    def __init__(self, client: EnvClient, request: env_pb2.OpenRequest) -> None:
        open_response = client.call(client.stub.Open, request)
        self.spec, self.repeatable = open_response.spec, open_response.repeatable
        self.draining = False  # the server has asked its clients to reconnect elsewhere
        self._client, self._pool_id = client, open_response.pool_id
        self._is_local = open_response.local
        self._max_request_bytes = open_response.max_request_bytes  # 0 if it is not reported
        self._last_sequence = 0  # of the last command that mutated the pool
        self._stream: GrpcStream | LocalStream | None = None
        self._awaited_command: env_pb2.Command | None = None  # sent, and awaiting its reply
        self.snapshot_splitter = SnapshotSplitter(request.num_envs)
        self._end_lease = weakref.finalize(self, _Lease(client, open_response).end)

    def send(self, command: env_pb2.Command) -> None:
        """Send `command` without waiting for its reply."""
        try:
            self._send_command(command)
        except (OSError, SimyardError):
            return  # `receive` resends the command, and raises any error that persists

    def receive(self, command: env_pb2.Command) -> ReplyWithPayload:
        """Return the reply to `command`, sending it first unless it is in flight. Idempotent."""
        if self._awaited_command is not command and self.repeatable:
            if command.HasField("snapshot"):
                return self.snapshot_splitter.fetch_snapshot(self._execute_command, command)
            if command.HasField("restore"):
                return self.snapshot_splitter.restore_snapshot(
                    self._execute_command, command, is_pool_started=self._last_sequence > 0
                )
        return self._execute_command(command)

    def close(self) -> None:
        """Close the stream and free the pool on the server."""
        self._close_stream()
        self._end_lease()

    def _execute_command(self, command: env_pb2.Command) -> ReplyWithPayload:
        try:
            try:
                response = self._fetch_response(command)
            except ConnectionError:
                # A closed socket has no status. Reopening it shows whether the pool still exists.
                response = self._fetch_response(command)
        except OSError as error:
            cause = KEEPALIVE_FAILURE if isinstance(error, TimeoutError) else error
            raise UnreachableError(f"cannot reach {self._client.name}: {cause}") from None
        reply = response.reply
        if reply.HasField("refusal"):
            raise create_error(reply.refusal.error, reply.refusal.message)
        self._last_sequence, self.draining = reply.sequence or self._last_sequence, reply.draining
        return response

    def _fetch_response(self, command: env_pb2.Command) -> ReplyWithPayload:
        if self._awaited_command is not command:
            self._send_command(command)
        assert self._stream
        try:
            self._awaited_command = None
            return self._stream.receive()
        except BaseException:
            self._close_stream()  # a late reply would be mistaken for the next command's
            raise

    def _send_command(self, command: env_pb2.Command) -> None:
        if command.pool_id != self._pool_id:  # a resent command keeps its sequence number
            is_mutating = command.WhichOneof("kind") in MUTATING_COMMANDS
            command.sequence = self._last_sequence + 1 if is_mutating else 0
            command.in_pieces = command.use_shared_memory = True
            command.pool_id = self._pool_id
        message = command.SerializeToString()
        if len(message) > self._max_request_bytes > 0:
            raise create_request_size_error(len(message), self._max_request_bytes)
        try:
            self._stream = self._stream or self._open_stream()
            self._stream.send(message)
            self._awaited_command = command
        except BaseException:
            self._close_stream()
            raise

    def _open_stream(self) -> GrpcStream | LocalStream:
        if self._is_local:
            request = env_pb2.OpenLocalStreamRequest(pool_id=self._pool_id)
            try:
                return LocalStream(self._client.call(self._client.stub.OpenLocalStream, request))
            except (UnreachableError, NotFoundError):
                raise
            except (OSError, SimyardError) as error:
                log.info("using gRPC, because a local stream cannot be opened: %s", error)
                self._is_local = False
        return GrpcStream(self._client)

    def _close_stream(self) -> None:
        stream, self._stream, self._awaited_command = self._stream, None, None
        if stream:
            stream.close()


class _Lease:
    """Renews a pool's lease in a thread, and frees the pool on close, collection or exit."""

    def __init__(self, client: EnvClient, open_response: env_pb2.OpenResponse) -> None:
        self._client, self._pool_id = client, open_response.pool_id
        self._owner_pid = os.getpid()
        self._ended = threading.Event()
        interval_seconds = open_response.lease_seconds / RENEWALS_PER_LEASE
        threading.Thread(
            target=self._renew_periodically, args=(interval_seconds,), daemon=True
        ).start()

    def end(self) -> None:
        """Stop renewing the lease, and ask the server to free the pool."""
        if os.getpid() != self._owner_pid:  # a forked child must not free its parent's pool
            return
        self._ended.set()
        with suppress(SimyardError):
            request = env_pb2.CloseRequest(pool_id=self._pool_id)
            self._client.call(self._client.stub.Close, request, CLOSE_TIMEOUT_SECONDS)

    def _renew_periodically(self, interval_seconds: float) -> None:
        request = env_pb2.RenewRequest(pool_id=self._pool_id)
        while not self._ended.wait(interval_seconds):
            try:
                self._client.call(self._client.stub.Renew, request, interval_seconds)
            except (NotFoundError, ValueError):  # the pool or the channel is closed
                return
            except SimyardError:
                continue
