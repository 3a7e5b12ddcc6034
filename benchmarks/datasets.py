"""Recording a battle dataset, compared with stepping the same battle in process."""

import tempfile
from collections.abc import Iterator

from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator

ENV_COUNT = 256
# Each case is a target, a map and the number of episodes in one file.
CASES = (
    ("random", "3m", 8192),
    ("random", "3s5z", 1024),
    ("scripted/focus-fire", "3s5z", 1024),
    ("random", "27m_vs_30m", 128),
)


def run_recording(target_name: str, env_id: str, episodes: int) -> WorkloadGenerator:
    """Record the same file repeatedly, in the temporary directory."""
    from simyard.datasets.recording import DatasetConfig, record_dataset
    from simyard.store import StorePath
    from simyard.targets import load_target

    target, config = load_target(target_name, env_id, {}), DatasetConfig(episodes=episodes)
    with tempfile.TemporaryDirectory() as directory:
        path = StorePath.from_location(directory) / "benchmark.h5"

        def record_file() -> int:
            step_count = record_dataset(target, config, path).step_count
            path.remove()
            return step_count

        yield record_file, record_file()


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each case, in env steps per second on one core."""
    yield build_header()
    for target_name, map_name, episodes in CASES:
        env_id = f"battle/{map_name}"
        arguments = {"target_name": target_name, "env_id": env_id, "episodes": episodes}
        env_arguments = {"env_id": env_id, "num_envs": ENV_COUNT, "threads": 1}
        yield compare_workloads(
            f"`{target_name}` on {map_name}",
            Workload("datasets:run_recording", arguments, cores=1),
            "the env alone",
            Workload("workloads:run_random_actions", env_arguments, cores=1),
        )
