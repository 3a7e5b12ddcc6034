"""Renders the report of a study, a search, or a comparison of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig
from simyard.evaluation.replays import Replay
from simyard.runs import Run
from simyard_evaluator.reports.diagnostics.charts import build_endgame_charts
from simyard_evaluator.reports.estimate_tables import (
    EstimateRow,
    EstimateTable,
    build_estimate_table,
)
from simyard_evaluator.reports.figures import MAX_ALGORITHMS, MAX_PANELS
from simyard_evaluator.reports.line_charts import LineChart, Series, build_line_chart
from simyard_evaluator.reports.metrics import METRICS
from simyard_evaluator.reports.pages import render_page
from simyard_evaluator.reports.study_tables import (
    build_claim_rows,
    build_condition_table,
    build_effect_table,
)
from simyard_evaluator.studies.analysis import StudyAnalyzer, StudyResults
from simyard_evaluator.studies.benchmark import Benchmark, MetricSummary
from simyard_evaluator.studies.config import format_condition
from simyard_evaluator.studies.runs import compare_runs, group_runs

MAX_HEADLINE_ROWS = 8  # These fit on the first screen of a display that is 768 pixels high.


class ComparisonReport(NamedTuple):
    """The page that compares several runs, and the results that it shows."""

    html: str
    results: StudyResults
    benchmark: Benchmark


def build_comparison_report(runs: Sequence[Run], eval_config: EvalConfig) -> ComparisonReport:
    """Evaluate `runs` on the same episodes, and return a report that compares them."""
    groups = group_runs(runs)
    config, outcome = compare_runs(groups, eval_config)
    endgame_charts = []
    for name, group in groups.items():
        checkpoints = [
            Checkpoint.load(run.get_checkpoint_path(run.get_best_update())) for run in group
        ]
        endgame_charts += build_endgame_charts(checkpoints, eval_config, f"{name}, ")
    analyzer = StudyAnalyzer(config, outcome.condition_episodes)
    results = analyzer.compute_results(f"{len(runs)} runs", outcome.errors)
    benchmark = Benchmark.from_episodes(config, outcome.condition_episodes)
    html = render_study_report(results, benchmark, outcome.replays, endgame_charts)
    return ComparisonReport(html, results, benchmark)


def render_study_report(
    results: StudyResults,
    benchmark: Benchmark,
    replays: Mapping[str, Replay],
    endgame_charts: Sequence[LineChart] = (),
) -> str:
    """Return the HTML report of a study. `replays` is keyed by condition label.

    It leads with the first of the study's metrics that has a result.
    """
    main_name = benchmark.metrics[0].name if benchmark.metrics else results.shown[0]
    curve_charts = {
        summary.name: _build_curve_charts(benchmark, summary)
        for summary in benchmark.metrics
        if summary.curves
    }
    aggregate_tables = {
        summary.name: _build_aggregate_table(summary)
        for summary in benchmark.metrics
        if summary.aggregate
    }
    seed_counts = {len(summary.seeds) for summary in results.conditions}
    return render_page(
        "study.html",
        results=results,
        benchmark=benchmark,
        main_name=main_name,
        headline_table=aggregate_tables.get(main_name)
        or build_condition_table(results, [main_name]),
        max_headline_rows=MAX_HEADLINE_ROWS,
        has_unequal_seed_counts=len(seed_counts - {0, 1}) > 1,
        has_single_seed_condition=1 in seed_counts,
        claims=build_claim_rows(results),
        effect_table=build_effect_table(results),
        condition_table=build_condition_table(results, results.shown),
        all_metrics_table=build_condition_table(results, results.metric_definitions),
        relation_table=_build_relation_table(results),
        correlation=METRICS["correlation"],
        aggregate_tables=aggregate_tables,
        curve_charts=curve_charts,
        endgame_charts=endgame_charts,
        replays=replays,
    )


def _build_curve_charts(benchmark: Benchmark, summary: MetricSummary) -> list[LineChart]:
    """Return a chart for each task, with each algorithm's median and quartiles."""
    charts = []
    for task, curves in list(summary.curves.items())[:MAX_PANELS]:
        all_series = []
        for algorithm, curve in list(curves.items())[:MAX_ALGORITHMS]:
            columns = curve.steps, curve.median, curve.lower_quartile, curve.upper_quartile
            color_index = benchmark.algorithms.index(algorithm)
            all_series.append(
                Series(algorithm, np.column_stack(columns), color_index, bounds_name="quartiles")
            )
        chart = build_line_chart(summary.metric, all_series)
        title = f"{chart.title} on {task}" if len(benchmark.episodes) > 1 else chart.title
        charts.append(chart._replace(title=title, description=""))
    return charts


def _build_aggregate_table(summary: MetricSummary) -> EstimateTable:
    aggregate = summary.aggregate
    assert aggregate is not None
    rows = [EstimateRow(name, {summary.name: iqm}) for name, iqm in aggregate.estimates.items()]
    metric = METRICS["normalized_iqm"] if aggregate.is_normalized else summary.metric
    title = f"IQM over {len(aggregate.tasks)} tasks"
    return build_estimate_table(title, rows, {summary.name: metric})


def _build_relation_table(results: StudyResults) -> EstimateTable:
    rows, metrics = [], {}
    for summary in results.conditions:
        rows.append(EstimateRow(format_condition(summary.condition), summary.relations))
        for name in summary.relations:
            labels = (results.get_metric(part).label for part in name.split(" ~ "))
            metrics[name] = replace(METRICS["correlation"], label=" ~ ".join(labels), unit="")
    return build_estimate_table("Condition", rows, metrics, has_differences=True)
