"""Battles in process: against SMAX on each map that it has, and through SMAC's interface."""

from collections.abc import Iterator

import numpy as np

from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.smac import StarCraft2Env

ENVS = 256
# Each map with SMAX's batch size. Larger ones are slower, since its arrays outgrow the cache.
MAPS = {
    "3m": 64,
    "8m": 64,
    "25m": 16,
    "5m_vs_6m": 64,
    "10m_vs_11m": 64,
    "27m_vs_30m": 16,
    "2s3z": 64,
    "3s5z": 64,
    "3s5z_vs_3s6z": 64,
    "3s_vs_5z": 64,
    "6h_vs_8z": 64,
}


def smac_class(name: str) -> WorkloadGenerator:
    """What PyMARL's runner asks for in each step. Each agent takes a random legal action."""
    env, draws = StarCraft2Env(name, seed=0), np.random.default_rng(0)
    env.reset()

    def call() -> None:
        env.get_obs(), env.get_state()
        masks = np.array(env.get_avail_actions())
        if env.step((masks * draws.random(masks.shape)).argmax(axis=1))[1]:
            env.reset()

    yield call, 1


def smax(name: str, envs: int) -> Workload:
    return Workload("peers.smax:run_random_actions", {"name": name, "envs": envs}, cores=1)


def generate_table() -> Iterator[tuple[str, ...]]:
    yield build_header()
    for name, envs in MAPS.items():
        arguments = {"env_id": f"battle/{name}", "num_envs": ENVS}
        ours = Workload("workloads:run_random_actions", arguments, cores=1)
        yield compare_workloads(name, ours, f"SMAX, {envs:,} envs", smax(name, envs))
    ours = Workload("battle:smac_class", {"name": "3m"}, cores=1)
    yield compare_workloads(
        "3m, one `StarCraft2Env`", ours, "SMAX, one env, scanned", smax("3m", 1)
    )
