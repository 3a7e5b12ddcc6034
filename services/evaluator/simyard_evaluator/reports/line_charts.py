"""Lays out the line charts that templates/macros.html draws and line_chart.js makes interactive.

Coordinates are percentages of the plot area from its top left corner, so a chart fits any width
while its text keeps its size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from simyard.metrics import Metric
from simyard.specs import Array
from simyard.statistics.intervals import Estimate
from simyard.statistics.metric_formatting import format_interval, format_quantity
from simyard_evaluator.reports.metrics import ENV_STEPS

MAX_LINE_POINTS = 200
# Okabe and Ito's colors, which are distinct under color blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
DASH_PATTERNS = ("none", "7 4", "2 4", "9 4 2 4")  # one for each cycle through COLORS
TICK_STEPS = (1, 2, 2.5, 5, 10)
MIN_ABBREVIATED_TICK = 10_000  # An axis that reaches this magnitude reads 10k or 2M.


@dataclass(frozen=True)
class Series:
    """One curve. `points` has the columns x, y, lower bound and upper bound; a bound may be NaN.

    A line shows its bounds as a band, and points show them as error bars.
    """

    name: str
    points: Array
    color_index: int = 0
    style: Literal["line", "points", "reference"] = "line"
    bounds_name: str = "95% interval"
    notes: Mapping[float, str] = field(default_factory=dict)  # shown with the point at each x

    @classmethod
    def from_values(cls, name: str, values: Sequence[tuple[float, float]], **options: Any) -> Self:
        """Create a series without bounds from (x, y) pairs. `options` are the other fields."""
        rows = [(x, y, np.nan, np.nan) for x, y in values]
        return cls(name, np.array(rows, float).reshape(-1, 4), **options)

    @classmethod
    def from_estimates(
        cls, name: str, estimates: Sequence[tuple[float, Estimate]], **options: Any
    ) -> Self:
        """Create a series from (x, estimate) pairs. `options` are the other fields."""
        rows = [(x, estimate.mean, estimate.low, estimate.high) for x, estimate in estimates]
        return cls(name, np.array(rows, float).reshape(-1, 4), **options)


class Axis(NamedTuple):
    """The range of an axis, and each tick's percentage along it with its label."""

    low: float
    high: float
    ticks: list[tuple[float, str]]

    def scale(self, values: Any) -> Any:
        """Convert a value or an array to percentages of the axis."""
        return np.round(100 * (values - self.low) / (self.high - self.low), 2)


class SeriesLayout(NamedTuple):
    """The SVG path data of one series."""

    name: str
    color: str
    dash_pattern: str
    line: str
    band: str
    markers: str
    error_bars: str


class LineChart(NamedTuple):
    """Everything that the template needs to draw one chart. `series` is empty without data."""

    title: str
    description: str
    metric_name: str
    x_label: str
    x_axis: Axis
    y_axis: Axis
    series: list[SeriesLayout]
    tooltips: list[dict[str, Any]]  # for line_chart.js, one for each series


def build_line_chart(
    metric: Metric,
    all_series: Sequence[Series],
    *,
    metric_name: str = "",
    x_metric: Metric = ENV_STEPS,
    max_points: int = MAX_LINE_POINTS,
) -> LineChart:
    """Lay out `all_series` of `metric`. A line of over `max_points` points is averaged in bins."""
    all_series = [_reduce_series(series, max_points) for series in all_series]
    all_series = [series for series in all_series if len(series.points)]
    points = np.concatenate([np.empty((0, 4)), *(series.points for series in all_series)])
    x_axis = build_axis(x_metric, np.append(points[:, 0], 0), is_tight=True)
    y_axis = build_axis(metric, points[:, 1:])
    layouts, tooltips = [], []
    for series in all_series:
        xs, ys = x_axis.scale(series.points[:, 0]), 100 - y_axis.scale(series.points[:, 1:])
        layout = _lay_out_series(series, xs, ys.round(2))
        rows = []
        for x, y, point in zip(xs, ys[:, 0].round(2), series.points, strict=True):
            rows.append((x, y, *_describe_point(metric, x_metric, series, point)))
        layouts.append(layout)
        is_reference = series.style == "reference"
        tooltips.append(
            {"name": series.name, "color": layout.color, "isReference": is_reference, "rows": rows}
        )
    return LineChart(
        metric.title,
        metric.definition,
        metric_name,
        x_metric.label,
        x_axis,
        y_axis,
        layouts,
        tooltips,
    )


def build_axis(metric: Metric, values: Array, is_tight: bool = False) -> Axis:
    """Return an axis that covers the finite `values`, and ends at round numbers unless `is_tight`.

    An axis of percentages includes 0%, and also 100% unless the values are small.
    """
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if metric.is_percentage:
        low, high = min(low, 0), max(high, 1) if high > 0.5 or high == low == 0 else max(high, 0)
    if high - low <= 1e-6 * abs(high):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
    ticks = np.array(MaxNLocator(5, steps=TICK_STEPS).tick_values(low, high))
    if is_tight:
        ticks = ticks[(ticks >= low) & (ticks <= high)]
    else:
        low, high = ticks[0], ticks[-1]
    if metric.is_percentage:
        labels = [f"{100 * tick + 0.0:.6g}%" for tick in ticks]
    elif max(abs(low), abs(high)) >= MIN_ABBREVIATED_TICK:
        labels = [EngFormatter(sep="").format_eng(tick) for tick in ticks]
    else:
        labels = [f"{tick + 0.0:,.8g}" for tick in ticks]
    axis = Axis(low, high, [])
    return axis._replace(ticks=list(zip(axis.scale(ticks).tolist(), labels, strict=True)))


def _reduce_series(series: Series, max_points: int) -> Series:
    """Drop the points that are not finite, and average a long line. A bin's x is its last."""
    points = series.points[np.isfinite(series.points[:, 1])]
    if series.style == "line" and len(points) > max_points:
        bins = np.array_split(points, max_points)
        points = np.array([(rows[-1, 0], *rows[:, 1:].mean(axis=0)) for rows in bins])
    return replace(series, points=points)


def _lay_out_series(series: Series, xs: Array, ys: Array) -> SeriesLayout:
    """`ys` has the columns value, lower bound and upper bound."""
    vertices = [f"{x:g},{y:g}" for x, y in zip(xs, ys[:, 0], strict=True)]
    bounds = np.column_stack([xs, ys[:, 1:]])[np.isfinite(ys).all(axis=1)]
    lows = [f"{x:g},{low:g}" for x, low, _ in bounds]
    highs = [f"{x:g},{high:g}" for x, _, high in bounds]
    cycle, color_index = divmod(series.color_index, len(COLORS))
    is_reference = series.style == "reference"
    dash_pattern = DASH_PATTERNS[(cycle + is_reference) % len(DASH_PATTERNS)]
    layout = SeriesLayout(series.name, COLORS[color_index], dash_pattern, "", "", "", "")
    if series.style == "points" or len(vertices) == 1:
        return layout._replace(
            markers="".join(f"M{vertex}h0" for vertex in vertices),
            error_bars="".join(f"M{low}L{high}" for low, high in zip(lows, highs, strict=True)),
        )
    band = f"M{'L'.join([*lows, *reversed(highs)])}Z" if lows else ""
    return layout._replace(line=f"M{'L'.join(vertices)}", band=band)


def _describe_point(
    metric: Metric, x_metric: Metric, series: Series, point: Array
) -> tuple[str, str, str]:
    """Return the text of a point's x, of its value, and of its bounds or its note."""
    x, y, low, high = point.tolist()
    details = series.notes.get(x, "")
    if low < high:
        interval = format_interval(metric, Estimate(mean=y, low=low, high=high))
        details = f"{series.bounds_name} {interval}"
    return format_quantity(x_metric, x), format_quantity(metric, y), details
