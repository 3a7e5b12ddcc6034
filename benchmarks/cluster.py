"""Training throughput of two ranks on two cores, compared with one rank on one core."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.delay import start_delay_proxy
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess

WORKER_RANK_SCRIPT = """
import sys
from simyard_learner.distributed import ranks
from simyard_learner.training import data_parallel
with ranks.open_process_group(sys.argv[1]):
    data_parallel.run_worker(None)
"""


def build_cpu_recipe(name: str, overrides: dict[str, Any]) -> Any:
    """Build the built-in recipe `name` for one CPU thread, with `overrides` applied."""
    from simyard_learner.config import run_config

    return run_config.build_recipe(
        run_config.load_builtin_recipe(name), {"device": "cpu", "threads": 1} | overrides
    )


def run_training(
    name: str, overrides: dict[str, Any], round_trip_seconds: float | None = None
) -> WorkloadGenerator:
    """Run training updates in process or, if `round_trip_seconds` is set, against an env server."""
    from simyard_learner.training.trainer import Trainer

    with ExitStack() as stack:
        address = (
            None
            if round_trip_seconds is None
            else stack.enter_context(ServiceProcess("serve")).address
        )
        if address and round_trip_seconds:
            address = stack.enter_context(start_delay_proxy(address, round_trip_seconds / 2))
        recipe = build_cpu_recipe(name, overrides)
        yield Trainer(recipe, address, stack).run_update, recipe.num_envs * recipe.rollout_steps


def run_two_ranks(name: str, overrides: dict[str, Any]) -> WorkloadGenerator:
    """Run data-parallel training updates on two ranks."""
    from simyard_learner.distributed import ranks
    from simyard_learner.training import data_parallel

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with ExitStack() as stack:
        rendezvous_url = (
            f"file://{stack.enter_context(tempfile.TemporaryDirectory())}/a?world_size=2"
        )
        command = [sys.executable, "-c", WORKER_RANK_SCRIPT, f"{rendezvous_url}&rank=1"]
        stack.enter_context(subprocess.Popen(command))
        stack.enter_context(ranks.open_process_group(f"{rendezvous_url}&rank=0"))
        recipe = build_cpu_recipe(name, overrides)
        yield (
            data_parallel.MainRankTrainer(recipe, None, stack).run_update,
            recipe.num_envs * recipe.rollout_steps,
        )


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each recipe and batch size."""
    yield build_header()
    for name, overrides in (("snake-quick", {}), ("bicnet", {"env": "battle/2s3z"})):
        recipe = build_cpu_recipe(name, overrides)
        doubled = {"num_envs": 2 * recipe.num_envs, "ppo": {"minibatch": 2 * recipe.ppo.minibatch}}
        one_rank = Workload("cluster:run_training", {"name": name, "overrides": overrides}, cores=1)
        for label, batch_overrides in (("each with", doubled), ("sharing", {})):
            two_ranks = Workload(
                "cluster:run_two_ranks",
                {"name": name, "overrides": overrides | batch_overrides},
                cores=2,
            )
            description = f"two ranks on two cores, {label} `{name}`'s batch"
            yield compare_workloads(
                description, two_ranks, "one rank on one core", one_rank, seconds=1.0
            )
