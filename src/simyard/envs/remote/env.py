"""A batch of envs on an env server."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import grpc

from simyard.envs.base import ConnectionOptions, PoolOptions, ResetOptions, VectorEnv
from simyard.envs.remote.session import Session
from simyard.envs.remote.streams import get_client_location
from simyard.envs.remote.tokens import find_token, register_token
from simyard.envs.sharded import ShardedEnv, split_pool_options
from simyard.envs.validation import ValidatingEnv
from simyard.errors import ServiceError, SimyardError
from simyard.specs import Array, Buffers
from simyard.v1 import env_pb2, env_pb2_grpc
from simyard.wire import batches
from simyard.wire.client import Client
from simyard.wire.objects import write_object
from simyard.wire.reply_chunks import ReplyWithPayload


class ServerOptions(ConnectionOptions):
    """The address of one env server, with the options for connecting to it."""

    address: str


@cache
def _keep_grpc_initialized() -> grpc.Channel:
    """Hold one channel, which never connects, for the rest of this process.

    gRPC shuts down in the background when its last channel closes. A fork during that shutdown
    corrupts its state, and the child or a later fork of the parent then deadlocks.
    """
    return grpc.insecure_channel("127.0.0.1:0")


class RemoteEnv(ValidatingEnv):
    """A VectorEnv backed by a pool on one env server."""

    def __init__(
        self, env_id: str, options: Mapping[str, Any], pool: PoolOptions, server: ServerOptions
    ) -> None:
        request = env_pb2.OpenRequest(
            env_id=env_id,
            options_json=write_object(options, "options"),
            final_step=True,
            location=get_client_location(server.address),
            **pool.model_dump(),
        )
        _keep_grpc_initialized()
        client = Client(env_pb2_grpc.EnvServiceStub, "env server", server.address, server.token)
        self._session = Session(client, request, server.wait)
        spec = batches.read_spec(self._session.spec)
        if not batches.has_final_step(spec):
            self._session.close()
            raise ServiceError(
                f"{client.name} runs an older simyard, which sends no final masks; upgrade it"
            )
        self._server = server
        self._codec = batches.create_codec(self._session.spec, pool.num_envs)
        super().__init__(spec, pool)
        self._step_command = env_pb2.Command()  # of the latest step, whose output goes to `_out`
        self._out: Buffers | None = None
        self._last_reply = env_pb2.Reply()  # of the latest batch

    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]:
        arrays = self._start_episodes(env_pb2.Command(reset=env_pb2.Reset(seed=seed)), out)
        self._reseed(seed)
        return arrays

    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None:
        self._validate_actions(actions, paused)
        self._check_buffers(out)
        command, packed = env_pb2.Command(), batches.pack_actions(actions)
        if paused:
            command.partial_step.actions, command.partial_step.paused = packed, paused
        else:
            command.step.actions = packed
        if self._final_frame_flags:
            command.final_frames = self._final_frame_flags
        self._step_command, self._out, self._in_flight = command, out, True
        try:
            self._session.send(command)
        except SimyardError as error:
            self._record_error(error)
            raise

    def _receive(self) -> list[Array]:
        return self._fetch_batch(self._step_command, self._out)

    def _snapshot(self, slots: Array) -> bytes:
        command = env_pb2.Command(snapshot=env_pb2.Snapshot(slots=slots.tolist()))
        return self._execute_command(command).reply.snapshot

    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]:
        restore = env_pb2.Restore(
            snapshot=snapshot, slots=slots.tolist(), **reset_options.model_dump()
        )
        return self._start_episodes(env_pb2.Command(restore=restore), out)

    def _draw(self, slot: int | None) -> bytes:
        return self._execute_command(env_pb2.Command(draw=env_pb2.Draw(slot=slot))).reply.drawing

    def _close(self) -> None:
        self._session.close()

    def get_final_frames(self) -> Mapping[int, bytes]:
        """Return, by slot, the selected final frames of the last step."""
        return self._last_reply.batch.final_frames

    def _create_factory(self) -> Callable[[], "RemoteEnv"]:
        server = self._server.model_copy(update={"token": None})
        arguments = self.spec.env_id, self.spec.options, self._pool_options, server
        return partial(_reconnect_env, *arguments, register_token(self._server.token))

    def _check_buffers(self, out: Buffers | None) -> None:
        if out is not None:
            self._codec.check_buffers(out)

    def _execute_command(self, command: env_pb2.Command) -> ReplyWithPayload:
        try:
            return self._session.receive(command)
        except SimyardError as error:
            self._record_error(error)
            raise

    def _fetch_batch(self, command: env_pb2.Command, out: Buffers | None) -> list[Array]:
        reply, data = self._execute_command(command)
        arrays = self._codec.decode(data, reply.batch.ended, out)
        self._discrete_validator.store_masks(arrays[self.spec.mask_fields])
        self._last_reply = reply
        return arrays

    def _start_episodes(self, command: env_pb2.Command, out: Buffers | None) -> list[Array]:
        """Execute a Reset or Restore command, and return the resulting batch.

        An interrupted command may still be applied. The env then counts as not started, so that no
        step follows an observation that the caller never received.
        """
        self._check_buffers(out)
        was_started, self._started = self._started, False
        try:
            arrays = self._fetch_batch(command, out)
        except SimyardError:
            # A rejected command leaves the episodes unchanged.
            self._started = was_started and not self._session.has_pending_command
            raise
        self._started = True
        return arrays


def _reconnect_env(
    env_id: str,
    options: Mapping[str, Any],
    pool: PoolOptions,
    server: ServerOptions,
    token_key: str,
) -> RemoteEnv:
    server = server.model_copy(update={"token": find_token(token_key)})
    return RemoteEnv(env_id, options, pool, server)


def connect(
    env_id: str,
    options: Mapping[str, Any],
    pool: PoolOptions,
    address: str | Sequence[str],
    connection: ConnectionOptions,
) -> VectorEnv:
    """Open the pool on one server, or shard it across those that `address` lists."""
    if isinstance(address, str):
        addresses = [entry.strip() for entry in address.split(",")]
    elif isinstance(address, list | tuple):
        addresses = list(address) or [""]
    else:
        addresses = [str(address)]
    servers = [
        ServerOptions.parse({**dict(connection), "address": entry}, "make") for entry in addresses
    ]
    with ExitStack() as stack:
        shards = [
            stack.enter_context(RemoteEnv(env_id, options, shard_options, server))
            for shard_options, server in zip(
                split_pool_options(pool, len(servers)), servers, strict=False
            )
        ]
        env = shards[0] if len(shards) == 1 else ShardedEnv(shards, pool)
        stack.pop_all()
    return env
