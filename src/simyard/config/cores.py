"""Counts the CPU cores that this process may use."""

import os
import sys
from pathlib import Path

from simyard.config.cgroups import read_cgroup_limits


def count_available_cores(root: Path = Path("/")) -> int:
    """Return the lowest of this process's CPU affinity and its cgroup quotas, and at least 1.

    A fractional quota is rounded down. `root` is the directory that contains `proc` and `sys`.
    """
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = read_cgroup_limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    return max(1, min([core_count, *(quota // period for quota, period in quotas)]))
