"""Decides which queued runs start, and allocates cores, memory and GPUs to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from simyard.envs.base import MAX_THREADS


@dataclass(frozen=True)
class Capacity:
    """The resources that a learner's active runs may reserve in total."""

    core_count: int = 1
    memory_bytes: int = 0
    gpu_count: int = 0
    max_runs_per_gpu: int = 1
    max_default_threads: int = MAX_THREADS

    def list_usable_gpus(self, device: str) -> list[int]:
        """Return the indices of the GPUs that a recipe's `device` accepts."""
        return [
            index for index in range(self.gpu_count) if device in ("auto", "cuda", f"cuda:{index}")
        ]


@dataclass(frozen=True)
class ResourceEstimate:
    """What a dry run of a recipe measured."""

    host_bytes: int
    max_threads: int  # The most threads that its work can keep busy on a CPU.


@dataclass(frozen=True)
class Demand:
    """What a run needs. The defaults are the least that any run needs."""

    thread_count: int | None = None  # None requests a share of the free cores.
    memory_bytes: int = 0
    device: str = "cpu"
    max_threads: int = MAX_THREADS  # Limits the share of a run on a CPU.


@dataclass(frozen=True)
class Allocation:
    """What an active run has reserved."""

    thread_count: int
    memory_bytes: int
    gpu_index: int | None = None


def allocate_resources(
    capacity: Capacity, active: Sequence[Allocation], demands: Sequence[Demand]
) -> list[Allocation]:
    """Return allocations for the longest prefix of `demands` that fits beside the `active` runs.

    No run overtakes another, so a large run cannot starve. One that exceeds the whole capacity
    starts once no other is active. The cores that remain free are divided equally among the
    starting runs that have no `thread_count`.
    """
    allocations: list[Allocation] = []
    for demand in demands:
        allocation = _allocate_minimum(capacity, [*active, *allocations], demand)
        if allocation is None:
            break
        allocations.append(allocation)

    free_core_count = capacity.core_count - _count_threads([*active, *allocations])
    indices = [index for index in range(len(allocations)) if demands[index].thread_count is None]
    limits = {index: _get_share_limit(capacity, demands[index]) for index in indices}
    # The lowest limits come first, so that the other runs get the cores that those cannot use.
    indices.sort(key=limits.__getitem__)
    for position, index in enumerate(indices):
        equal_share = 1 + max(0, free_core_count) // (len(indices) - position)
        thread_count = min(equal_share, limits[index])
        allocations[index] = replace(allocations[index], thread_count=thread_count)
        free_core_count -= thread_count - 1
    return allocations


def _allocate_minimum(
    capacity: Capacity, active: Sequence[Allocation], demand: Demand
) -> Allocation | None:
    """Return the smallest allocation that satisfies `demand`, or None if it does not fit."""
    used_gpus = [allocation.gpu_index for allocation in active]
    gpu_index = min(capacity.list_usable_gpus(demand.device), key=used_gpus.count, default=None)
    allocation = Allocation(demand.thread_count or 1, demand.memory_bytes, gpu_index)
    combined = [*active, allocation]
    fits = (
        _count_threads(combined) <= capacity.core_count
        and sum(other.memory_bytes for other in combined) <= capacity.memory_bytes
        and (gpu_index is None or used_gpus.count(gpu_index) < capacity.max_runs_per_gpu)
    )
    return allocation if fits or not active else None


def _get_share_limit(capacity: Capacity, demand: Demand) -> int:
    """Return the largest share of cores for a run. A GPU run leaves cores for the other GPUs."""
    if not capacity.list_usable_gpus(demand.device):
        return min(capacity.max_default_threads, demand.max_threads)
    cores_per_gpu_run = capacity.core_count // (capacity.gpu_count * capacity.max_runs_per_gpu)
    return min(capacity.max_default_threads, max(1, cores_per_gpu_run))


def _count_threads(allocations: Sequence[Allocation]) -> int:
    return sum(allocation.thread_count for allocation in allocations)
