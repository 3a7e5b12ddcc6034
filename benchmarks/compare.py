"""Times two workloads in alternating rounds, so that drift in machine speed affects both alike."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = os.environ.get("SIMYARD_PEERS_PYTHON", str(ROOT / ".venv-peers/bin/python"))
# simyard's services disable heap trimming. That speeds peers up by as much as 2x, so they do too.
PEERS_MALLOC_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of a shared GPU
}
ROUND_COUNT = 7


def build_header(unit: str = "env steps") -> tuple[str, ...]:
    """Return the header for the rows of `compare_workloads`, whose rates count `unit`."""
    return "workload", f"{unit}/s", "baseline", f"baseline's {unit}/s", "ratio (range)"


def build_taskset_prefix(cores: int | None) -> list[str]:
    """Return the command prefix that pins a process to `cores` CPUs, or to all if it is None."""
    return ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]


@dataclass(frozen=True)
class Workload:
    """A workload function and its arguments, to be run in a subprocess."""

    name: str  # "module:function" inside this package; see workload_process.py
    arguments: dict[str, object] = field(default_factory=dict)
    cores: int | None = None  # number of CPUs to pin the process to; None for all

    @contextmanager
    def start_process(self) -> Iterator[subprocess.Popen[str]]:
        """Start the workload's process, which warms up in the background."""
        python = PEERS_PYTHON if self.name.startswith("peers.") else sys.executable
        with subprocess.Popen(
            [
                *build_taskset_prefix(self.cores),
                python,
                "-m",
                "benchmarks.workload_process",
                f"benchmarks.{self.name}",
                json.dumps(self.arguments),
            ],
            cwd=ROOT,
            env=os.environ | (PEERS_MALLOC_VARIABLES if python == PEERS_PYTHON else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield process


def compare_workloads(
    description: str,
    workload: Workload,
    baseline_name: str,
    baseline: Workload,
    seconds: float = 0.4,
    round_count: int = ROUND_COUNT,
) -> tuple[str, ...]:
    """Time both workloads, and return a table row whose columns match `build_header`.

    The row has the median rates, and the median and range of the per-round ratios. `seconds` is
    the duration of one round.
    """
    with workload.start_process() as process, baseline.start_process() as baseline_process:
        wait_until_ready([process, baseline_process])
        rounds = measure_rounds(process, baseline_process, seconds, round_count)
    return format_comparison(description, baseline_name, rounds)


def wait_until_ready(processes: Sequence[subprocess.Popen[str]]) -> None:
    """Block until every workload has finished its setup and warm-up."""
    for process in processes:
        _measure_rate(process, 0.1)


def measure_rounds(
    process: subprocess.Popen[str],
    baseline_process: subprocess.Popen[str],
    seconds: float,
    round_count: int = ROUND_COUNT,
) -> list[tuple[float, float]]:
    """Return both workloads' steps per second in each round."""
    return [
        (_measure_rate(process, seconds), _measure_rate(baseline_process, seconds))
        for _ in range(round_count)
    ]


def format_comparison(
    description: str,
    baseline_name: str,
    rounds: Sequence[tuple[float, float]],
) -> tuple[str, ...]:
    """Return the table row of `compare_workloads` for the result of `measure_rounds`."""
    median_rate, median_baseline_rate = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(rate / baseline_rate for rate, baseline_rate in rounds)
    ratio = statistics.median(ratios)
    ratio_text = f"**{ratio:.3g}x** ({ratios[0]:.3g} to {ratios[-1]:.3g})"
    return (
        description,
        format_rounded(median_rate),
        baseline_name,
        format_rounded(median_baseline_rate),
        ratio_text,
    )


def _measure_rate(process: subprocess.Popen[str], seconds: float) -> float:
    assert process.stdin
    assert process.stdout
    print(seconds, file=process.stdin, flush=True)
    line = process.stdout.readline()
    if not line:
        raise SystemExit(f"a workload failed: {process.args}")
    return float(line)


def format_rounded(value: float) -> str:
    """Format `value` to three significant digits."""
    return f"{float(f'{value:.3g}'):,.12g}"
