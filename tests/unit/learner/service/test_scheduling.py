"""Tests of the allocation of cores, memory and GPUs to queued runs."""

import os

import pytest

from simyard.config.cores import count_available_cores
from simyard_learner.service.scheduling import Allocation, Capacity, Demand, allocate_resources


@pytest.mark.parametrize(
    ("active_threads", "requested_threads", "expected_threads"),
    [
        ([], [4, 2, 2, 1], [4, 2, 2]),
        ([4], [6, 1], []),  # The second run must not overtake the first.
        ([], [12, 1], [12]),  # A run that exceeds the capacity trains alone.
        ([1], [12], []),
        ([], [None], [8]),
        ([], [None] * 3, [2, 3, 3]),
        ([2], [None, 2, None], [2, 2, 2]),
        ([5], [None] * 5, [1, 1, 1]),
        ([8], [None], []),
    ],
)
def test_eight_cores_are_allocated_in_order(active_threads, requested_threads, expected_threads):
    active = [Allocation(thread_count, 0) for thread_count in active_threads]
    allocations = allocate_resources(Capacity(8), active, list(map(Demand, requested_threads)))
    assert [allocation.thread_count for allocation in allocations] == expected_threads


def test_max_default_threads_limits_only_the_share():
    capacity = Capacity(16, max_default_threads=2)
    allocations = allocate_resources(capacity, [], [Demand(None), Demand(5)])
    assert [allocation.thread_count for allocation in allocations] == [2, 5]


def test_cores_that_a_small_run_cannot_use_go_to_the_others():
    allocations = allocate_resources(Capacity(8), [], [Demand(), Demand(max_threads=1)])
    assert [allocation.thread_count for allocation in allocations] == [7, 1]


def test_memory_limits_the_active_runs():
    capacity, demands = Capacity(8, memory_bytes=100), [Demand(1, 30)] * 4
    assert len(allocate_resources(capacity, [], demands)) == 3
    assert len(allocate_resources(capacity, [Allocation(1, 41)], demands)) == 1


@pytest.mark.parametrize(
    ("max_runs_per_gpu", "devices", "expected_indices"),
    [
        (1, ["auto", "cpu", "cuda", "auto"], [0, None, 1]),
        (1, ["cuda:1", "auto"], [1, 0]),
        (1, ["auto", "cuda:0"], [0]),
        (2, ["auto"] * 5, [0, 1, 0, 1]),
    ],
)
def test_each_run_gets_the_least_used_gpu(max_runs_per_gpu, devices, expected_indices):
    capacity = Capacity(8, gpu_count=2, max_runs_per_gpu=max_runs_per_gpu)
    allocations = allocate_resources(capacity, [], [Demand(1, 0, device) for device in devices])
    assert [allocation.gpu_index for allocation in allocations] == expected_indices


def test_gpu_run_leaves_cores_for_the_other_gpus():
    demands = [Demand(device="cpu"), Demand(device="auto")]
    capacity = Capacity(16, gpu_count=4)
    assert allocate_resources(capacity, [], demands[1:]) == [Allocation(4, 0, 0)]
    assert allocate_resources(capacity, [], demands) == [Allocation(12, 0), Allocation(4, 0, 0)]


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/a/b", {"a/cpu.max": "350000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        (
            "2:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"},
            4,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_cgroup_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, expected_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_available_cores(tmp_path) == expected_count
