"""The Environment service of dm_env_rpc, for its stock clients. A world is a pool of one env."""

from collections.abc import AsyncIterator, Mapping
from contextlib import closing, suppress
from typing import Any
from weakref import WeakKeyDictionary

import grpc
import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as dm
from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc

from simyard.config.documents import merge_tables, nest_key
from simyard.envs.base import PoolOptions, ResetOptions
from simyard.errors import NotFoundError, OptionError, SimyardError, UsageError, format_unknown_name
from simyard.v1 import env_pb2
from simyard.wire.objects import write_object
from simyard.wire.status import Context, get_status_code, reports_errors
from simyard_server.dm_env_rpc.world import World, unpack_tensor
from simyard_server.pools.manager import PoolManager
from simyard_server.pools.pool import Pool

SERVICE_NAME = dm.DESCRIPTOR.services_by_name["Environment"].full_name
MAX_SETTING_COUNT = 64
MAX_SETTING_NAME_LENGTH = 128  # characters


class DmEnvRpcService:
    """Serves the dm_env_rpc protocol from the env server's pools."""

    def __init__(self, pool_manager: PoolManager) -> None:
        self._pool_manager = pool_manager
        self._worlds: WeakKeyDictionary[Pool, World] = WeakKeyDictionary()

    def add_to_server(self, server: grpc.aio.Server) -> None:
        """Register this servicer on `server`."""
        dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(self, server)

    @reports_errors
    async def Process(
        self, requests: AsyncIterator[dm.EnvironmentRequest], context: Context
    ) -> None:
        """Handle one client's stream of requests."""
        client = context.peer()
        connection = _Connection(self._pool_manager, self._worlds, client)
        with self._pool_manager.track_stream(client), closing(connection):
            async for request in requests:
                await context.write(await connection.handle_request(request))


class _Connection:
    """The state of one stream.

    The leases of the worlds that it has created or joined cannot expire until it closes.
    """

    def __init__(
        self, pool_manager: PoolManager, worlds: "WeakKeyDictionary[Pool, World]", client: str
    ) -> None:
        self._pool_manager = pool_manager
        self._worlds = worlds
        self._client = client
        self._joined: tuple[str, World] | None = None
        self._held_world_names: set[str] = set()

    async def handle_request(self, request: dm.EnvironmentRequest) -> dm.EnvironmentResponse:
        """Dispatch `request` to the method named after its payload. Return errors as a status."""
        kind = request.WhichOneof("payload")
        try:
            if kind in (None, "extension"):
                raise UsageError("the request's payload is missing or unsupported")
            response = await getattr(self, f"_{kind}")(getattr(request, kind))
            return dm.EnvironmentResponse(**{kind: response})
        except SimyardError as error:
            self._pool_manager.metrics.count_refusal(error)
            status = {"code": get_status_code(error).value[0], "message": str(error)}
            return dm.EnvironmentResponse(error=status)

    def close(self) -> None:
        """Leave the joined world, and start the leases of the held worlds."""
        self._leave_joined_world()
        for name in self._held_world_names:
            with suppress(NotFoundError):
                self._pool_manager[name].holder_count -= 1
                self._pool_manager[name].renew_lease()

    async def _create_world(self, request: dm.CreateWorldRequest) -> dm.CreateWorldResponse:
        options = _parse_settings(request.settings)
        env_id = options.pop("env_id", None)
        if not isinstance(env_id, str):
            raise OptionError('a world needs the setting "env_id", such as "snake"')
        pool_settings: dict[str, Any] = {
            name: options.pop(name) for name in ("seed", "first_slot") if name in options
        }
        pool_options = PoolOptions.parse(pool_settings, "settings").model_dump()
        options_json = write_object(options, "settings")
        open_request = env_pb2.OpenRequest(
            env_id=env_id, options_json=options_json, plain=True, final_step=True, **pool_options
        )
        name = await self._pool_manager.open_pool(open_request, self._client)
        self._worlds[self._pool_manager[name]] = World(self._pool_manager[name].spec)
        self._hold_world(name)
        return dm.CreateWorldResponse(world_name=name)

    async def _join_world(self, request: dm.JoinWorldRequest) -> dm.JoinWorldResponse:
        world, seed = self._get_world(request.world_name), _parse_seed(request.settings)
        if self._joined or world.is_joined:
            raise UsageError(
                "the connection has already joined a world, or the world has a connection"
            )
        self._hold_world(request.world_name)
        self._joined = (request.world_name, world)
        world.is_joined = True
        world.interrupt_episode(seed)
        return dm.JoinWorldResponse(specs=world.specs)

    async def _step(self, request: dm.StepRequest) -> dm.StepResponse:
        name, world = self._require_joined()
        return await world.step(request, self._pool_manager[name].execute_command)

    async def _reset(self, request: dm.ResetRequest) -> dm.ResetResponse:
        _, world = self._require_joined()
        world.interrupt_episode(_parse_seed(request.settings))
        return dm.ResetResponse(specs=world.specs)

    async def _reset_world(self, request: dm.ResetWorldRequest) -> dm.ResetWorldResponse:
        world = self._get_world(request.world_name)
        if world.is_joined and not (self._joined and self._joined[1] is world):
            raise UsageError("only the connection that has joined this world can reset it")
        world.interrupt_episode(_parse_seed(request.settings))
        return dm.ResetWorldResponse()

    async def _leave_world(self, request: dm.LeaveWorldRequest) -> dm.LeaveWorldResponse:
        self._leave_joined_world()
        return dm.LeaveWorldResponse()

    async def _destroy_world(self, request: dm.DestroyWorldRequest) -> dm.DestroyWorldResponse:
        if self._get_world(request.world_name).is_joined:
            raise UsageError("the world has a connection; send LeaveWorld before DestroyWorld")
        self._held_world_names.discard(request.world_name)
        await self._pool_manager.close_pool(request.world_name)
        return dm.DestroyWorldResponse()

    def _get_world(self, name: str) -> World:
        with suppress(NotFoundError, KeyError):
            return self._worlds[self._pool_manager[name]]
        raise NotFoundError("no such world: it was destroyed, or its lease expired")

    def _require_joined(self) -> tuple[str, World]:
        if not self._joined:
            raise UsageError("the connection has not joined a world; send JoinWorld first")
        return self._joined

    def _hold_world(self, name: str) -> None:
        if name not in self._held_world_names:
            self._held_world_names.add(name)
            self._pool_manager[name].holder_count += 1

    def _leave_joined_world(self) -> None:
        if self._joined:
            self._joined[1].is_joined = False
        self._joined = None


def _parse_settings(tensors: Mapping[str, dm.Tensor]) -> dict[str, Any]:
    """Convert `tensors` to Python values, expanding dotted names into nested dicts."""
    if len(tensors) > MAX_SETTING_COUNT or any(
        len(name) > MAX_SETTING_NAME_LENGTH for name in tensors
    ):
        raise OptionError(
            f"the limit is {MAX_SETTING_COUNT} settings,"
            f" with {MAX_SETTING_NAME_LENGTH} characters per name"
        )
    settings: dict[str, Any] = {}
    for name, tensor in tensors.items():
        settings = merge_tables(
            settings, nest_key(name, np.asarray(unpack_tensor(tensor)).tolist())
        )
    return settings


def _parse_seed(tensors: Mapping[str, dm.Tensor]) -> int | None:
    """Return the seed in `tensors`, if any. Raise OptionError for any other setting."""
    unknown_names = tensors.keys() - {"seed"}
    if unknown_names:
        raise OptionError(
            format_unknown_name("setting", min(unknown_names)[:MAX_SETTING_NAME_LENGTH], ["seed"])
        )
    return ResetOptions.parse(_parse_settings(tensors), "settings").seed
