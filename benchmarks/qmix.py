"""QMIX's steps per second, compared with EPyMARL's on the same env and with the same settings."""

import os
from collections.abc import Iterator

from benchmarks.compare import Workload, build_header, compare_workloads
from simyard_learner.config import run_config
from simyard_learner.config.recipe import apply_overrides

DIRECTORY_VARIABLE = "SIMYARD_EPYMARL"  # the path of a checkout of EPyMARL
ROUND_SECONDS, ROUND_COUNT = 1.5, 5
WARM_UP_UPDATE_COUNT = 20  # so that the buffer holds a minibatch


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each map and thread count. Without EPyMARL, nothing."""
    directory = os.environ.get(DIRECTORY_VARIABLE)
    if not directory:
        print(f"{DIRECTORY_VARIABLE} is not set, so the suite qmix keeps its table")
        return
    yield build_header()
    rows = [("3s5z", 2, 2), ("3s5z", 2, 1), ("5m_vs_6m", 2, 2), ("MMM2", 2, 2), ("3s5z", 1, 1)]
    for map_name, cores, peer_thread_count in rows:
        recipe = apply_overrides(
            run_config.load_builtin_recipe("qmix-pymarl").values,
            {"env": f"battle/{map_name}", "device": "cpu"},
        )
        arguments = {"recipe": recipe, "warm_up_update_count": WARM_UP_UPDATE_COUNT}
        peer_arguments = {
            "directory": directory,
            "map_name": map_name,
            "thread_count": peer_thread_count,
        }
        yield compare_workloads(
            f"{map_name}, {'two cores' if cores == 2 else 'one core'}",
            Workload("workloads:run_training", arguments, cores),
            f"EPyMARL, {'two threads' if peer_thread_count == 2 else 'one thread'}",
            Workload("peers.epymarl_qmix:run_training", peer_arguments, cores),
            ROUND_SECONDS,
            ROUND_COUNT,
        )
