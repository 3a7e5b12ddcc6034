"""The gRPC servicer of EnvService (protos/simyard/v1/env.proto)."""

import asyncio
import importlib.util
import logging
import os
import resource
import sys
import time
from collections.abc import AsyncIterator, Mapping

import grpc

from simyard import _native
from simyard.errors import SimyardError
from simyard.v1 import env_pb2, env_pb2_grpc
from simyard.wire.location import read_location
from simyard.wire.reply_chunks import CHUNK_BYTES, ReplyWithPayload
from simyard.wire.serving import Service
from simyard.wire.status import Context, reports_errors
from simyard_server.hosted.config import HostedEnvConfig
from simyard_server.local_streams import LocalStreamServer
from simyard_server.pools.limits import Limits
from simyard_server.pools.manager import PoolManager

EXPIRY_CHECKS_PER_LEASE = 10
MAX_CALLS_PER_POOL = 4  # one stream, one lease renewal, and a retry of each
LOCAL_FILES_PER_POOL = 3  # a Unix socket, a memfd, and the duplicate that mmap keeps
DRAIN_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class EnvService(Service, env_pb2_grpc.EnvServiceServicer):
    """Serves pools of native and hosted envs within the configured limits."""

    title = "env server"
    names: tuple[str, ...] = (env_pb2.DESCRIPTOR.services_by_name["EnvService"].full_name,)

    def __init__(self, limits: Limits, hosted_configs: Mapping[str, HostedEnvConfig]) -> None:
        super().__init__()
        _native.keep_freed_memory()
        self.max_calls = max(self.max_calls, MAX_CALLS_PER_POOL * limits.max_pools)
        _raise_open_file_limit(self.max_calls + LOCAL_FILES_PER_POOL * limits.max_pools)
        self._limits = limits
        self._pool_manager = PoolManager(limits, hosted_configs, self.metrics)
        self.max_request_bytes = self._pool_manager.max_request_bytes
        self._local_streams = LocalStreamServer(self._pool_manager)
        self._has_multiple_cores = (os.cpu_count() or 1) > 1
        self._last_pool_id = ""  # of the latest command over gRPC

    def add_to_server(self, server: grpc.aio.Server) -> None:
        """Register this servicer on `server`, and dm_env_rpc's if that package is installed."""
        env_pb2_grpc.add_EnvServiceServicer_to_server(self, server)
        # Play serializes its own replies, so this replaces its handler by one with no serializer.
        play_handler: grpc.RpcMethodHandler[env_pb2.Command, bytes]
        play_handler = grpc.stream_stream_rpc_method_handler(self.Play, env_pb2.Command.FromString)
        server.add_registered_method_handlers(self.names[0], {"Play": play_handler})
        if importlib.util.find_spec("dm_env_rpc"):  # an optional dependency
            from simyard_server.dm_env_rpc import service

            service.DmEnvRpcService(self._pool_manager).add_to_server(server)
            self.names = (*self.names, service.SERVICE_NAME)

    async def run_background_tasks(self) -> None:
        """Periodically free the pools whose lease has expired."""
        while True:
            await asyncio.sleep(self._limits.lease_seconds / EXPIRY_CHECKS_PER_LEASE)
            self._pool_manager.expire_pools()

    async def drain(self) -> None:
        """Reject new pools, and set the `draining` flag in all further replies."""
        self._pool_manager.draining = True
        pool_count = len(self._pool_manager)
        log.info("draining %d pools", pool_count, extra={"event": "draining", "pools": pool_count})

    async def wait_for_streams(self) -> None:
        """Wait until no pool is active, for at most `drain_seconds`."""
        deadline = time.monotonic() + self._limits.drain_seconds
        while self._pool_manager.has_active_pools() and time.monotonic() < deadline:
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def wait_for_other_connections(self) -> None:
        """Wait until every local stream has ended."""
        await self._local_streams.wait_until_closed()

    async def ListEnvs(
        self, request: env_pb2.ListEnvsRequest, context: Context
    ) -> env_pb2.ListEnvsResponse:
        """Return the ids of the native and hosted envs."""
        return env_pb2.ListEnvsResponse(env_ids=self._pool_manager.factory.env_ids)

    @reports_errors
    async def Open(self, request: env_pb2.OpenRequest, context: Context) -> env_pb2.OpenResponse:
        """Create a pool, and return its id, spec and lease duration."""
        is_local = request.HasField("location") and request.location == read_location(self.port)
        if not request.HasField("sparse"):
            request.sparse = not is_local
        with self._pool_manager.record_refusals(context.peer()):
            pool_id = await self._pool_manager.open_pool(request, context.peer())
        pool = self._pool_manager[pool_id]
        return env_pb2.OpenResponse(
            pool_id=pool_id,
            spec=pool.spec,
            lease_seconds=self._limits.lease_seconds,
            repeatable=pool.repeatable,
            local=is_local,
            max_request_bytes=self.max_request_bytes,
        )

    @reports_errors
    async def OpenLocalStream(
        self, request: env_pb2.OpenLocalStreamRequest, context: Context
    ) -> env_pb2.OpenLocalStreamResponse:
        """Create a Unix socket for a pool's commands, and return its name and ticket."""
        return await self._local_streams.open_stream(request.pool_id, context.peer())

    @reports_errors
    async def Play(  # type: ignore[override]  # the stubs expect a generator
        self, request_iterator: AsyncIterator[env_pb2.Command], context: Context
    ) -> None:
        """Execute a stream of commands, replying to each before reading the next."""
        with self._pool_manager.track_stream(context.peer()):
            while (command := await context.read()) is not grpc.aio.EOF:
                response = await self._execute_command(command)
                max_bytes = CHUNK_BYTES if command.in_pieces else sys.maxsize
                for message in response.serialize_chunks(max_bytes):
                    await context.write(message)

    async def Call(self, request: env_pb2.Command, context: Context) -> env_pb2.Reply:
        """Execute one command as a unary call."""
        return (await self._execute_command(request)).build_reply()

    @reports_errors
    async def Renew(self, request: env_pb2.RenewRequest, context: Context) -> env_pb2.RenewResponse:
        """Renew a pool's lease."""
        self._pool_manager[request.pool_id].renew_lease()
        return env_pb2.RenewResponse()

    async def Close(self, request: env_pb2.CloseRequest, context: Context) -> env_pb2.CloseResponse:
        """Free a pool. An unknown `pool_id` is ignored."""
        await self._pool_manager.close_pool(request.pool_id)
        return env_pb2.CloseResponse()

    async def _execute_command(self, command: env_pb2.Command) -> ReplyWithPayload:
        """Execute `command`. A SimyardError is returned in the reply's `refusal` field."""
        # If commands for several pools alternate, an inline step would delay the other clients.
        is_contended = self._has_multiple_cores and command.pool_id != self._last_pool_id
        try:
            pool = self._pool_manager[command.pool_id]
            self._last_pool_id = command.pool_id
            response = await pool.execute_command(command, is_contended=is_contended)
        except SimyardError as error:
            return ReplyWithPayload(self._pool_manager.reject_command(command.sequence, error))
        if self._pool_manager.should_reconnect(pool):
            response.reply.draining = True
        return response


def _raise_open_file_limit(file_count: int) -> None:
    """Raise the soft limit on open files to `file_count`, capped at the hard limit.

    Each client needs a socket. Beyond the usual limit of 1,024, clients would block with no error.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < file_count:
        # A negative limit means unlimited.
        new_limit = min(file_count, hard_limit) if hard_limit >= 0 else file_count
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
