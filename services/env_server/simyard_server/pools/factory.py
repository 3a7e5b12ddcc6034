"""Creates the env that a client requests, reserving resources before allocating them."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from simyard import env_access, env_ids, simulators
from simyard.config.limits import round_up_to_megabytes
from simyard.envs.base import PoolOptions, VectorEnv
from simyard.envs.local import LocalEnv, build_env_spec
from simyard.envs.sharded import ShardedEnv, split_pool_options
from simyard.errors import LimitError, OptionError, format_unknown_name
from simyard.registry import ENVS
from simyard.simulators.python_envs import is_hosted_env, is_python_env
from simyard.specs import EnvSpec, sum_row_bytes
from simyard.v1 import env_pb2
from simyard.wire import batches
from simyard.wire.objects import read_object
from simyard_server.hosted.config import HostedEnvConfig
from simyard_server.hosted.env import create_enabled_env, create_hosted_env
from simyard_server.pools.limits import Limits, ResourceReservation
from simyard_server.pools.memory import estimate_batch_bytes, estimate_rules_bytes

# Takes a reservation, and a description of the request for use in error messages.
type ReserveCallback = Callable[[ResourceReservation, str], None]


class OpenedEnv(NamedTuple):
    """A newly created env, the spec to send to its client, and whether it is deterministic."""

    env: VectorEnv
    spec: env_pb2.Spec
    repeatable: bool = True


class PoolFactory:
    """Creates the native or Python env of a new pool."""

    def __init__(self, limits: Limits, hosted_configs: Mapping[str, HostedEnvConfig]) -> None:
        enabled_ids = (pattern.partition("#")[0] for pattern in env_access.list_patterns())
        exact_ids = [env_id for env_id in enabled_ids if "*" not in env_id]
        self.env_ids = list(dict.fromkeys([*env_ids(), *ENVS, *exact_ids, *hosted_configs]))
        self._limits = limits
        self._hosted_configs = hosted_configs

    def create_env(self, request: env_pb2.OpenRequest, reserve: ReserveCallback) -> OpenedEnv:
        """Validate `request` and create its env, calling `reserve` before each allocation.

        This may take seconds, so it runs on the new pool's thread.
        """
        env_id = request.env_id
        is_native = simulators.is_native_env_id(env_id)
        is_unlisted = is_hosted_env(env_id) and env_id not in self._hosted_configs
        if is_unlisted or not (is_native or is_python_env(env_id)):
            raise OptionError(format_unknown_name("env", env_id[:80], self.env_ids))
        options = read_object(request.options_json, "options_json")
        requested_options = {name: getattr(request, name) for name in PoolOptions.model_fields}
        # Capping the thread count is safe, because trajectories do not depend on it.
        thread_count = min(request.threads or 1, os.cpu_count() or 1)
        pool_options = PoolOptions.parse(requested_options | {"threads": thread_count}, "open")
        create_env = self._create_native_env if is_native else self._create_python_env
        return create_env(request, options, pool_options, reserve)

    def _create_native_env(
        self,
        request: env_pb2.OpenRequest,
        options: Mapping[str, Any],
        pool_options: PoolOptions,
        reserve: ReserveCallback,
    ) -> OpenedEnv:
        """Create a native env.

        The reservation grows in stages, because the one-env probe also allocates rules and arrays.
        """
        env_id, plain, num_envs = request.env_id, request.plain, pool_options.num_envs
        description = f"{num_envs:,} envs of {env_id}"
        rules_bytes = estimate_rules_bytes(env_id, options)
        reserve(ResourceReservation(1, num_envs, rules_bytes), description)

        def reserve_batch(spec: EnvSpec, state_bytes: int) -> None:
            batch_bytes = estimate_batch_bytes(spec, num_envs, pool_options.threads, state_bytes)
            reserve(ResourceReservation(1, num_envs, rules_bytes + batch_bytes), description)

        overrides = {} if plain else simulators.get_simulator(env_id).cells_for_planes
        effective_options = {**options, **overrides}
        with LocalEnv(env_id, effective_options, PoolOptions()) as probe:
            reserve_batch(probe.spec, 0)
            probe.reset()
            reserve_batch(probe.spec, len(probe.snapshot()))
        spec = build_env_spec(env_id, options) if overrides else probe.spec
        spec_message = batches.build_spec_message(
            spec,
            None if plain else probe.spec,
            final_step=request.final_step,
            sparse=request.sparse,
        )
        self._require_messages_fit(spec, spec_message, num_envs)
        return OpenedEnv(LocalEnv(env_id, effective_options, pool_options), spec_message)

    def _create_python_env(
        self,
        request: env_pb2.OpenRequest,
        options: Mapping[str, Any],
        pool_options: PoolOptions,
        reserve: ReserveCallback,
    ) -> OpenedEnv:
        """Create a Python env, sharded over up to `pool_options.threads` worker processes."""
        env_id, num_envs = request.env_id, pool_options.num_envs
        config = self._hosted_configs.get(env_id)
        create_shard = (
            partial(create_hosted_env, env_id, config)
            if config
            else partial(create_enabled_env, env_id)
        )
        description = f"{num_envs:,} envs of {env_id}"
        max_envs = config.max_envs if config else self._limits.max_python_envs
        if num_envs > max_envs:
            limit = "that env's limit max_envs" if config else "the limit max_python_envs"
            raise LimitError(f"{description} exceed {limit} = {max_envs:,}")
        shard_options = split_pool_options(pool_options, pool_options.threads)
        reservation = ResourceReservation(1, num_envs, workers=len(shard_options))
        reserve(reservation, description)
        with ExitStack() as exit_stack:
            shards = [
                exit_stack.enter_context(create_shard(options, shard)) for shard in shard_options
            ]
            env = shards[0] if len(shards) == 1 else ShardedEnv(shards, pool_options)
            # Always use the plain encoding: third-party envs can exceed their declared bounds.
            spec_message = batches.build_spec_message(env.spec, final_step=request.final_step)
            memory_bytes = estimate_batch_bytes(env.spec, num_envs, pool_options.threads)
            reserve(reservation._replace(memory_bytes=memory_bytes), description)
            self._require_messages_fit(env.spec, spec_message, num_envs)
            exit_stack.pop_all()
        return OpenedEnv(env, spec_message, shards[0].repeatable)

    def _require_messages_fit(
        self, spec: EnvSpec, spec_message: env_pb2.Spec, num_envs: int
    ) -> None:
        """Raise LimitError if a batch of observations or actions could exceed `max_message_mb`."""
        batch_bytes = batches.create_codec(spec_message, num_envs).get_max_bytes(num_envs)
        choice_bytes = len(spec.heads) * spec.agents * batches.DISCRETE_ACTION_DTYPE.itemsize
        action_bytes = num_envs * (choice_bytes + sum_row_bytes(spec.controls))
        description = f"{num_envs:,} envs of {spec.env_id}"
        self._limits.require(
            "max_message_mb", round_up_to_megabytes(max(batch_bytes, action_bytes)), description
        )
