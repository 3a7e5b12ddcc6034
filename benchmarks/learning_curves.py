"""The learning curves of the published recipes here, against theirs in the real StarCraft II.

SIMYARD_REAL_CURVES_FILE names the real curves: a JSON object by map and then by algorithm, with
the lists `steps`, `median_win_rate`, `low` and `high` (the quartiles over runs). Each point is a
run's mean test win rate over the `window_steps` env steps that end there.
"""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import permutations, product
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from benchmarks.compare import ROOT
from benchmarks.long_runs import LongRun, Result, read_results, train_missing_runs
from simyard.runs import Run
from simyard.specs import Array
from simyard_evaluator.reports.figures import COLORS, PAPER_STYLE, TEXT_WIDTH_INCHES, encode_figure

SUITE = "learning_curves"
FIGURE_FILE = ROOT / "docs/figures/learning_curves.svg"
SEEDS = (0, 1, 2)
TEST_INTERVAL_STEPS, TEST_EPISODE_COUNT = 10_000, 32  # as in the real runs
SMAC_MAPS = ("2s3z", "3s5z", "5m_vs_6m", "3s_vs_5z")
SMACV2_MAPS = ("protoss_5_vs_5", "terran_5_vs_5", "zerg_5_vs_5")
SMAC_RECIPES = {"QMIX": "qmix-pymarl", "VDN": "vdn-pymarl", "IQL": "iql-pymarl"}
SMAC_OVERRIDES = {"steps": 1_000_000}
SMACV2_OVERRIDES = {"steps": 2_000_000, "value_decomposition.td_lambda": 0.4}
SHARED_OVERRIDES = {
    "threads": 1,
    "evaluation": {"interval_steps": TEST_INTERVAL_STEPS, "episodes": TEST_EPISODE_COUNT},
    "checkpoints": {"keep_best": False},
    "value_decomposition.save_final_buffer": False,
}


class Band(NamedTuple):
    """The quartiles over runs of the win rate, each shaped [windows]."""

    low: Array
    median: Array
    high: Array


class CurvePair(NamedTuple):
    """One algorithm's curves on one map, in both games, at the same `steps`."""

    steps: Array
    real: Band
    simulated: Band
    seed_count: int


def list_runs(seed: int) -> dict[tuple[str, str], LongRun]:
    """Return the runs with `seed`, by map and by the algorithm's name in the real curves."""
    runs = {}
    for map_name, (algorithm, recipe) in product(SMAC_MAPS, SMAC_RECIPES.items()):
        overrides = SHARED_OVERRIDES | SMAC_OVERRIDES
        runs[map_name, algorithm] = LongRun(recipe, map_name, seed, overrides)
    for map_name in SMACV2_MAPS:
        overrides = SHARED_OVERRIDES | SMACV2_OVERRIDES
        runs[map_name, "QMIX"] = LongRun("qmix-pymarl2", map_name, seed, overrides)
    return runs


def count_test_wins(run: Run) -> Result:
    """Return the number of wins in each of the run's tests, from the first interval's end."""
    points = [point for point in run.read_test_curve() if point.steps % TEST_INTERVAL_STEPS == 0]
    return {"wins": [round(point.metrics["won"] * TEST_EPISODE_COUNT) for point in points[1:]]}


def build_curve_pair(real_curve: Mapping[str, Any], wins_by_seed: list[list[int]]) -> CurvePair:
    """Average each seed's tests over the real curve's windows, and take quartiles over seeds."""
    tests_per_window = real_curve["window_steps"] // TEST_INTERVAL_STEPS
    wins = np.reshape(wins_by_seed, (len(wins_by_seed), -1, tests_per_window))
    win_rates = wins.mean(axis=2) / TEST_EPISODE_COUNT
    steps, low, median, high = (
        np.array(real_curve[key][: win_rates.shape[1]])
        for key in ("steps", "low", "median_win_rate", "high")
    )
    simulated = Band(*np.percentile(win_rates, [25, 50, 75], axis=0))
    return CurvePair(steps, Band(low, median, high), simulated, len(wins_by_seed))


def count_order_agreements(pair: CurvePair, other: CurvePair) -> tuple[int, int]:
    """Count the windows where `pair` is above `other` in both games, and in the real game.

    In the real game, above means that the quartiles do not overlap. Here it compares the medians.
    """
    is_really_above = pair.real.low > other.real.high
    is_above = pair.simulated.median > other.simulated.median
    return int((is_really_above & is_above).sum()), int(is_really_above.sum())


def load_curve_pairs(real_curves_file: Path) -> dict[str, dict[str, CurvePair]]:
    """Return the curves that have a recorded run, by map and then by algorithm."""
    real_curves, results = json.loads(real_curves_file.read_text()), read_results(SUITE)
    pairs: dict[str, dict[str, CurvePair]] = {}
    for map_name, algorithm in list_runs(SEEDS[0]):
        names = [list_runs(seed)[map_name, algorithm].name for seed in SEEDS]
        wins_by_seed = [results[name]["wins"] for name in names if name in results]
        if wins_by_seed:
            pair = build_curve_pair(real_curves[map_name][algorithm], wins_by_seed)
            pairs.setdefault(map_name, {})[algorithm] = pair
    return pairs


@matplotlib.rc_context(PAPER_STYLE)
def draw_curve_pairs(pairs: Mapping[str, Mapping[str, CurvePair]]) -> Figure:
    """Draw a panel for each map: solid lines for simyard, and dashed ones for the real game."""
    column_count = len(SMAC_MAPS)
    row_count = -(-len(pairs) // column_count)
    figure = Figure(figsize=(TEXT_WIDTH_INCHES, 0.6 + 1.6 * row_count), layout="constrained")
    colors = dict(zip(SMAC_RECIPES, COLORS, strict=False))
    legend_lines = {}
    for index, (map_name, map_pairs) in enumerate(pairs.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index, title=map_name, ylim=(-2, 102))
        for algorithm, pair in map_pairs.items():
            color = colors[algorithm]
            for game, band, style in (("simyard", pair.simulated, "-"), ("real", pair.real, "--")):
                (line,) = axes.plot(pair.steps, 100 * band.median, style, color=color, linewidth=1)
                quartiles = 100 * band.low, 100 * band.high
                axes.fill_between(pair.steps, *quartiles, color=color, alpha=0.12, linewidth=0)
                legend_lines[f"{algorithm}, {game}"] = line
        axes.xaxis.set_major_locator(MaxNLocator(2))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("environment steps")
    figure.supylabel("test win rate (%)")
    figure.legend(
        legend_lines.values(), legend_lines, loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def build_rows(pairs: Mapping[str, Mapping[str, CurvePair]]) -> Iterator[tuple[str, ...]]:
    """Yield the header, a row for each map and algorithm, and the mean gap of each benchmark."""
    yield (
        "map",
        "algorithm",
        "seeds",
        "last window, simyard",
        "last window, real game",
        "mean gap",
        "windows with the real game's order",
    )
    for benchmark, map_names in (("SMAC", SMAC_MAPS), ("SMACv2", SMACV2_MAPS)):
        gaps = []
        for map_name in filter(pairs.__contains__, map_names):
            orders: dict[str, list[str]] = {algorithm: [] for algorithm in pairs[map_name]}
            for (algorithm, pair), (other_name, other) in permutations(pairs[map_name].items(), 2):
                agreement_count, window_count = count_order_agreements(pair, other)
                if window_count:
                    orders[algorithm].append(
                        f"above {other_name} in {agreement_count} of {window_count}"
                    )
            for algorithm, pair in pairs[map_name].items():
                gaps.append(np.abs(pair.simulated.median - pair.real.median).mean())
                yield (
                    map_name,
                    algorithm,
                    str(pair.seed_count),
                    f"{pair.simulated.median[-1]:.0%}",
                    f"{pair.real.median[-1]:.0%}",
                    f"{gaps[-1]:.3f}",
                    "; ".join(orders[algorithm]),
                )
        if gaps:
            yield f"**{benchmark}, mean**", "", "", "", "", f"**{np.mean(gaps):.3f}**", ""


def generate_table() -> Iterator[tuple[str, ...]]:
    """Train the missing runs, draw the figure and yield the table, if the real curves are given."""
    real_curves_file = os.environ.get("SIMYARD_REAL_CURVES_FILE")
    if not real_curves_file:
        return
    for seed in SEEDS:
        train_missing_runs(SUITE, list_runs(seed).values(), count_test_wins)
    pairs = load_curve_pairs(Path(real_curves_file))
    FIGURE_FILE.write_bytes(encode_figure(draw_curve_pairs(pairs), "svg"))
    yield from build_rows(pairs)
