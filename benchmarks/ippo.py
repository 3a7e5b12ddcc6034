"""IPPO's steps per second, compared with JaxMARL's at the same network, batch size and epochs."""

from collections.abc import Iterator
from typing import Any

from benchmarks.compare import Workload, build_header, compare_workloads
from simyard_learner.config import run_config
from simyard_learner.config.recipe import apply_overrides

ENV_COUNT, ROLLOUT_STEPS, MINIBATCH_COUNT = 128, 128, 4
ROUND_SECONDS = 1.0  # long enough for at least one update


def build_jaxmarl_recipe(
    map_name: str, env_count: int = ENV_COUNT, **overrides: Any
) -> dict[str, Any]:
    """Return the values of the recipe `ippo-jaxmarl` for a map and a batch size."""
    ppo = {"minibatch": env_count * ROLLOUT_STEPS // MINIBATCH_COUNT}
    changes = {"env": f"battle/{map_name}", "num_envs": env_count, "ppo": ppo}
    return apply_overrides(
        run_config.load_builtin_recipe("ippo-jaxmarl").values, changes | overrides
    )


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each map and core count."""
    yield build_header()
    for map_name, cores in (("3m", 2), ("5m_vs_6m", 2), ("3m", 1)):
        recipe = build_jaxmarl_recipe(
            map_name, device="cpu", threads=cores, execution={"compile": True}
        )
        workload = Workload("workloads:run_training", {"recipe": recipe}, cores)
        peer = Workload(
            "peers.jaxmarl_ippo:run_training", {"name": map_name, "platform": "cpu"}, cores
        )
        description = f"{map_name}, {'two cores' if cores == 2 else 'one core'}"
        yield compare_workloads(description, workload, "JaxMARL", peer, ROUND_SECONDS)
