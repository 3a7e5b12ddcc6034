"""Checks and times training on a GPU: against JaxMARL on that GPU, and against one CPU core."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from benchmarks.compare import (
    ROOT,
    Workload,
    build_header,
    format_comparison,
    measure_rounds,
    wait_until_ready,
)
from benchmarks.ippo import build_jaxmarl_recipe
from simyard_learner.config import run_config
from simyard_learner.config.recipe import apply_overrides

ROUND_SECONDS, ROUND_COUNT = 0.5, 3
LARGE_SNAKE_BATCH = {"num_envs": 65536, "rollout_steps": 32, "ppo": {"minibatch": 131072}}


class Comparison(NamedTuple):
    """One row of the table."""

    description: str
    workload: Workload
    baseline_name: str
    baseline: Workload


def build_training_workload(recipe: str, **overrides: Any) -> Workload:
    """Return the workload that trains the built-in `recipe` with `overrides`."""
    values = apply_overrides(run_config.load_builtin_recipe(recipe).values, overrides)
    return Workload("workloads:run_training", {"recipe": values})


def list_jaxmarl_comparisons() -> Iterator[Comparison]:
    """Yield IPPO's rows, with the same network, batch and epochs on both sides."""
    for map_name in ("3m", "5m_vs_6m", "27m_vs_30m"):
        for env_count in (128, 1024):
            recipe = build_jaxmarl_recipe(map_name, env_count, device="cuda")
            peer_arguments = {"name": map_name, "platform": "cuda", "env_count": env_count}
            yield Comparison(
                f"`ippo-jaxmarl`, {map_name}, {env_count:,} envs",
                Workload("workloads:run_training", {"recipe": recipe}),
                "JaxMARL",
                Workload("peers.jaxmarl_ippo:run_training", peer_arguments),
            )


def list_recipe_comparisons() -> Iterator[Comparison]:
    """Yield each system's recipe with its own settings, and Snake with a large batch."""
    rows: list[tuple[str, str, dict[str, Any]]] = [
        (f"`{name}`", name, {})
        for name in ("bicnet", "snake", "hatt", "five", "fbts", "snake-quick")
    ]
    rows.append(("`snake-quick`, 65,536 envs", "snake-quick", LARGE_SNAKE_BATCH))
    for description, name, overrides in rows:
        yield Comparison(
            description,
            build_training_workload(name, device="cuda", **overrides),
            "one CPU core, eager",
            build_training_workload(name, device="cpu", threads=1, execution={"compile": False}),
        )


def measure_comparisons(comparisons: list[Comparison]) -> Iterator[tuple[str, ...]]:
    """Start every workload at once, so that they compile in parallel, then time each pair."""
    with ExitStack() as stack:
        pairs = [
            [
                stack.enter_context(workload.start_process())
                for workload in (row.workload, row.baseline)
            ]
            for row in comparisons
        ]
        wait_until_ready([process for pair in pairs for process in pair])
        for row, (process, baseline_process) in zip(comparisons, pairs, strict=True):
            rounds = measure_rounds(process, baseline_process, ROUND_SECONDS, ROUND_COUNT)
            yield format_comparison(row.description, row.baseline_name, rounds)


def generate_table() -> Iterator[tuple[str, ...]]:
    """Run the GPU tests, then yield the header and the rows. Without a GPU, yield nothing."""
    if not torch.cuda.is_available():
        print("no GPU is available, so the suite gpu keeps its table")
        return
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "--noconftest",
            "--numprocesses=auto",
            "-m",
            "gpu",
            "tests/gpu",
        ],
        cwd=ROOT,
        check=True,
    )
    yield build_header()
    yield from measure_comparisons(list(list_jaxmarl_comparisons()))
    yield from measure_comparisons(list(list_recipe_comparisons()))
