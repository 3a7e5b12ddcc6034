"""A batch of native simulators in this process, and the choice of the class for an env id."""

import base64
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from simyard import _native, simulators
from simyard.env_access import HOSTED_ADDRESS_VARIABLE, Role, get_role
from simyard.envs.base import (
    DEFAULT_WAIT_SECONDS,
    ConnectionOptions,
    PoolOptions,
    ResetOptions,
    VectorEnv,
)
from simyard.envs.copyable import CopyableEnv
from simyard.errors import OptionError
from simyard.registry import ENVS
from simyard.simulators.python_envs import authorize_options, is_hosted_env, is_python_env
from simyard.specs import Array, Buffers, EnvSpec, Field


class LocalEnv(CopyableEnv):
    """A VectorEnv that steps a native pool of simulators in this process."""

    def __init__(self, env_id: str, options: Mapping[str, Any], pool: PoolOptions) -> None:
        if is_python_env(env_id):
            raise OptionError(f"{env_id} is a Python env, but this needs a built-in simulator")
        env_options = simulators.parse_options(env_id, options)
        self._pool = _native.Pool(
            *build_native_settings(env_id, env_options),
            num_envs=pool.num_envs,
            seed=pool.seed,
            first_slot=pool.first_slot,
            threads=pool.threads,
            max_steps=env_options.max_steps,
        )
        fields = tuple(
            Field(
                field.name, field.dtype, tuple(field.shape), field.low, field.high, field.per_agent
            )
            for field in self._pool.fields
        )
        spec = EnvSpec(
            env_id,
            self._pool.version,
            env_options.model_dump(mode="json"),
            fields,
            rewards_dead_agents=simulators.get_simulator(env_id).rewards_dead_agents(env_options),
        )
        super().__init__(spec, pool.num_envs)
        self._pool_options = pool
        self._step_arrays: list[Array] = []

    def enable_encoded_steps(self, codec: _native.Codec) -> _native.Pool:
        """Set the codec of the native pool's `step_encoded`, and return the pool, for a server."""
        self._pool.set_codec(codec)
        return self._pool

    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]:
        arrays = self._pool.reset(seed, out)
        self._started = True
        return arrays

    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None:
        self._step_arrays = []
        try:
            # The result is an output parameter, because an interrupt could discard a return value.
            self._pool.step(actions, paused, out, self._step_arrays)
        finally:
            self._in_flight = self._step_arrays != []

    def _receive(self) -> list[Array]:
        return self._step_arrays

    def _sample(self) -> list[Array]:
        return self._pool.sample()

    def _snapshot(self, slots: Array) -> bytes:
        return self._pool.snapshot(slots)

    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]:
        arrays = self._pool.restore(
            snapshot, slots, reset_options.seed, reset_options.max_steps, out
        )
        self._started = True
        return arrays

    def _draw(self, slot: int | None) -> bytes:
        return self._pool.draw_background() if slot is None else self._pool.draw_frame(slot)

    def _close(self) -> None:
        del self._pool, self._step_arrays

    def select_final_frames(self, flags: bytes) -> None:
        """Keep the final frames of the envs whose byte in `flags` is not 0."""
        self._pool.select_final_frames(flags)
        super().select_final_frames(flags)

    def get_final_frames(self) -> Mapping[int, bytes]:
        """Return, by slot, the selected final frames of the last step."""
        return self._pool.get_final_frames()

    def _create_factory(self) -> Callable[[], "LocalEnv"]:
        return partial(LocalEnv, self.spec.env_id, self.spec.options, self._pool_options)

    def _get_sampler_state(self) -> tuple[int, int]:
        return self._pool.sampler_state

    def _set_sampler_state(self, state: tuple[int, int]) -> None:
        self._pool.sampler_state = state


def build_native_settings(
    env_id: str, options: simulators.EnvOptions
) -> tuple[str, dict[str, Any]]:
    """Return the simulator's name in C++, and the settings that it reads."""
    name, variant = simulators.parse_env_id(env_id)
    return name, simulators.SIMULATORS[name].build_settings(variant, options)


def open_env(env_id: str, options: Mapping[str, Any], pool: PoolOptions) -> VectorEnv:
    """Create a native or a Python env on this machine, or open a hosted env on its server."""
    if not is_python_env(env_id):
        return LocalEnv(env_id, options, pool)
    if is_hosted_env(env_id):
        return _connect_to_hosted_env(env_id, options, pool)
    env_options = authorize_options(env_id, options)
    factory = ENVS.get(env_id)
    if isinstance(factory, type) and issubclass(factory, VectorEnv):
        return ENVS[env_id](env_id, options, pool)  # type: ignore[no-any-return]
    from simyard.envs.python.definitions import WorkerSettings, define_env
    from simyard.envs.python.env import PythonEnv

    worker_count = env_options.workers
    if worker_count and get_role() is not Role.USER:
        worker_count = min(worker_count, os.cpu_count() or 1)
    return PythonEnv(define_env(env_id, env_options), pool, WorkerSettings(worker_count))


def build_env_spec(env_id: str, options: Mapping[str, Any]) -> EnvSpec:
    """Return the spec of `env_id` with `options`, by constructing a temporary env."""
    with open_env(env_id, options, PoolOptions()) as env:
        return env.spec


def encode_hosted_spec(spec: EnvSpec) -> str:
    """Return a hosted env's spec as text for a checkpoint. Any other spec can be rebuilt."""
    if not is_hosted_env(spec.env_id):
        return ""
    from simyard.wire.batches import build_spec_message

    return base64.b64encode(build_spec_message(spec).SerializeToString()).decode()


def build_stored_env_spec(env_id: str, options: Mapping[str, Any], hosted_spec: str) -> EnvSpec:
    """Return the spec of `env_id`: from `hosted_spec`, if only that can supply it.

    `hosted_spec` is a result of `encode_hosted_spec`. It serves where no hosted address is set.
    """
    if hosted_spec and not os.environ.get(HOSTED_ADDRESS_VARIABLE):
        from simyard.v1.env_pb2 import Spec
        from simyard.wire.batches import read_spec

        spec = read_spec(Spec.FromString(base64.b64decode(hosted_spec)))
        if spec.env_id == env_id:
            return replace(spec, options=simulators.parse_options(env_id, options).model_dump())
    return build_env_spec(env_id, options)


def _connect_to_hosted_env(env_id: str, options: Mapping[str, Any], pool: PoolOptions) -> VectorEnv:
    address = os.environ.get(HOSTED_ADDRESS_VARIABLE)
    if not address:
        raise OptionError(
            f"{env_id} runs only on an env server that lists it; name that server with"
            " --hosted-address on the command or service that plays it, or in Python with"
            f" address= or ${HOSTED_ADDRESS_VARIABLE}"
        )
    from simyard.envs.remote.env import connect  # in-process programs never load gRPC

    connection = ConnectionOptions(token=None, wait=DEFAULT_WAIT_SECONDS)
    return connect(env_id, options, pool, address, connection)
