"""Agent decisions per second of capcoal and delivcoal, in process on one core."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import simyard

ENV_COUNT, ROUND_COUNT, STEP_COUNT = 64, 5, 2000
CASES: list[tuple[str, dict[str, Any]]] = [
    ("capcoal", {}),
    ("capcoal", {"agents": 15, "tasks": 20, "skills": 5, "species": 5, "max_need": 2}),
    *(("delivcoal", {"reconfiguration": mode}) for mode in ("event", "legacy", "hierarchical")),
]


def measure_rates(env: simyard.VectorEnv) -> tuple[float, float]:
    """Return env steps and decisions per second with random actions. Only active agents count."""
    start = time.process_time()
    active_masks = [env.step(env.sample_actions()).active for _ in range(STEP_COUNT)]
    seconds = time.process_time() - start
    return ENV_COUNT * STEP_COUNT / seconds, sum(mask.sum() for mask in active_masks) / seconds


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each of CASES."""
    yield "env", "options", "env steps/s", "decisions/s"
    for env_id, options in CASES:
        with simyard.make(env_id, num_envs=ENV_COUNT, **options) as env:
            env.reset()
            rounds = [measure_rates(env) for _ in range(ROUND_COUNT)]
        step_rate, decision_rate = map(statistics.median, zip(*rounds, strict=True))
        yield (
            env_id,
            ", ".join(f"{key}={value}" for key, value in options.items()),
            f"{round(step_rate, -3):,.0f}",
            f"**{round(decision_rate, -3):,.0f}**",
        )
