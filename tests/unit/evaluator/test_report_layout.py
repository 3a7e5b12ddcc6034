"""The numbers behind a report's charts, and the signs of its effects and claims."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from simyard.metrics import EPISODE_METRICS
from simyard_evaluator.reports.diagnostics.charts import build_calibration_chart
from simyard_evaluator.reports.line_charts import Series, build_axis, build_line_chart
from simyard_evaluator.reports.study_tables import build_claim_rows, build_effect_table
from simyard_evaluator.studies.analysis import ConditionEpisodes, StudyAnalyzer
from simyard_evaluator.studies.config import StudyConfig

WIN_RATE, RETURN = EPISODE_METRICS["won"], EPISODE_METRICS["return"]
INTACT, CUT = {"messages": "intact"}, {"messages": "cut"}


def analyze_messages(claim, envs=("battle/3m", "battle/3m")):
    """Return the results of a study in which cutting messages lowers wins from 75% to 25%."""
    config = StudyConfig(
        summary="",
        metrics=["won"],
        factors={"messages": {"intact": {"target": "a"}, "cut": {"target": "b"}}},
        claims=[{"text": "", "metric": "won", **claim}],
    )
    episodes = [
        ConditionEpisodes(condition, [], {"won": wins, "score": wins / 2}, env=env_id)
        for condition, env_id, wins in (
            (INTACT, envs[0], np.arange(100)[None] < 75),
            (CUT, envs[1], np.arange(100)[None] < 25),
        )
    ]
    return StudyAnalyzer(config, episodes).compute_results("messages")


@pytest.mark.parametrize(
    ("claim", "expected_claimed", "expected_verdict"),
    [
        ({"better": INTACT, "than": CUT}, "below 0", "holds"),
        ({"better": CUT, "than": INTACT}, "above 0", "fails"),
        ({"better": INTACT, "than": CUT, "same_within": 0.05}, "within 5.0 pp of 0", "fails"),
    ],
)
def test_claim_has_name_and_sign_of_its_effect(claim, expected_claimed, expected_verdict):
    results = analyze_messages(claim)
    effect_table, (claim_row,) = build_effect_table(results), build_claim_rows(results)
    assert effect_table.row_names == [claim_row.effect_name] == ["messages: cut minus intact"]
    assert claim_row.measured.value == "-50.0 pp"
    assert str(claim_row.measured) == str(effect_table.columns[0].cells[0])
    assert (claim_row.claimed, claim_row.verdict) == (expected_claimed, expected_verdict)


def test_metric_that_envs_declare_differently_has_no_unit():
    results = analyze_messages({"better": INTACT, "than": CUT}, envs=("battle/3m", "snake"))
    assert results.get_metric("score").title == "Score"
    assert results.get_metric("won").title == "Win rate (%)"


def test_long_line_is_averaged_in_bins_without_infinite_values():
    values = [(1, 1), (2, 3), (3, math.inf), (4, 10), (5, 20)]
    chart = build_line_chart(RETURN, [Series.from_values("", values)], max_points=2)
    texts = [row[2:4] for row in chart.tooltips[0]["rows"]]
    assert texts == [("2 env steps", "2 reward"), ("5 env steps", "15 reward")]


@pytest.mark.parametrize(
    ("metric", "values", "expected_ends"),
    [
        (WIN_RATE, [0.6, 0.7], ("0%", "100%")),
        (WIN_RATE, [0.0], ("0%", "100%")),
        (WIN_RATE, [0.01, 0.04], ("0%", "4%")),
        (RETURN, [], ("0", "1")),
        (RETURN, [-100.0], ("-110", "-90")),
        (RETURN, [0, 2e6], ("0", "2M")),
    ],
)
def test_axis_ends_at_round_numbers(metric, values, expected_ends):
    first_tick, *_, last_tick = build_axis(metric, np.array(values)).ticks
    assert (first_tick, last_tick) == ((0, expected_ends[0]), (100, expected_ends[1]))


def test_calibration_point_shows_its_sample_count():
    calibration = SimpleNamespace(
        predicted_probabilities=np.float32([0.3]),
        win_rates=np.array([0.25]),
        sample_counts=np.array([1200]),
    )
    (row,) = build_calibration_chart(calibration).tooltips[0]["rows"]
    assert row[2:] == ("30.0%", "25.0%", "1,200 predictions")
