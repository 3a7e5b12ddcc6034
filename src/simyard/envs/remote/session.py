"""Recovers a pool after a server failure, by replaying a journal of commands on a new server."""

import logging

import tenacity

from simyard.envs.remote.connection import PoolConnection
from simyard.envs.remote.streams import EnvClient
from simyard.errors import (
    EnvLostError,
    LimitError,
    NotFoundError,
    SimyardError,
    SnapshotError,
    UnreachableError,
)
from simyard.v1 import env_pb2
from simyard.wire.reply_chunks import ReplyWithPayload

MAX_JOURNAL_COMMANDS = 512  # a snapshot replaces the journal at this length,
MAX_JOURNAL_BYTES = 32 << 20  # or once this many bytes have been added to it
MAX_RETAINED_BYTES = 1 << 30  # of a journal that no snapshot can replace
COMMAND_OVERHEAD_BYTES = 1 << 10  # the memory of a Command object beyond its serialized size
RETRY_INTERVAL_SECONDS = 0.05
_NO_MUTATION: tuple[env_pb2.Command | None, bytes | memoryview] = None, b""

log = logging.getLogger(__name__)


class Session:
    """A pool that survives server failures.

    Mutating commands are recorded in a journal, which is periodically compacted into a snapshot. If
    the pool is lost, the journal is replayed on a new pool at the same address.
    """

    def __init__(
        self, client: EnvClient, request: env_pb2.OpenRequest, timeout_seconds: float
    ) -> None:
        self._client, self._request, self._timeout_seconds = client, request, timeout_seconds
        # The connection is None while the pool needs to be rebuilt.
        self._connection: PoolConnection | None = PoolConnection(client, request)
        self.spec, self._repeatable = self._connection.spec, self._connection.repeatable
        # A rebuilt pool needs the same encodings, whichever transport serves it.
        request.sparse = any(
            field.encoding == env_pb2.ENCODING_SPARSE for field in self.spec.fields
        )
        self._journal: list[env_pb2.Command] = []  # brings a new pool to the current state
        self._journal_bytes = 0  # added since the last attempt at a snapshot
        self._retained_commands = self._retained_bytes = 0  # kept because snapshots failed
        self._unrecoverable_reason = "" if self._repeatable else "the env is not repeatable"
        # The last command that mutated the pool, and the data of its batch.
        self._last_mutation = _NO_MUTATION
        self._is_migrating = False  # at the server's request, so recovery logs no warning
        self._pending_command: env_pb2.Command | None = None  # sent, but has no reply yet

    @property
    def has_pending_command(self) -> bool:
        """Whether a command was sent and has been neither answered nor rejected."""
        return self._pending_command is not None

    def send(self, command: env_pb2.Command) -> None:
        """Send `command` without waiting for its reply."""
        self._begin_command(command)
        if self._connection:
            self._connection.send(command)

    def receive(self, command: env_pb2.Command) -> ReplyWithPayload:
        """Return the reply to `command`, sending it first if `send` has not.

        The call can be repeated until another command is sent.
        """
        if self._pending_command is not command and not self._is_last_in_journal(command):
            self._begin_command(command)
        return self._finish_command(command)

    def close(self) -> None:
        """Free the pool and close the channel."""
        if self._connection:
            self._connection.close()
        self._client.close()
        self._last_mutation = _NO_MUTATION  # this releases any shared memory

    def _begin_command(self, command: env_pb2.Command) -> None:
        if self._pending_command is not None:  # abandoned by an interrupted caller
            self._finish_command(self._pending_command)
        new_command_count = len(self._journal) - self._retained_commands
        if self._connection and self._connection.draining and self._journal and self._can_migrate():
            self._compact_journal()
            if self._can_migrate():
                self._close_connection()
                with self._client as old_client:
                    self._client, self._is_migrating = old_client.open_new_connection(), True
        elif new_command_count >= MAX_JOURNAL_COMMANDS or (
            self._journal_bytes >= MAX_JOURNAL_BYTES and self._journal
        ):
            self._compact_journal()
        self._pending_command = command

    def _can_migrate(self) -> bool:
        """Return whether the pool can leave a draining server without a long replay."""
        return not (self._unrecoverable_reason or self._retained_commands)

    def _compact_journal(self) -> None:
        """Replace the journal with a snapshot. If the snapshot fails, keep the journal instead."""
        if not self._repeatable:
            self._replace_journal([], self._unrecoverable_reason)
            return
        self._pending_command = env_pb2.Command(snapshot=env_pb2.Snapshot())
        try:
            restore = env_pb2.Restore(
                snapshot=self._finish_command(self._pending_command).reply.snapshot
            )
        except (SnapshotError, LimitError) as error:
            self._retain_journal(str(error))
        else:
            self._replace_journal([env_pb2.Command(restore=restore)], "")

    def _retain_journal(self, error_message: str) -> None:
        self._retained_commands = len(self._journal)
        self._retained_bytes += self._journal_bytes
        self._journal_bytes = 0
        memory_bytes = self._retained_bytes + self._retained_commands * COMMAND_OVERHEAD_BYTES
        if self._unrecoverable_reason:
            self._replace_journal([], self._unrecoverable_reason)
        elif memory_bytes > MAX_RETAINED_BYTES:
            unrecoverable_reason = (
                f"the journal exceeded {MAX_RETAINED_BYTES:,} bytes because {error_message}"
            )
            log.warning("recovery is off until a snapshot succeeds: %s", unrecoverable_reason)
            self._replace_journal([], unrecoverable_reason)

    def _replace_journal(self, journal: list[env_pb2.Command], unrecoverable_reason: str) -> None:
        self._journal, self._journal_bytes, self._unrecoverable_reason = (
            journal,
            0,
            unrecoverable_reason,
        )
        self._retained_commands = self._retained_bytes = 0

    def _close_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _finish_command(self, command: env_pb2.Command) -> ReplyWithPayload:
        # Overlap this with the server's work. ByteSize raises for a snapshot of 2 GiB or more.
        is_restore = command.HasField("restore")
        self._journal_bytes += len(command.restore.snapshot) if is_restore else command.ByteSize()
        if is_restore:  # its parts are separate commands, which overwrite shared memory
            last_command, last_data = self._last_mutation
            self._last_mutation = last_command, bytes(last_data)
        try:
            response = self._receive_with_retry(command)
        except (UnreachableError, EnvLostError):
            raise
        except SimyardError:  # a rejection completes the command, as a reply does
            self._pending_command = None
            raise
        if response.reply.sequence and not self._is_last_in_journal(command):
            self._last_mutation = command, response.data
            self._journal.append(command)
        self._pending_command = None
        return response

    def _is_last_in_journal(self, command: env_pb2.Command) -> bool:
        return bool(self._journal) and self._journal[-1] is command

    def _receive_with_retry(self, command: env_pb2.Command) -> ReplyWithPayload:
        try:
            # The first attempt bypasses tenacity, whose overhead would double a small step's time.
            return self._receive_or_rebuild(command)
        except UnreachableError as error:
            log.warning("%s; waiting up to %g s for it", error, self._timeout_seconds)
            last_error = error
        if self._timeout_seconds:
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(UnreachableError),
                stop=tenacity.stop_after_delay(self._timeout_seconds),
                wait=tenacity.wait_fixed(RETRY_INTERVAL_SECONDS),
                reraise=True,
            )
            try:
                return retrying(self._receive_or_rebuild, command)
            except UnreachableError as error:
                last_error = error
        raise UnreachableError(f"{last_error}; waited {self._timeout_seconds:g} s for it")

    def _receive_or_rebuild(self, command: env_pb2.Command) -> ReplyWithPayload:
        """Return the reply to `command`, after rebuilding the pool if the server has lost it."""
        if self._connection and self._connection.snapshot_splitter.is_partially_restored:
            self._close_connection()  # replaying the journal undoes the parts that were applied
        while True:
            try:
                self._connection = self._connection or self._rebuild_pool()
                return self._connection.receive(command)
            except NotFoundError:  # the server was replaced, or the lease expired
                self._close_connection()

    def _rebuild_pool(self) -> PoolConnection:
        connection = None
        try:
            if self._unrecoverable_reason:
                raise EnvLostError(self._unrecoverable_reason)
            self._request.recovery = True
            connection = PoolConnection(self._client, self._request)
            if connection.spec != self.spec or not connection.repeatable:
                raise EnvLostError("its spec for this env is different")
            last_command, expected_data = self._last_mutation
            for command in self._journal:
                response = connection.receive(command)
                if command is last_command and response.data != expected_data:
                    raise EnvLostError("the replayed actions produced different observations")
        except BaseException as error:
            if connection:
                connection.close()
            is_transient = isinstance(error, UnreachableError | NotFoundError)
            if is_transient or not isinstance(error, SimyardError):
                raise
            raise EnvLostError(
                f"{self._client.name} lost this env's episodes and cannot restore them: {error}"
            ) from None
        level, self._is_migrating = logging.INFO if self._is_migrating else logging.WARNING, False
        log.log(level, "restored the episodes on %s", self._client.name)
        return connection
