"""PPO's throughput, compared with Stable-Baselines3's, and over gRPC compared with in process."""

from collections.abc import Iterator
from typing import Any

from benchmarks.compare import Workload, build_header, compare_workloads
from simyard_learner.config import run_config
from simyard_learner.config.recipe import apply_overrides

ROUND_SECONDS = 1.5  # long enough for several updates


def build_recipe_values(**overrides: Any) -> dict[str, Any]:
    """Return the values of `snake-quick` compiled for one CPU thread, with `overrides` applied."""
    return apply_overrides(
        run_config.load_builtin_recipe("snake-quick").values,
        {"device": "cpu", "threads": 1, "execution": {"compile": True}} | overrides,
    )


def build_matched_recipe(
    policy: dict[str, Any], env_count: int, rollout_steps: int, minibatch: int, epochs: int
) -> dict[str, Any]:
    """Return recipe values that Stable-Baselines3's PPO can reproduce."""
    ppo = {"minibatch": minibatch, "epochs": epochs}
    values = build_recipe_values(
        policy=policy, num_envs=env_count, rollout_steps=rollout_steps, ppo=ppo
    )
    return values | {"optimiser": {}}  # plain Adam, at the same learning rate


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each comparison."""
    yield build_header()
    window_policy, small_mlp = {"kind": "window"}, {"kind": "mlp", "width": 64}
    configurations = {
        "`snake-quick`'s network and batch": build_matched_recipe(window_policy, 512, 128, 4096, 1),
        "the same network; the article's 32 x 256 steps, minibatch 1,024, 4 epochs": (
            build_matched_recipe(window_policy, 32, 256, 1024, 4)
        ),
        "a 64 x 2 MLP; 8 x 256 steps; Stable-Baselines3's defaults: minibatch 64, 10 epochs": (
            build_matched_recipe(small_mlp, 8, 256, 64, 10)
        ),
    }
    rows = [(description, values, 1) for description, values in configurations.items()]
    rows.append(("the first row with two threads on each side", rows[0][1] | {"threads": 2}, 2))
    for description, values, cores in rows:
        workload = Workload("workloads:run_training", {"recipe": values}, cores)
        peer = Workload("peers.sb3_ppo:run_training", {"recipe": values}, cores)
        yield compare_workloads(description, workload, "Stable-Baselines3", peer, ROUND_SECONDS)
    for description, (_, values, *_) in zip(
        ("the first row", "the second row"), rows, strict=False
    ):
        workload = Workload("workloads:run_training", {"recipe": values}, cores=1)
        peer = Workload("peers.sb3_ppo:run_training", {"recipe": values, "use_kernels": False}, 1)
        yield compare_workloads(
            description,
            workload,
            "Stable-Baselines3 with torch's layers",
            peer,
            ROUND_SECONDS,
        )
    remote, local = (
        Workload("workloads:run_training", {"recipe": build_recipe_values(), "remote": is_remote})
        for is_remote in (True, False)
    )
    yield compare_workloads("`snake-quick` over gRPC", remote, "in process", local, ROUND_SECONDS)
