"""Exports a study's results as CSV files."""

import itertools
from collections.abc import Iterator, Sequence

from simyard.store.csv_encoding import encode_csv
from simyard_evaluator.studies.analysis import StudyResults
from simyard_evaluator.studies.benchmark import Benchmark, CurveSummary, TableEntry, iter_grid
from simyard_evaluator.studies.config import format_condition


def export_csv_files(results: StudyResults) -> dict[str, bytes]:
    """Return the content of each CSV file, by file name."""
    return {
        "conditions.csv": encode_csv(_iter_condition_rows(results)),
        "seeds.csv": encode_csv(_iter_seed_rows(results)),
        "effects.csv": encode_csv(_iter_effect_rows(results)),
    }


def export_benchmark_files(benchmark: Benchmark) -> dict[str, bytes]:
    """Return the content of each CSV file that is arranged by task and algorithm, by file name."""
    return {
        "table.csv": encode_csv(_iter_table_rows(benchmark)),
        "iqm.csv": encode_csv(_iter_iqm_rows(benchmark)),
        "curves.csv": encode_csv(_iter_curve_rows(benchmark)),
        "seed_curves.csv": encode_csv(_iter_seed_curve_rows(benchmark)),
        "runs.csv": encode_csv(_iter_run_rows(benchmark)),
    }


def _iter_table_rows(benchmark: Benchmark) -> Iterator[Sequence[object]]:
    yield "task", "algorithm", "metric", *TableEntry._fields
    for summary in benchmark.metrics:
        for task, algorithm, entry in iter_grid(summary.table):
            yield task, algorithm, summary.name, *entry


def _iter_iqm_rows(benchmark: Benchmark) -> Iterator[Sequence[object]]:
    yield "algorithm", "metric", "iqm", "low", "high", "task_count", "seed_count", "normalized"
    for summary in benchmark.metrics:
        aggregate = summary.aggregate
        if aggregate is None:
            continue
        for algorithm, iqm in aggregate.estimates.items():
            counts = len(aggregate.tasks), aggregate.seed_counts[algorithm]
            values = iqm.mean, iqm.low, iqm.high
            yield algorithm, summary.name, *values, *counts, aggregate.is_normalized


def _iter_curve_rows(benchmark: Benchmark) -> Iterator[Sequence[object]]:
    yield "task", "algorithm", "metric", "episodes", *CurveSummary._fields
    for summary in benchmark.metrics:
        for task, algorithm, curve in iter_grid(summary.curves):
            for point in zip(*(column.tolist() for column in curve), strict=True):
                yield task, algorithm, summary.name, benchmark.curve_source, *point


def _iter_seed_curve_rows(benchmark: Benchmark) -> Iterator[Sequence[object]]:
    yield "task", "algorithm", "seed", "metric", "episodes", "steps", "mean"
    source = benchmark.curve_source
    for task, algorithm, episodes in iter_grid(benchmark.episodes):
        for seed, curves in zip(episodes.row_seeds, episodes.curves, strict=False):
            for steps, means in (curves.test if source == "test" else curves.training).items():
                for name in sorted(means):
                    yield task, algorithm, seed, name, source, steps, means[name]


def _iter_run_rows(benchmark: Benchmark) -> Iterator[Sequence[object]]:
    yield "task", "algorithm", "seed", "target"
    for task, algorithm, episodes in iter_grid(benchmark.episodes):
        for seed, target in zip(episodes.row_seeds, episodes.targets, strict=False):
            yield task, algorithm, seed, target


def _iter_condition_rows(results: StudyResults) -> Iterator[Sequence[object]]:
    yield *_list_factors(results), "metric", "mean", "low", "high"
    for summary in results.conditions:
        for name, estimate in (summary.metrics | summary.relations).items():
            yield *summary.condition.values(), name, estimate.mean, estimate.low, estimate.high


def _iter_seed_rows(results: StudyResults) -> Iterator[Sequence[object]]:
    yield *_list_factors(results), "seed", "metric", "mean"
    for summary in results.conditions:
        for name, means in summary.by_seed.items():
            for seed, mean in zip(summary.seeds or itertools.repeat(None, 1), means, strict=True):
                yield *summary.condition.values(), seed, name, mean


def _iter_effect_rows(results: StudyResults) -> Iterator[Sequence[object]]:
    yield "kind", "effect", "within", "metric", "mean", "low", "high"
    for effect in results.effects:
        for name, estimate in effect.metrics.items():
            yield (
                effect.kind,
                effect.name,
                format_condition(effect.within),
                name,
                estimate.mean,
                estimate.low,
                estimate.high,
            )


def _list_factors(results: StudyResults) -> list[str]:
    return list(results.conditions[0].condition) if results.conditions else []
