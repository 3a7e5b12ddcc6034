"""Vectorized envs that run in this process or on an env server."""

from collections.abc import Sequence
from typing import Any

from simyard import simulators
from simyard.envs.base import (
    DEFAULT_WAIT_SECONDS,
    ConnectionOptions,
    PoolOptions,
    VectorEnv,
    describe_value,
)
from simyard.envs.local import open_env
from simyard.envs.memory import check_batch_fits
from simyard.errors import OptionError, UnknownOptionError, format_unknown_name
from simyard.simulators.python_envs import is_hosted_env

__all__ = ["VectorEnv", "make"]


def make(
    env_id: str,
    *,
    num_envs: int = 1,
    seed: int = 0,
    threads: int = 1,
    first_slot: int = 0,
    address: str | Sequence[str] | None = None,
    token: str | None = None,
    wait: float = DEFAULT_WAIT_SECONDS,
    **options: Any,
) -> VectorEnv:
    """Create a batch of envs in this process or, with `address="HOST:PORT"`, on an env server.

    The batch has `num_envs` slots, each with one env, and `threads` threads step it. A slot's
    trajectory depends only on `seed`, the slot's number and its actions. Slots are numbered from
    `first_slot`, so several batches with one seed behave as one larger batch.

    Other keyword arguments are the env's options, which `simyard envs ID` lists. For `gymnasium/ID`
    and `pettingzoo/MODULE` they go to the env's factory, and `threads` limits the processes.

    With several addresses, in a list or joined by commas, the slots are sharded across the servers.
    If a server fails and another responds at its address within `wait` seconds, the same episodes
    continue there. `token` is for servers that require one; it defaults to $SIMYARD_TOKEN.
    """
    if not isinstance(env_id, str) or not env_id.isprintable():
        raise OptionError(
            f"make: env_id must be a string such as 'snake', not {describe_value(env_id)}"
        )
    connection = ConnectionOptions.parse({"token": token, "wait": wait}, "make")
    pool_arguments = {
        "num_envs": num_envs,
        "seed": seed,
        "threads": threads,
        "first_slot": first_slot,
    }
    pool = PoolOptions.parse(pool_arguments, "make")
    options_class = _find_options_class(env_id)
    if options_class:
        known_names = {*options_class.model_fields, *pool_arguments, "address", "token", "wait"}
        unknown_names = options.keys() - known_names - options_class.RENAMED_KEYS.keys()
        if unknown_names:
            name = min(unknown_names)
            raise UnknownOptionError(
                f"{env_id}: {format_unknown_name('option', name, known_names)}", name
            )
    options = simulators.read_files(env_id, options)
    if address is None:
        check_batch_fits(env_id, options, pool.num_envs)
        return open_env(env_id, options, pool)
    from simyard.envs.remote.env import connect  # in-process programs never load gRPC

    return connect(env_id, options, pool, address, connection)


def _find_options_class(env_id: str) -> type[simulators.EnvOptions] | None:
    """Return the options class of `env_id`, or None if it may have any option."""
    if simulators.is_native_env_id(env_id):
        return simulators.get_options_class(env_id)
    return simulators.EnvOptions if is_hosted_env(env_id) else None
