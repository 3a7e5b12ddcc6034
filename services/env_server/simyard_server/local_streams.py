"""Serves pools over Unix sockets, to clients on this machine. env.proto defines the protocol."""

import asyncio
import hmac
import logging
import secrets
import socket
import threading
from contextlib import ExitStack, suppress

from google.protobuf.message import DecodeError

from simyard.errors import ServiceError, SimyardError, UsageError
from simyard.v1 import env_pb2
from simyard.wire.framing import KEEPALIVE_FRAME, TICKET_ACCEPTED, FrameSocket
from simyard_server.pools.manager import PoolManager
from simyard_server.pools.pool import Pool
from simyard_server.pools.shared_memory import SharedBatchMemory

TICKET_BYTES = 32
# A name that fills sun_path is the same whether or not a client pads the address with NUL bytes.
SOCKET_NAME_LENGTH = 107
CONNECT_TIMEOUT_SECONDS = 10.0
TICKET_TIMEOUT_SECONDS = 2.0  # per connection, so that a silent one cannot exclude the client
KEEPALIVE_INTERVAL_SECONDS = 2.0
SPIN_SECONDS = 3e-4  # enough for a client to decode a batch and choose cheap actions

log = logging.getLogger(__name__)


class LocalStreamServer:
    """Authenticates local streams in the event loop, and serves each on a thread of its pool."""

    def __init__(self, pool_manager: PoolManager) -> None:
        self._pool_manager = pool_manager
        self._tasks: set[asyncio.Task[None]] = set()

    async def open_stream(self, pool_id: str, client: str) -> env_pb2.OpenLocalStreamResponse:
        """Close the pool's local stream, if any, and listen for the next one on a new socket."""
        pool = self._pool_manager[pool_id]
        while pool.local_stream_task:
            pool.local_stream_task.cancel()
            await asyncio.wait([pool.local_stream_task])
            pool = self._pool_manager[pool_id]  # it may have been closed meanwhile
        pool.renew_lease()
        name = f"simyard-{secrets.token_hex(SOCKET_NAME_LENGTH)}"[:SOCKET_NAME_LENGTH]
        ticket = secrets.token_bytes(TICKET_BYTES)
        with ExitStack() as stack:
            stack.enter_context(self._pool_manager.track_stream(client))
            try:
                listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
                listener.bind(f"\0{name}")
                listener.listen()
            except OSError as error:
                raise ServiceError(f"cannot create a Unix socket: {error.strerror}") from None
            memory = pool.provide_shared_memory()
            resources = stack.pop_all()

        def release_resources(task: asyncio.Task[None]) -> None:
            resources.close()
            self._tasks.remove(task)
            pool.local_stream_task = None

        task = asyncio.create_task(self._serve_stream(listener, ticket, pool, memory))
        task.add_done_callback(release_resources)
        self._tasks.add(task)
        pool.local_stream_task = task
        return env_pb2.OpenLocalStreamResponse(
            socket_name=name, ticket=ticket, shared_memory=memory.description if memory else None
        )

    async def wait_until_closed(self) -> None:
        """Wait until every local stream has ended."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def _serve_stream(
        self, listener: socket.socket, ticket: bytes, pool: Pool, memory: SharedBatchMemory | None
    ) -> None:
        try:
            with listener:
                async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                    peer = await _accept_client(listener, ticket, memory)
        except OSError:  # including the timeout; the client then uses gRPC
            return
        metrics = self._pool_manager.metrics
        metrics.local_streams_opened.inc()
        with metrics.local_streams.track_inprogress():
            await _LocalStream(peer, pool, memory, self._pool_manager).serve()


async def _accept_client(
    listener: socket.socket, ticket: bytes, memory: SharedBatchMemory | None
) -> socket.socket:
    """Return the first connection that presents `ticket`, after sending it `memory`."""
    listener.setblocking(False)
    while True:
        peer, _ = await asyncio.get_running_loop().sock_accept(listener)
        with ExitStack() as stack, suppress(OSError):
            stack.enter_context(peer)
            if hmac.compare_digest(await _receive_ticket(peer), ticket):
                socket.send_fds(peer, [TICKET_ACCEPTED], [memory.descriptor] if memory else [])
                stack.pop_all()
                return peer


async def _receive_ticket(peer: socket.socket) -> bytes:
    ticket = b""
    async with asyncio.timeout(TICKET_TIMEOUT_SECONDS):
        while len(ticket) < TICKET_BYTES:
            chunk = await asyncio.get_running_loop().sock_recv(peer, TICKET_BYTES - len(ticket))
            if not chunk:
                break
            ticket += chunk
    return ticket


class _LocalStream:
    """One authenticated connection. Only the event loop shuts down or closes its socket."""

    def __init__(
        self,
        peer: socket.socket,
        pool: Pool,
        memory: SharedBatchMemory | None,
        pool_manager: PoolManager,
    ) -> None:
        self._socket, self._frames = peer, FrameSocket(peer, SPIN_SECONDS)
        self._pool, self._memory, self._pool_manager = pool, memory, pool_manager
        self._send_lock = threading.Lock()
        self._is_busy = True  # at first, the pool's previous stream may still occupy the thread

    async def serve(self) -> None:
        """Serve commands until the client disconnects or this coroutine is canceled."""
        thread_future = self._pool.local_stream_executor.submit(self._serve_commands)
        finished = asyncio.wrap_future(thread_future)
        finished.add_done_callback(lambda _: self._socket.close())
        try:
            while not finished.done():
                await asyncio.wait([finished], timeout=KEEPALIVE_INTERVAL_SECONDS)
                self._send_keepalive()
        finally:
            thread_future.cancel()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _send_keepalive(self) -> None:
        if self._is_busy and self._send_lock.acquire(blocking=False):
            with suppress(OSError):  # a write this short is atomic
                self._socket.send(KEEPALIVE_FRAME, socket.MSG_DONTWAIT)
            self._send_lock.release()

    def _serve_commands(self) -> None:
        try:
            while True:
                self._is_busy = False
                reply = self._execute_next_command().SerializeToString()
                with self._send_lock:
                    self._frames.send_frame(reply)
        except ConnectionError:
            return
        except Exception:
            log.exception("a local stream failed")

    def _execute_next_command(self) -> env_pb2.Reply:
        manager, command = self._pool_manager, env_pb2.Command()
        try:
            frame = self._frames.receive_frame(manager.max_request_bytes)
            self._is_busy = True
            command.ParseFromString(frame)
            memory = self._memory if command.use_shared_memory else None
            response = self._pool.execute_blocking(command, memory)
        except DecodeError:
            return manager.reject_command(0, UsageError("the frame is not a serialized Command"))
        except SimyardError as error:
            return manager.reject_command(command.sequence, error)
        if manager.should_reconnect(self._pool):
            response.reply.draining = True
        return (
            response.reply
            if memory and response.reply.batch.shared_bytes
            else response.build_reply()
        )
