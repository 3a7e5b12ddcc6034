"""Draws a study's learning curves and aggregate scores, as PDF figures for a paper."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from simyard_evaluator.reports.line_charts import COLORS
from simyard_evaluator.studies.benchmark import Benchmark, MetricSummary

TEXT_WIDTH_INCHES = 6.75  # Of a two-column paper.
PANEL_HEIGHT_INCHES = 1.55
MAX_COLUMNS = 4
MAX_PANELS, MAX_ALGORITHMS = 40, 32  # Tables and CSV files are not limited.
LINE_STYLES = ("-", "--", "-.", ":")
PAPER_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "text.parse_math": False,  # Do not parse dollar signs in names as math.
    "svg.hashsalt": "simyard",  # Make the output deterministic.
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "figure.labelsize": 8,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e2e8f0",
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts.
}

type FileFormat = Literal["svg", "pdf"]


@matplotlib.rc_context(PAPER_STYLE)
def draw_curves(benchmark: Benchmark, summary: MetricSummary) -> Figure:
    """Draw a panel for each task, with each algorithm's median and its interquartile range."""
    tasks = list(summary.curves)[:MAX_PANELS]
    plotted_algorithms = set[str]().union(*(summary.curves[task] for task in tasks))
    algorithms = [name for name in summary.algorithms if name in plotted_algorithms]
    algorithms = algorithms[:MAX_ALGORITHMS]
    row_count = math.ceil(len(tasks) / MAX_COLUMNS)
    column_count = math.ceil(len(tasks) / row_count)
    width = TEXT_WIDTH_INCHES if column_count > 1 else TEXT_WIDTH_INCHES / 2
    labels = [textwrap.fill(name, 44) for name in algorithms]
    label_inches = 0.5 + 0.065 * max(len(line) for line in "\n".join(labels).splitlines())
    legend_columns = max(1, int(width / label_inches))
    legend_lines = math.ceil(len(labels) / legend_columns) * (1 + max(map(_count_breaks, labels)))
    panel_height = PANEL_HEIGHT_INCHES * (1.3 if column_count <= 2 else 1)
    height = row_count * panel_height + 0.3 + 0.17 * legend_lines
    figure = Figure(figsize=(width, height), layout="constrained")
    scale = 100 if summary.metric.is_percentage else 1
    for index, task in enumerate(tasks):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        for algorithm, curve in summary.curves[task].items():
            if algorithm not in algorithms:
                continue
            style = _get_line_style(benchmark.algorithms, algorithm)
            marker = "." if len(curve.steps) == 1 else ""
            axes.plot(curve.steps, scale * curve.median, marker=marker, **style)
            band = scale * curve.lower_quartile, scale * curve.upper_quartile
            axes.fill_between(curve.steps, *band, color=style["color"], alpha=0.18, linewidth=0)
        axes.set_title(textwrap.fill(task, 110 // max(column_count, 2)))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if summary.metric.is_percentage:
            axes.set_ylim(-2, 102)
    figure.supxlabel("environment steps")
    figure.supylabel(f"{benchmark.curve_source} {summary.label}")
    handles = [Line2D([], [], **_get_line_style(benchmark.algorithms, name)) for name in algorithms]
    figure.legend(handles, labels, loc="outside upper center", ncols=legend_columns, frameon=False)
    return figure


@matplotlib.rc_context(PAPER_STYLE)
def draw_aggregate(benchmark: Benchmark, summary: MetricSummary) -> Figure:
    """Draw each algorithm's interquartile mean as a tick on the bar of its interval."""
    aggregate = summary.aggregate
    assert aggregate is not None
    algorithms = summary.algorithms[:MAX_ALGORITHMS]
    labels = [textwrap.fill(name, 24) for name in algorithms]
    height = 0.6 + len(algorithms) * (0.25 + 0.12 * max(map(_count_breaks, labels)))
    figure = Figure(figsize=(TEXT_WIDTH_INCHES / 2, height), layout="constrained")
    axes = figure.subplots()
    scale = 100 if summary.metric.is_percentage and not aggregate.is_normalized else 1
    for row, algorithm in enumerate(algorithms):
        estimate = aggregate.estimates[algorithm]
        if estimate.low is not None and estimate.high is not None:
            color = _get_line_style(benchmark.algorithms, algorithm)["color"]
            bar_width = scale * (estimate.high - estimate.low)
            axes.barh(row, bar_width, 0.6, scale * estimate.low, color=color, alpha=0.7)
        axes.vlines(scale * estimate.mean, row - 0.3, row + 0.3, color="black", linewidth=1.2)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(algorithms)), labels)
    axes.set_ylim(len(algorithms) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
    axes.set_xlabel(f"IQM of {'normalized ' if aggregate.is_normalized else ''}{summary.label}")
    return figure


@matplotlib.rc_context(PAPER_STYLE)
def encode_figure(figure: Figure, file_format: FileFormat) -> bytes:
    """Return the file's content, which has no date, so that equal results give equal files."""
    buffer = io.BytesIO()
    date_key = "Date" if file_format == "svg" else "CreationDate"
    figure.savefig(buffer, format=file_format, metadata={date_key: None})
    return buffer.getvalue()


def _get_line_style(algorithms: Sequence[str], algorithm: str) -> dict[str, Any]:
    index = algorithms.index(algorithm)
    cycle, color_index = divmod(index, len(COLORS))
    line_style = LINE_STYLES[(index + cycle) % len(LINE_STYLES)]
    return {"color": COLORS[color_index], "linestyle": line_style, "linewidth": 1.2}


def _count_breaks(label: str) -> int:
    return label.count("\n")
