"""Arranges a study's conditions as algorithms by tasks, and summarizes them across seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from simyard.metrics import Metric
from simyard.runs import Curve
from simyard.specs import Array
from simyard.statistics.aggregates import estimate_iqm
from simyard.statistics.intervals import Estimate, format_number
from simyard.statistics.metric_ranges import UNBOUNDED, MeasureRange
from simyard_evaluator.studies.analysis import ConditionEpisodes, collect_metric_definitions
from simyard_evaluator.studies.config import Condition, StudyConfig, format_condition
from simyard_evaluator.studies.effects import Sample

TRAINING_CURVE_BINS = 50
QUARTILES = (0.25, 0.5, 0.75)

type CurveSource = Literal["test", "training"]
type Grid[Value] = dict[str, dict[str, Value]]
"""Values by task, then by algorithm."""


class TableEntry(NamedTuple):
    """The quartiles of one condition's final scores across its seeds."""

    lower_quartile: float
    median: float
    upper_quartile: float
    seed_count: int


class CurveSummary(NamedTuple):
    """One condition's learning curve across its seeds. Each field is shaped [points]."""

    steps: Array
    lower_quartile: Array
    median: Array
    upper_quartile: Array


@dataclass(frozen=True)
class Aggregate:
    """Each algorithm's interquartile mean across `tasks`, from its first `seed_counts` seeds."""

    tasks: list[str]  # Those on which every algorithm has a result.
    is_normalized: bool  # Whether each task's scores were scaled to [0, 1].
    estimates: dict[str, Estimate]
    seed_counts: dict[str, int]


@dataclass(frozen=True)
class MetricSummary:
    """The table, the curves and the aggregate of one metric."""

    name: str
    metric: Metric
    algorithms: list[str]  # Those that have an entry in `table`.
    table: Grid[TableEntry]
    curves: Grid[CurveSummary]
    aggregate: Aggregate | None  # None for fewer than two tasks.

    @property
    def label(self) -> str:
        """The metric's label and unit, in lowercase for use within a sentence."""
        return self.metric.title[0].lower() + self.metric.title[1:]

    def format_value(self, value: float) -> str:
        """Format a value of this metric. A rate is a percentage. Trailing zeros are kept."""
        if self.metric.is_percentage:
            return f"{100 * value:.1f}"
        return format_number(value) if abs(value) >= 999.95 else f"{value:#.4g}"

    def format_iqm(self, value: float) -> str:
        """Format an interquartile mean or one of its bounds."""
        is_normalized = self.aggregate and self.aggregate.is_normalized
        return f"{value:.2f}" if is_normalized else self.format_value(value)

    def describe_aggregate(self) -> str:
        """Return a sentence that defines the interquartile mean, for a caption."""
        assert self.aggregate is not None
        tasks = self.aggregate.tasks
        scope = f"all {len(tasks)} tasks" if len(tasks) == len(self.table) else ", ".join(tasks)
        if self.aggregate.is_normalized:
            scope += ", each scaled from its lowest run (0) to its highest (1)"
        return (
            f"IQM is the interquartile mean over {scope}, with a 95% stratified bootstrap interval."
        )

    def list_leaders(self, task: str) -> list[str]:
        """Return the algorithms with the highest median on `task`, or none if all are equal."""
        medians = {name: entry.median for name, entry in self.table[task].items()}
        highest = max(medians.values())
        leaders = [name for name, median in medians.items() if median == highest]
        return leaders if len(leaders) < len(medians) else []


@dataclass(frozen=True)
class Benchmark:
    """A study's results by task and algorithm."""

    algorithms: list[str]  # In the study's order, including those without a result.
    episodes: Grid[ConditionEpisodes]
    curve_source: CurveSource  # "test" only if every run has test episodes.
    metrics: list[MetricSummary]

    @classmethod
    def from_episodes(
        cls, config: StudyConfig, condition_episodes: Sequence[ConditionEpisodes]
    ) -> Self:
        """Summarize the study's `metrics`. `config.task_factors` decides what a task is."""
        task_factors, levels = config.task_factors, config.levels
        other_factors = [factor for factor in levels if factor not in task_factors]
        varied_factors = [factor for factor in other_factors if len(levels[factor]) > 1]

        def get_algorithm_name(condition: Condition) -> str:
            settings = config.resolve_settings(condition)
            player = Path(settings.recipe).stem if settings.recipe else settings.target
            return _format_levels(condition, varied_factors or other_factors) or player or "targets"

        env_ids = {episodes.env for episodes in condition_episodes}
        single_task = env_ids.pop() if len(env_ids) == 1 else ""
        grid: Grid[ConditionEpisodes] = {}
        for episodes in condition_episodes:
            task = _format_levels(episodes.condition, task_factors) or single_task or "all"
            grid.setdefault(task, {})[get_algorithm_name(episodes.condition)] = episodes
        algorithms = list(dict.fromkeys(map(get_algorithm_name, config.list_conditions())))
        has_test_curves = all(
            curves.test for episodes in condition_episodes for curves in episodes.curves
        )
        source: CurveSource = "test" if has_test_curves else "training"
        metrics = collect_metric_definitions(condition_episodes)
        summaries = (
            _summarize_metric(name, metrics[name], algorithms, grid, source)
            for name in config.metrics
            if name in metrics
        )
        return cls(algorithms, grid, source, [summary for summary in summaries if summary.table])


def iter_grid[Value](grid: Grid[Value]) -> Iterator[tuple[str, str, Value]]:
    """Yield the task, the algorithm and the value of each entry of `grid`."""
    for task, row in grid.items():
        for algorithm, value in row.items():
            yield task, algorithm, value


def list_common_steps(curves: Sequence[Curve], metrics: Sequence[str]) -> list[int]:
    """Return the steps at which each of `curves` has all the `metrics`."""
    step_sets = [
        {steps for steps, means in curve.items() if means.keys() >= set(metrics)}
        for curve in curves
    ]
    return sorted(set.intersection(*step_sets))


def _format_levels(condition: Condition, factors: Sequence[str]) -> str:
    if len(factors) == 1:
        return condition[factors[0]]
    return format_condition({factor: condition[factor] for factor in factors})


def _summarize_metric(
    name: str,
    metric: Metric,
    algorithms: Sequence[str],
    grid: Grid[ConditionEpisodes],
    source: CurveSource,
) -> MetricSummary:
    samples: Grid[Sample] = {}
    table: Grid[TableEntry] = {}
    curves: Grid[CurveSummary] = {}
    for task, episodes_by_algorithm in grid.items():
        plotted_runs = set()  # Conditions that differ only in their evaluation share their runs.
        for algorithm, episodes in episodes_by_algorithm.items():
            sample = episodes.create_sample(name)
            if sample is None:
                continue
            samples.setdefault(task, {})[algorithm] = sample
            lower, median, upper = np.quantile(sample.seed_means, QUARTILES).tolist()
            entry = TableEntry(lower, median, upper, len(sample.seed_means))
            table.setdefault(task, {})[algorithm] = entry
            curve = _summarize_curves(episodes, name, source)
            if curve and tuple(episodes.targets) not in plotted_runs:
                plotted_runs.add(tuple(episodes.targets))
                curves.setdefault(task, {})[algorithm] = curve
    measured_algorithms = set[str]().union(*table.values())
    algorithms = [algorithm for algorithm in algorithms if algorithm in measured_algorithms]
    aggregate = _aggregate_tasks(samples, algorithms)
    return MetricSummary(name, metric, algorithms, table, curves, aggregate)


def _summarize_curves(
    episodes: ConditionEpisodes, metric: str, source: CurveSource
) -> CurveSummary | None:
    if not episodes.curves:
        return None
    if source == "test":
        curves = [run_curves.test for run_curves in episodes.curves]
    else:
        curves = _average_in_bins([run_curves.training for run_curves in episodes.curves], metric)
    common_steps = list_common_steps(curves, [metric])
    if not common_steps:
        return None
    rows = np.empty((len(curves), len(common_steps)))
    for row, curve in zip(rows, curves, strict=True):
        row[:] = [curve[steps][metric] for steps in common_steps]
    return CurveSummary(np.array(common_steps), *np.quantile(rows, QUARTILES, axis=0))


def _average_in_bins(curves: Sequence[Curve], metric: str) -> list[Curve]:
    """Average each curve over equal ranges of steps, up to the end of the shortest curve.

    Runs log their history at different steps. Each mean is assigned to the end of its range.
    """
    last_steps = min(max(curve, default=0) for curve in curves)
    bin_count = min(TRAINING_CURVE_BINS, *map(len, curves))
    bin_ends = np.linspace(0, last_steps, bin_count + 1)[1:].round().astype(int)
    binned_curves = []
    for curve in curves:
        values_by_end: dict[int, list[float]] = {}
        for steps, means in curve.items():
            if steps <= last_steps and metric in means:
                end = int(bin_ends[np.searchsorted(bin_ends, steps)])
                values_by_end.setdefault(end, []).append(means[metric])
        binned_curves.append(
            {end: {metric: float(np.mean(values))} for end, values in values_by_end.items()}
        )
    return binned_curves


def _aggregate_tasks(samples: Grid[Sample], algorithms: Sequence[str]) -> Aggregate | None:
    """Normalize each task, unless the metric is a proportion of the same total on all of them."""
    tasks = [task for task, row in samples.items() if len(row) == len(algorithms)]
    if len(tasks) < 2:
        return None
    ranges = {sample.limits for task in tasks for sample in samples[task].values()}
    limits: MeasureRange = ranges.pop() if len(ranges) == 1 else UNBOUNDED
    is_normalized = not limits.is_proportion
    scores_by_task = []
    for task in tasks:
        scores = {algorithm: sample.seed_means for algorithm, sample in samples[task].items()}
        scores_by_task.append(_normalize_scores(scores) if is_normalized else scores)
    estimates, seed_counts = {}, {}
    for algorithm in algorithms:
        seed_count = min(len(scores[algorithm]) for scores in scores_by_task)
        matrix = np.column_stack([scores[algorithm][:seed_count] for scores in scores_by_task])
        estimates[algorithm] = estimate_iqm(matrix, UNBOUNDED if is_normalized else limits)
        seed_counts[algorithm] = seed_count
    return Aggregate(tasks, is_normalized, estimates, seed_counts)


def _normalize_scores(scores: Mapping[str, Array]) -> dict[str, Array]:
    """Scale one task's scores so that its lowest run has 0, and its highest has 1."""
    all_scores = np.concatenate(list(scores.values()))
    lowest, width = all_scores.min(), np.ptp(all_scores) or 1
    return {algorithm: (values - lowest) / width for algorithm, values in scores.items()}
