"""Trains the runs of a suite that takes hours, and records each result as soon as it is known.

Results are the lines of benchmarks/results/SUITE.jsonl, and a recorded run is not repeated: delete
its line and its directory to measure it again. Runs are stored in, and resume from, the directory
that SIMYARD_RUNS_DIRECTORY names. Several processes may run one suite at once, and share its runs.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

import simyard_learner
from benchmarks.compare import ROOT
from simyard.runs import Run
from simyard.store import StorePath

RESULTS_DIRECTORY = ROOT / "benchmarks/results"
RUNS_DIRECTORY = Path(os.environ.get("SIMYARD_RUNS_DIRECTORY", ROOT / "build/long_runs"))

type Result = dict[str, Any]


@dataclass(frozen=True)
class LongRun:
    """One seed of a recipe on a battle map."""

    recipe: str
    map_name: str
    seed: int
    overrides: Mapping[str, Any]

    @property
    def name(self) -> str:
        """The key of the run's result, and its directory within the suite's."""
        return f"{self.map_name}/{self.recipe}/{self.seed}"


def read_results(suite: str) -> dict[str, Result]:
    """Return the recorded results of `suite`, by the names of their runs."""
    path = RESULTS_DIRECTORY / f"{suite}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {result["run"]: result for result in map(json.loads, lines)}


def train_missing_runs(
    suite: str, long_runs: Iterable[LongRun], measure_run: Callable[[Run], Result]
) -> None:
    """Train each run that has no result and no other trainer, and record `measure_run` of it."""
    for long_run in long_runs:
        directory = RUNS_DIRECTORY / suite / long_run.name
        try:
            with filelock.FileLock(f"{directory}.lock", blocking=False):
                if long_run.name not in read_results(suite):
                    result = measure_run(_finish_training(long_run, directory))
                    _append_result(suite, {"run": long_run.name, **result})
        except filelock.Timeout:
            continue


def _finish_training(long_run: LongRun, directory: Path) -> Run:
    run = Run(StorePath.from_location(str(directory)))
    overrides = {"env": f"battle/{long_run.map_name}", "seed": long_run.seed, **long_run.overrides}
    is_started = run.metadata_file.is_file()
    simyard_learner.train(
        long_run.recipe, directory, overrides, resume=is_started, show_progress=False
    )
    return run


def _append_result(suite: str, result: Result) -> None:
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    with (RESULTS_DIRECTORY / f"{suite}.jsonl").open("a") as file:
        print(json.dumps(result, separators=(",", ":")), file=file)
