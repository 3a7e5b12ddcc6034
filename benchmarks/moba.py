"""Hero steps per second of both MOBA modes, in process on one core, with full observations."""

import statistics
import time
from collections.abc import Iterator

import simyard

ROUND_COUNT = 5
# (env id, opponent, env count, steps per round)
CASES = [
    ("moba/1v1", "bot", 256, 600),
    ("moba/5v5", "easy", 64, 500),
    ("moba/5v5", "agent", 64, 500),
]


def measure_rate(env: simyard.VectorEnv, step_count: int) -> float:
    """Return hero steps per second with random actions. Only agent-controlled heroes count."""
    start = time.process_time()
    for _ in range(step_count):
        env.step(env.sample_actions())
    return env.num_envs * env.spec.agents * step_count / (time.process_time() - start)


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each of CASES."""
    yield "env", "opponent", "batch size", "observation bytes per hero", "hero steps/s"
    for env_id, opponent, env_count, step_count in CASES:
        with simyard.make(env_id, num_envs=env_count, opponent=opponent) as env:
            env.reset()
            median = statistics.median(measure_rate(env, step_count) for _ in range(ROUND_COUNT))
        bytes_per_hero = sum(field.row_bytes for field in env.spec.obs.values()) / env.spec.agents
        yield (
            env_id,
            opponent,
            str(env_count),
            f"{bytes_per_hero:,.0f}",
            f"**{round(median, -3):,.0f}**",
        )
