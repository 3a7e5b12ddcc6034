"""Wall-clock time and win rate of a full run of the recipe `fbts-paper`, through the CLI."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.compare import build_taskset_prefix


def run_cli(*arguments: str) -> str:
    """Run `simyard` with `arguments` on two cores, and return its standard output."""
    command = [*build_taskset_prefix(2), sys.executable, "-m", "simyard", *arguments]
    return subprocess.check_output(command, text=True)


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and the run's row."""
    yield "workload", "minutes on two cores", "win rate against `bot`, 500 games"
    with TemporaryDirectory() as run_directory:
        start_time = time.monotonic()
        run_cli("train", "fbts-paper", "--out", run_directory)
        minutes = (time.monotonic() - start_time) / 60
        won = json.loads(run_cli("eval", run_directory, "--episodes=500", "--json"))["metrics"][
            "won"
        ]
    yield (
        "7 iterations x 10,000 roots x 400 simulations, d = 7, h = 5",
        f"**{minutes:.1f}**",
        f"{won['mean']:.1%} ({won['low']:.1%} to {won['high']:.1%})",
    )
