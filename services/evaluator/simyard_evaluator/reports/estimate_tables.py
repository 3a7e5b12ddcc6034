"""Formats tables of estimates, for a page, where each cell has a bar, and for the terminal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simyard.metrics import Metric, MetricCatalog
from simyard.statistics import metric_formatting as formatting
from simyard.statistics.intervals import Estimate, Evaluation
from simyard_evaluator.reports.line_charts import Axis, build_axis


class MetricEstimate(NamedTuple):
    """An episode metric's name, its declaration and its estimated mean."""

    name: str
    metric: Metric
    estimate: Estimate


class EstimateRow(NamedTuple):
    """A row's estimates, and optionally each training seed's mean, both by metric name."""

    name: str
    estimates: Mapping[str, Estimate]
    seed_means: Mapping[str, Sequence[float]] = {}


class EstimateCell(NamedTuple):
    """An estimate as text, and as percentages along its column's axis."""

    value: str
    interval: str
    mean_offset: float
    bound_offsets: list[float]  # empty if there is no interval
    seed_offsets: list[float]

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.bound_offsets else self.value


class EstimateColumn(NamedTuple):
    """One metric of a table."""

    name: str
    metric: Metric
    axis: Axis
    zero_offset: float | None  # None unless the column holds differences
    cells: list[EstimateCell | None]


class EstimateTable(NamedTuple):
    """Estimates with a row for each condition or effect, and a column for each metric."""

    row_title: str
    row_names: list[str]
    columns: list[EstimateColumn]


def list_metric_estimates(
    result: Evaluation, catalog: MetricCatalog, selection_name: str = "return"
) -> list[MetricEstimate]:
    """Return the metrics of `result`, with the main one first. See `select_main_name`."""
    main_name = catalog.select_main_name(result.metrics, selection_name)
    names = sorted(result.metrics, key=lambda name: name != main_name)
    return [MetricEstimate(name, catalog.get_metric(name), result.metrics[name]) for name in names]


def build_estimate_table(
    row_title: str,
    rows: Sequence[EstimateRow],
    metrics: Mapping[str, Metric],
    has_differences: bool = False,
) -> EstimateTable:
    """Return the table of `rows`, with a column for each of `metrics`.

    Differences are signed, and those of a percentage are in percentage points.
    """
    columns = [
        _build_column(name, metric, rows, has_differences) for name, metric in metrics.items()
    ]
    return EstimateTable(row_title, [row.name for row in rows], columns)


def _build_column(
    name: str, metric: Metric, rows: Sequence[EstimateRow], has_differences: bool
) -> EstimateColumn:
    values: list[float | None] = [0] if has_differences else []
    for row in rows:
        if name in row.estimates:
            estimate = row.estimates[name]
            values += [estimate.mean, estimate.low, estimate.high, *row.seed_means.get(name, ())]
    axis = build_axis(metric, np.array(values, float))
    if has_differences and metric.is_percentage:
        axis = axis._replace(ticks=[(offset, text.rstrip("%")) for offset, text in axis.ticks])
    cells = [
        _build_cell(
            metric, axis, row.estimates[name], row.seed_means.get(name, ()), has_differences
        )
        if name in row.estimates
        else None
        for row in rows
    ]
    return EstimateColumn(name, metric, axis, axis.scale(0) if has_differences else None, cells)


def _build_cell(
    metric: Metric, axis: Axis, estimate: Estimate, seed_means: Sequence[float], is_difference: bool
) -> EstimateCell:
    if is_difference:
        value = formatting.format_difference(metric, estimate.mean)
        interval = formatting.format_difference_interval(metric, estimate)
    else:
        value = formatting.format_value(metric, estimate.mean)
        interval = formatting.format_interval(metric, estimate)
    bounds = [bound for bound in (estimate.low, estimate.high) if bound is not None]
    return EstimateCell(
        value,
        interval,
        axis.scale(estimate.mean),
        [axis.scale(bound) for bound in bounds],
        [axis.scale(mean) for mean in seed_means] if len(seed_means) > 1 else [],
    )
