"""Gymnasium envs stepped by simyard, compared with Gymnasium's own vector envs."""

from collections.abc import Iterator
from contextlib import chdir, closing
from tempfile import TemporaryDirectory

import gymnasium

import simyard
from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator

GYMNASIUM_IDS = ("CartPole-v1", "Pendulum-v1", "LunarLander-v3", "HalfCheetah-v5")
ACTION_BATCH_COUNT = 16  # sampled in advance, so that only stepping is timed
ROUND_COUNT = 5
# Gymnasium's vectorization mode and class, the cores that both sides may use, and the batch size.
BASELINES = (
    ("sync", "SyncVectorEnv", 1, 16),
    ("sync", "SyncVectorEnv", 1, 64),
    ("async", "AsyncVectorEnv", 2, 16),
)


def run_simyard(gymnasium_id: str, env_count: int, threads: int) -> WorkloadGenerator:
    """Step `gymnasium/ID` with random actions, in at most `threads` processes."""
    with simyard.make(f"gymnasium/{gymnasium_id}", num_envs=env_count, threads=threads) as env:
        env.reset()
        batches = [env.sample_actions() for _ in range(ACTION_BATCH_COUNT)]
        yield lambda: list(map(env.step, batches)), env_count * ACTION_BATCH_COUNT


def run_gymnasium(gymnasium_id: str, env_count: int, mode: str) -> WorkloadGenerator:
    """Step Gymnasium's vector env with random actions. Like simyard, it resets in the same step."""
    vector_options = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    with (
        TemporaryDirectory() as directory,
        chdir(directory),  # MuJoCo writes a log file to the working directory
        closing(gymnasium.make_vec(gymnasium_id, env_count, mode, vector_options)) as env,
    ):
        env.reset(seed=0)
        batches = [env.action_space.sample() for _ in range(ACTION_BATCH_COUNT)]
        yield lambda: list(map(env.step, batches)), env_count * ACTION_BATCH_COUNT


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and one row for each env and baseline."""
    yield build_header()
    for gymnasium_id in GYMNASIUM_IDS:
        for mode, baseline_name, cores, env_count in BASELINES:
            arguments = {"gymnasium_id": gymnasium_id, "env_count": env_count}
            yield compare_workloads(
                f"{env_count} of {gymnasium_id}, {cores} {'core' if cores == 1 else 'cores'}",
                Workload("python_envs:run_simyard", arguments | {"threads": cores}, cores),
                baseline_name,
                Workload("python_envs:run_gymnasium", arguments | {"mode": mode}, cores),
                round_count=ROUND_COUNT,
            )
