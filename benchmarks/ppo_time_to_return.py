"""The recipe `ppo` against Stable-Baselines3's tuned PPO, given a fraction of its training time.

Both sides run on one core and are timed in CPU seconds. Each finished run is stored in the
directory that SIMYARD_PPO_RESULTS names, and is not repeated.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import simyard_learner
from benchmarks.compare import ROOT
from benchmarks.peers import sb3_zoo
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target

RESULTS_DIRECTORY = Path(os.environ.get("SIMYARD_PPO_RESULTS", ROOT / "build/ppo_results"))
BUDGET_FRACTION = 0.4  # of Stable-Baselines3's mean training time
MAX_BUDGET_SECONDS = 360


def load_peer_results(env_id: str) -> list[dict[str, Any]]:
    """Return Stable-Baselines3's stored results on `env_id`."""
    paths = sorted((RESULTS_DIRECTORY / "sb3").glob(f"{env_id}-seed-*.json"))
    return [json.loads(path.read_text()) for path in paths]


def train_and_test(env_id: str, seed: int, budget_seconds: float) -> dict[str, float]:
    """Train `ppo` with its defaults for `budget_seconds`, then test its last checkpoint."""
    overrides = {"env": f"gymnasium/{env_id}", "seed": seed, "minutes": budget_seconds / 60}
    overrides |= {"device": "cpu", "threads": 1, "clock": "cpu"}
    with tempfile.TemporaryDirectory() as directory:
        result = simyard_learner.train("ppo", directory, overrides, show_progress=False)
        config = EvalConfig(episodes=sb3_zoo.TEST_EPISODE_COUNT, seed=seed)
        test_return = evaluate(load_target(result.checkpoint, None, {}), config).metrics["return"]
    return {"steps": result.steps, "cpu_seconds": result.seconds, "return": test_return.mean}


def build_row(env_id: str) -> tuple[str, ...]:
    """Run the missing seeds of `ppo` on `env_id`, and list them beside the peer's results."""
    peer_results = load_peer_results(env_id)
    peer_seconds = mean(result["cpu_seconds"] for result in peer_results)
    results = []
    for seed in sb3_zoo.SEEDS:
        path = RESULTS_DIRECTORY / "simyard" / f"{env_id}-seed-{seed}.json"
        if not path.exists():
            budget_seconds = min(BUDGET_FRACTION * peer_seconds, MAX_BUDGET_SECONDS)
            result = train_and_test(env_id, seed, budget_seconds)
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(result))
        results.append(json.loads(path.read_text()))
    seconds = mean(result["cpu_seconds"] for result in results)
    return (
        env_id,
        format_returns(results),
        format_returns(peer_results),
        f"{seconds:.0f}",
        f"{peer_seconds:.0f}",
        f"**{seconds / peer_seconds:.2f}**",
    )


def format_returns(results: list[dict[str, Any]]) -> str:
    """Return the mean of the seeds' test returns, followed by each."""
    returns = [result["return"] for result in results]
    return f"**{mean(returns):.0f}** ({', '.join(f'{value:.0f}' for value in returns)})"


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each env."""
    yield "env", "`ppo`'s return", "SB3's return", "`ppo`'s seconds", "SB3's seconds", "ratio"
    sb3_zoo.run_missing(RESULTS_DIRECTORY / "sb3")
    yield from map(build_row, sb3_zoo.ZOO_SETTINGS)
