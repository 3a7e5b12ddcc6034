"""The host's memory limit, and the measurements and checks that memory estimates share."""

import os
import resource
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simyard.config.cgroups import read_cgroup_limits
from simyard.envs.base import PoolOptions
from simyard.envs.local import LocalEnv, build_env_spec
from simyard.errors import LimitError
from simyard.simulators.python_envs import is_python_env
from simyard.specs import sum_row_bytes

GIGABYTE = 1 << 30
MAX_UNCHECKED_ENVS = 4096  # smaller batches skip the check, which constructs temporary envs


class MemoryLimit(NamedTuple):
    """An amount of memory, and a phrase that says what imposes it."""

    byte_count: int
    origin: str


def get_host_limit(root: Path = Path("/")) -> MemoryLimit:
    """Return the lowest of the machine's memory and the limits on this process.

    `root` is the directory that contains `proc` and `sys`.
    """
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [MemoryLimit(physical_bytes, "this machine has")]
    for (size,) in read_cgroup_limits(root, "memory", ["memory.limit_in_bytes"], "memory.max"):
        limits.append(MemoryLimit(size, "this container allows"))
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        soft_limit, _ = resource.getrlimit(kind)
        if soft_limit != resource.RLIM_INFINITY:
            limits.append(MemoryLimit(soft_limit, "this process's ulimit allows"))
    return min(limits)


def check_memory_limit(byte_count: int, limit: MemoryLimit, subject: str, hint: str) -> None:
    """Raise LimitError if `byte_count` exceeds `limit`.

    `subject` precedes the size in the message, as in "training would take about". `hint` says which
    settings to lower.
    """
    if byte_count > limit.byte_count:
        raise LimitError(
            f"{subject} {byte_count / GIGABYTE:,.1f} GB of memory, but {limit.origin}"
            f" {limit.byte_count / GIGABYTE:,.1f} GB; {hint}"
        )


def measure_snapshot_bytes(env_id: str, options: Mapping[str, Any]) -> int:
    """Return the size of one env's snapshot after a reset, by constructing a temporary env.

    It is 0 for a Python env, of which a run takes no snapshots.
    """
    if is_python_env(env_id):
        return 0
    with LocalEnv(env_id, options, PoolOptions()) as env:
        env.reset()
        return len(env.snapshot())


def check_batch_fits(env_id: str, options: Mapping[str, Any], num_envs: int) -> None:
    """Raise LimitError if the env states and one step's arrays alone exceed the host's limit."""
    if num_envs <= MAX_UNCHECKED_ENVS:
        return
    step_bytes = sum_row_bytes(build_env_spec(env_id, options).step_fields)
    byte_count = num_envs * (measure_snapshot_bytes(env_id, options) + step_bytes)
    subject = f"num_envs = {num_envs:,} of {env_id} needs at least"
    check_memory_limit(byte_count, get_host_limit(), subject, "lower num_envs")
