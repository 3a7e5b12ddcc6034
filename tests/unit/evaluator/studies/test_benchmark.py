"""The algorithm-by-task summary of a study and its exports, against hand-computed values."""

import csv
import io
import json

import numpy as np
import pytest

from simyard.runs import LearningCurves
from simyard_evaluator.reports.latex import escape_latex, render_latex_table
from simyard_evaluator.studies.analysis import ConditionEpisodes
from simyard_evaluator.studies.benchmark import Benchmark
from simyard_evaluator.studies.export import export_benchmark_files
from simyard_evaluator.studies.marl_eval import export_marl_eval
from tests.support.studies import read_study_config

STUDY = """
recipe = "ippo"
metrics = ["won", "return"]
factors.map = { MMM2.env = "battle/MMM2", 5m_vs_6m.env = "battle/5m_vs_6m" }
factors.algorithm = { A = {}, B.train.num_envs = 8 }
"""
# The wins of each seed in 10 episodes.
WIN_COUNTS = {
    ("MMM2", "A"): [0, 2, 10],
    ("MMM2", "B"): [5, 6, 7],
    ("5m_vs_6m", "A"): [4, 8, 9],
    ("5m_vs_6m", "B"): [1, 1, 3],
}


def create_episodes(task, algorithm, win_counts, has_test_curves=True):
    """Return a condition whose return is 100 times as large on one task as on the other."""
    won = np.arange(10) < np.array(win_counts)[:, None]
    curves = []
    for seed, count in enumerate(win_counts):
        rates = {0: 0, 100: count / 20, 200 + seed: count / 10}
        test = {steps: {"won": rate, "return": rate} for steps, rate in rates.items()}
        training = {steps + seed: {"won": count / steps} for steps in (10, 20, 40)}
        curves.append(LearningCurves(test if has_test_curves else {}, training))
    return ConditionEpisodes(
        {"map": task, "algorithm": algorithm},
        list(range(len(win_counts))),
        {"won": won, "return": won * (100.0 if task == "MMM2" else 1.0)},
        env=f"battle/{task}",
        targets=[f"{task}/{algorithm}/{seed}" for seed in range(len(win_counts))],
        curves=curves,
    )


def create_benchmark(tmp_path, win_counts=WIN_COUNTS, **options):
    episodes = [create_episodes(*key, counts, **options) for key, counts in win_counts.items()]
    return Benchmark.from_episodes(read_study_config(tmp_path, STUDY), episodes)


def test_table_has_quartiles_across_seeds(tmp_path):
    won, _ = create_benchmark(tmp_path).metrics
    assert won.table["MMM2"]["A"] == pytest.approx((0.1, 0.2, 0.6, 3))
    assert [won.list_leaders(task) for task in won.table] == [["B"], ["A"]]


def test_rate_iqm_pools_tasks_and_return_iqm_normalizes_them(tmp_path):
    won, episode_return = create_benchmark(tmp_path).metrics
    assert not won.aggregate.is_normalized
    assert won.aggregate.estimates["A"].mean == pytest.approx((0.2 + 0.4 + 0.8 + 0.9) / 4)
    assert episode_return.aggregate.is_normalized
    expected = (0.2 + 3 / 8 + 7 / 8 + 1) / 4
    assert episode_return.aggregate.estimates["A"].mean == pytest.approx(expected)


def test_iqm_of_unfinished_study_gives_tasks_equal_weight(tmp_path):
    won, _ = create_benchmark(tmp_path, WIN_COUNTS | {("MMM2", "A"): [2]}).metrics
    assert won.aggregate.seed_counts == {"A": 1, "B": 3}
    assert won.aggregate.estimates["A"].mean == pytest.approx((0.2 + 0.4) / 2)
    won, _ = create_benchmark(tmp_path, dict(list(WIN_COUNTS.items())[:3])).metrics
    assert won.aggregate is None
    assert r"5m\_vs\_6m & 80.0 {\scriptsize [60.0, 85.0]} & -- \\" in render_latex_table(won, "")


def test_test_curve_has_quartiles_at_common_steps(tmp_path):
    content = export_benchmark_files(create_benchmark(tmp_path))["curves.csv"]
    _, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig")))
    points = [list(map(float, row[4:])) for row in rows if row[:4] == ["MMM2", "A", "won", "test"]]
    np.testing.assert_allclose(points, [[0, 0, 0, 0], [100, 0.05, 0.1, 0.3]])


def test_training_curve_replaces_missing_test_curve(tmp_path):
    benchmark = create_benchmark(tmp_path, has_test_curves=False)
    curve = benchmark.metrics[0].curves["MMM2"]["B"]
    assert (benchmark.curve_source, curve.steps.tolist()) == ("training", [13, 27])
    assert curve.median == pytest.approx([6 / 10, 6 / 20])


def test_marl_eval_export_is_rectangular(tmp_path):
    benchmark = create_benchmark(tmp_path, WIN_COUNTS | {("5m_vs_6m", "B"): [1, 1]})
    tasks = json.loads(export_marl_eval(benchmark))["simyard"]
    assert list(tasks) == ["mmm2", "5m_vs_6m"]
    for algorithms in tasks.values():
        assert {name: list(runs) for name, runs in algorithms.items()} == {
            "A": ["run_1", "run_2"],
            "B": ["run_1", "run_2"],
        }
    assert list(tasks["mmm2"]["A"]["run_2"].items()) == [
        ("step_1", {"step_count": 0, "won": [0], "return": [0]}),
        ("step_2", {"step_count": 100, "won": [0.1], "return": [0.1]}),
        ("absolute_metrics", {"won": [1, 1] + [0] * 8, "return": [100, 100] + [0] * 8}),
    ]


def test_marl_eval_export_without_test_curves_has_one_step(tmp_path):
    tasks = json.loads(export_marl_eval(create_benchmark(tmp_path, has_test_curves=False)))
    run = tasks["simyard"]["mmm2"]["B"]["run_1"]
    assert run["step_1"] == {"step_count": 40} | run["absolute_metrics"]


def test_latex_table_has_bold_leaders_and_escaped_note(tmp_path):
    won, _ = create_benchmark(tmp_path).metrics
    table = render_latex_table(won, "100% simulated.")
    expected_row = (
        r"MMM2 & 20.0 {\scriptsize [10.0, 60.0]} & \textbf{60.0} {\scriptsize [55.0, 65.0]}"
    )
    assert expected_row in table
    assert r"100\% simulated.}" in table


def test_latex_special_characters_are_escaped():
    assert escape_latex("[a]*_b & $5#\n\n{\\input}~^<λ") == (
        r"{[}a{]}{*}\_b \& \$5\# \{\textbackslash{}input\}"
        r"\textasciitilde{}\textasciicircum{}\textless{}$\lambda$"
    )
