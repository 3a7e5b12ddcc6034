"""Estimates of a pool's memory, in bytes. A test compares them with the server's RSS."""

from collections.abc import Mapping
from typing import Any

from simyard import simulators
from simyard.envs.local import build_native_settings
from simyard.specs import EnvSpec, sum_row_bytes
from simyard.wire.objects import write_object

POOL_BYTES = 256 << 10  # its Python thread, its stream, its codec and its small tables
THREAD_BYTES = 64 << 10  # the used part of a native thread's stack, and its scratch buffers
BYTES_PER_SETTINGS_CHARACTER = 12  # as Python objects, in the spec and in the C++ rules
ENV_OVERHEAD_BYTES = 512  # random streams, counters and allocator overhead
ARRAY_COPIES = 6  # the step being written, its encoding, and the replies that carry it
STATE_COPIES = 6  # the env state, its replacement during a restore, and a snapshot in transit


def estimate_rules_bytes(env_id: str, options: Mapping[str, Any]) -> int:
    """Estimate a native pool's memory that is independent of `num_envs`, without creating it."""
    _, settings = build_native_settings(env_id, simulators.parse_options(env_id, options))
    settings_bytes = BYTES_PER_SETTINGS_CHARACTER * len(write_object(settings, "settings"))
    return settings_bytes + simulators.get_simulator(env_id).compute_table_bytes(settings)


def estimate_batch_bytes(
    spec: EnvSpec, num_envs: int, thread_count: int, state_bytes: int = 0
) -> int:
    """Estimate a pool's memory excluding its rules. `state_bytes` is one env's snapshot size."""
    row_bytes = sum_row_bytes(spec.fields)
    env_bytes = ENV_OVERHEAD_BYTES + ARRAY_COPIES * row_bytes + STATE_COPIES * state_bytes
    return POOL_BYTES + thread_count * THREAD_BYTES + num_envs * env_bytes
