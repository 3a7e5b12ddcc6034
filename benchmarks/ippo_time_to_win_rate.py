"""The time that IPPO needs to reach the final win rate of JaxMARL's IPPO."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.compare import PEERS_MALLOC_VARIABLES, PEERS_PYTHON, ROOT
from benchmarks.ippo import ENV_COUNT, ROLLOUT_STEPS, build_jaxmarl_recipe
from simyard_learner.config import run_config
from simyard_learner.config.recipe import Recipe, apply_overrides
from simyard_learner.training.trainer import Trainer

MAP_NAME, UPDATE_COUNT, SEED = "3m", 100, 0
WINDOW_EPISODES = 2000  # approximate number of recent training episodes in a win rate


def compute_win_rate(updates: list[tuple[int, int]]) -> float:
    """Return the win rate over recent episodes, given each update's (wins, episodes)."""
    wins, episodes = np.cumsum(updates[::-1], axis=0).T
    index = min(np.searchsorted(episodes, WINDOW_EPISODES), len(episodes) - 1)
    return float(wins[index] / max(episodes[index], WINDOW_EPISODES))


def train_jaxmarl() -> tuple[float, float]:
    """Train JaxMARL's IPPO. Return its seconds, excluding compilation, and its final win rate."""
    command = [
        PEERS_PYTHON,
        "-m",
        "benchmarks.peers.jaxmarl_ippo",
        MAP_NAME,
        str(UPDATE_COUNT),
        str(SEED),
    ]
    output = subprocess.check_output(
        command, cwd=ROOT, env=os.environ | PEERS_MALLOC_VARIABLES, text=True
    )
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("update ")]
    seconds = np.mean([float(row[0]) for row in rows[1:]]) * UPDATE_COUNT
    return float(seconds), compute_win_rate(
        [(int(wins), int(episodes)) for _, wins, episodes in rows]
    )


def train_simyard(values: dict[str, Any], target_rate: float) -> tuple[float, float, int]:
    """Train to `target_rate` or the end of the budget. Return the seconds, win rate and steps."""
    updates = [(0, 0)]
    with ExitStack() as stack:
        trainer = Trainer(Recipe.parse(values | {"seed": SEED}, "the benchmark"), None, stack)
        while trainer.progress < 1 and compute_win_rate(updates) < target_rate:
            wins = trainer.run_update()[1]["won"]
            updates.append((int(wins.sum()), len(wins)))
    return trainer.seconds, compute_win_rate(updates), trainer.steps


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, JaxMARL's row, and one row for each simyard configuration."""
    yield "trainer", "win rate", "env steps", "seconds", "fraction of JaxMARL's time"
    steps, threads = UPDATE_COUNT * ENV_COUNT * ROLLOUT_STEPS, min(2, len(os.sched_getaffinity(0)))
    peer_seconds, target_rate = train_jaxmarl()
    yield (
        f"JaxMARL, after {UPDATE_COUNT} updates",
        f"{target_rate:.1%}",
        f"{steps:,}",
        f"{peer_seconds:.0f}",
        "",
    )
    tuned = apply_overrides(
        run_config.load_builtin_recipe("ippo").values, {"device": "cpu", "threads": threads}
    )
    for label, values in {
        "simyard, with JaxMARL's network and settings": build_jaxmarl_recipe(
            MAP_NAME, device="cpu", threads=threads, steps=steps
        ),
        "simyard's `ippo` recipe": apply_overrides(
            tuned, {"env": f"battle/{MAP_NAME}", "steps": steps}
        ),
    }.items():
        seconds, rate, step_count = train_simyard(values, target_rate)
        time_ratio = seconds / peer_seconds
        yield (
            label,
            f"{rate:.1%}",
            f"{step_count:,}",
            f"{seconds:.0f}",
            f"**{time_ratio:.2f}**",
        )
