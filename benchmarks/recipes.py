"""Throughput of every built-in recipe through the CLI on one core."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.compare import format_rounded
from benchmarks.interfaces import SEED
from simyard_learner.config import run_config

MINUTES, EPISODE_COUNT = 0.05, 32  # a run always completes at least one update
RECIPE_OVERRIDES = {"minutes": MINUTES, "threads": 1, "seed": SEED, "device": "cpu"}


def measure_command(*arguments: object) -> tuple[float, float]:
    """Run `simyard` with `arguments`, and return its seconds and peak RSS in megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "simyard", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"command failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each built-in recipe."""
    yield (
        "recipe",
        "start-up seconds",
        "env steps/s",
        "`eval` seconds",
        "`report` seconds",
        "peak MB",
    )
    set_options = [f"--set={key}={value}" for key, value in RECIPE_OVERRIDES.items()]
    for name in run_config.RECIPES.list_names():
        with tempfile.TemporaryDirectory() as run_directory:
            train_cost = measure_command("train", name, "--out", run_directory, *set_options)
            last_record = json.loads(Path(run_directory, "history.json").read_text())[-1]
            eval_costs = [
                measure_command(subcommand, run_directory, "--episodes", EPISODE_COUNT)
                for subcommand in ("eval", "report")
            ]
        yield (
            f"`{name}`",
            f"{train_cost[0] - last_record['seconds']:.1f}",
            f"**{format_rounded(last_record['steps'] / last_record['seconds'])}**",
            *(f"{seconds:.1f}" for seconds, _ in eval_costs),
            f"{max(peak for _, peak in (train_cost, *eval_costs)):,.0f}",
        )
