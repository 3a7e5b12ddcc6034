"""Exports a study's results in the JSON format that the marl-eval package reads."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from simyard_evaluator.studies.analysis import ConditionEpisodes
from simyard_evaluator.studies.benchmark import Benchmark, list_common_steps

ENVIRONMENT = "simyard"


def export_marl_eval(benchmark: Benchmark) -> bytes | None:
    """Return {environment: {task: {algorithm: {run: {step: {metric: values}}}}}} as JSON.

    marl-eval requires the same algorithms, runs, steps and metrics throughout, so the file has
    those that are common to all conditions. The result is None if that leaves nothing.
    """
    grid = _select_conditions(benchmark)
    conditions = [episodes for row in grid.values() for episodes in row.values()]
    metrics = [
        summary.name
        for summary in benchmark.metrics
        if all(episodes.create_sample(summary.name) for episodes in conditions)
    ]
    if not (conditions and metrics):
        return None
    run_count = min(len(episodes.seeds) for episodes in conditions)
    curves = [curves.test for episodes in conditions for curves in episodes.curves]
    has_curves = all(episodes.curves for episodes in conditions)
    common_steps = list_common_steps(curves, metrics) if has_curves else []
    # marl-eval looks up tasks and metrics in lowercase.
    has_unique_lowercase_tasks = len(set(map(str.lower, grid))) == len(grid)
    tasks: dict[str, Any] = {}
    for task, row in grid.items():
        algorithms = tasks[task.lower() if has_unique_lowercase_tasks else task] = {}
        for algorithm, episodes in row.items():
            algorithms[algorithm] = {
                f"run_{index + 1}": _export_run(episodes, index, metrics, common_steps)
                for index in range(run_count)
            }
    return json.dumps({ENVIRONMENT: tasks}).encode()


def _select_conditions(benchmark: Benchmark) -> dict[str, dict[str, ConditionEpisodes]]:
    """Select the algorithms that have seeds, and the tasks on which all of them have a result.

    If some have test curves, the others are omitted.
    """
    with_seeds, without_test_curves = set(), set()
    for row in benchmark.episodes.values():
        for algorithm, episodes in row.items():
            if episodes.seeds:
                with_seeds.add(algorithm)
            if not (episodes.curves and all(curves.test for curves in episodes.curves)):
                without_test_curves.add(algorithm)
    algorithms = with_seeds - without_test_curves or with_seeds
    grid = {}
    for task, row in benchmark.episodes.items():
        selected_row = {name: row[name] for name in row if name in algorithms and row[name].seeds}
        if len(selected_row) == len(algorithms):
            grid[task] = selected_row
    return grid


def _export_run(
    episodes: ConditionEpisodes, index: int, metrics: Sequence[str], common_steps: Sequence[int]
) -> dict[str, Any]:
    """Export row `index`. Without `common_steps`, the final evaluation is its only step."""
    final_values = {}
    for name in metrics:
        values = episodes.episode_metrics[name][index].astype(np.float64)
        final_values[name.lower()] = values[~np.isnan(values)].tolist()
    points: list[dict[str, Any]] = []
    for steps in common_steps:
        means = episodes.curves[index].test[steps]
        points.append({"step_count": steps} | {name.lower(): [means[name]] for name in metrics})
    if not points:
        training_curve = episodes.curves[index].training if episodes.curves else {}
        points = [{"step_count": max(training_curve, default=0)} | final_values]
    run = {f"step_{number}": point for number, point in enumerate(points, start=1)}
    return run | {"absolute_metrics": final_values}
