"""Training that would not fit in memory is rejected with a LimitError."""

import numpy as np
import pytest
import torch

import simyard
from simyard_learner.algorithms.ppo import Ppo
from simyard_learner.training import memory
from tests.support.training import run_training

GIGABYTE = 1 << 30


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": GIGABYTE}),
        ("0::/pod/app", {"pod/memory.max": GIGABYTE, "pod/app/memory.max": "max"}),
        (
            "5:cpu:/other\n4:memory:/job",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": GIGABYTE,
            },
        ),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": GIGABYTE}),
    ],
)
def test_host_limit_is_lowest_cgroup_limit(tmp_path, membership, limits):
    files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    for name, value in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory.get_host_limit(tmp_path) == (GIGABYTE, "this container allows")


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("snake", {"num_envs": 4096, "rollout_steps": 1024}),
        ("snake", {"policy": {"width": 8192, "depth": 32}}),
        (
            "snake",
            {
                "num_envs": 65536,
                "start_states": {
                    "failure_fraction": 0.5,
                    "snapshot_interval": 1,
                    "max_steps_before_end": 1000,
                },
            },
        ),
        ("snake-article", {"num_envs": 512, "ppo": {"minibatch": 8192}}),
        ("bicnet-paper", {"ddpg": {"minibatch": 1_000_000, "buffer": 1000}}),
    ],
    ids=["rollout", "weights", "start_states", "ppo_activations", "ddpg_activations"],
)
def test_run_exceeding_container_limit_is_rejected(tmp_path, monkeypatch, recipe, overrides):
    limit = memory.MemoryLimit(GIGABYTE, "this container allows")
    monkeypatch.setattr(memory, "get_host_limit", lambda: limit)
    with pytest.raises(simyard.LimitError, match=r"container allows 1\.0 GB"):
        run_training(tmp_path / "run", recipe, **overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("allocate", [np.ones, torch.ones])
def test_failed_allocation_is_limit_error(tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(Ppo, "update", lambda *_: allocate(1 << 50))
    with pytest.raises(simyard.LimitError, match="ran out of memory"):
        run_training(tmp_path / "run")
