"""Rating estimation, tournaments through the evaluator, and their sections in a report."""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.stats import norm

from simyard import OptionError
from simyard.evaluation import EvalConfig, collect_episode_metrics
from simyard.evaluation.annotations import Calibration
from simyard.targets import load_target
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.ratings.estimation import POINTS_PER_PROBIT, Match, fit_ratings
from simyard_evaluator.ratings.tournament import Tournament
from simyard_evaluator.reports.run_report import build_run_report
from simyard_evaluator.service.client import EvaluatorClient
from tests.support.training import STEPS_PER_UPDATE, open_run, run_training


def test_fit_ratings_recovers_known_strengths():
    strengths, rng = {"random": 0, "a": 4, "b": 9, "c": 10}, np.random.default_rng(0)
    matches = []
    for first, second in [("a", "random"), ("b", "a"), ("c", "a"), ("c", "b")]:
        won = rng.binomial(
            150, norm.cdf((strengths[first] - strengths[second]) / POINTS_PER_PROBIT)
        )
        matches.append(Match(first=first, second=second, won=won, lost=150 - won, drawn=0))
    ratings = fit_ratings(matches)
    assert {name: rating.mean for name, rating in ratings.items()} == pytest.approx(
        strengths, abs=1.5
    )
    assert ratings["a"].high < ratings["b"].low < ratings["c"].high


def test_draw_counts_as_half_a_win():
    ratings = fit_ratings([Match(first="a", second="random", won=0, lost=0, drawn=40)])
    assert ratings["a"].mean == pytest.approx(0, abs=0.01)
    standard_error = POINTS_PER_PROBIT * np.sqrt(np.pi / 2 / 40)  # A probit's, at even odds.
    assert ratings["a"].high == pytest.approx(1.96 * standard_error, rel=0.01)


def test_calibration_returns_hand_computed():
    calibration = Calibration.from_predictions(
        np.array([0.1, 0.15, 0.9, 1.0]), np.array([0, 1, 1, 1.0]), episode_count=2
    )
    assert (calibration.predicted_probabilities.tolist(), calibration.win_rates.tolist()) == (
        [0.125, 0.95],
        [0.5, 1],
    )
    assert (calibration.brier_score, calibration.baseline_brier_score) == pytest.approx(
        (0.7425 / 4, 0.1875)
    )


def test_tournament_ratings_appear_in_report(services, store, visit):
    run_directory = run_training(
        store / "rated", "five", steps=2 * STEPS_PER_UPDATE, env_options={"max_steps": 60}
    )
    run = open_run(run_directory)
    with EvaluatorClient(services.evaluator.address) as evaluator:
        ratings = Tournament(run, EvalConfig(episodes=2)).play_matches(evaluator)
    steps = {player.name: player.steps for player in ratings.players}
    assert steps == {
        "update 1": STEPS_PER_UPDATE,
        "update 2": 2 * STEPS_PER_UPDATE,
    } | dict.fromkeys(["scripted/easy", "scripted/hard", "scripted/rusher", "random"])
    path = run_directory / "report.html"
    path.write_text(build_run_report(run, EvalConfig(episodes=2)).html)
    page = visit(path)
    expect(page.locator("#ratings")).to_contain_text("scripted/hard")
    expect(page.locator("#calibration .plot")).to_be_visible()
    expect(page.locator("#caption")).to_contain_text("win probability")
    assert page.locator("#win-curve").get_attribute("d").count("L") == 59


@pytest.mark.parametrize(
    ("name", "overrides", "expected_pair", "absent_pair"),
    [
        ("3m", {}, ("update 1", "random"), ("random", "update 1")),
        ("5m_vs_6m", {"self_play": {}}, ("random", "update 1"), ("random", "random")),
        ("5m_vs_6m", {}, ("update 1", "random (second team)"), ("random", "update 1")),
    ],
)
def test_battle_tournament_pairs_players_with_teams_that_they_fit(
    tmp_path, name, overrides, expected_pair, absent_pair
):
    run_directory = run_training(
        tmp_path / "run", "ippo", env=f"battle/{name}", steps=STEPS_PER_UPDATE, **overrides
    )
    tournament = Tournament(open_run(run_directory), EvalConfig(episodes=2))
    assert absent_pair not in tournament.pairs
    assert expected_pair in tournament.pairs
    request = tournament.build_match_request(*expected_pair)
    target = load_target(request.target, request.env, request.options)
    assert len(collect_episode_metrics(target, request.trial)["lost"]) == 2


def test_opponent_outside_store_is_rejected(services, tmp_path):
    request = Request(target="random", env="moba/1v1", options={"versus": str(tmp_path)})
    with (
        EvaluatorClient(services.evaluator.address) as client,
        pytest.raises(OptionError, match="store"),
    ):
        client.submit_job(request)


def test_tournament_rejects_single_team_env(trained_run_directory):
    with pytest.raises(OptionError, match="snake has only one team"):
        Tournament(open_run(trained_run_directory), EvalConfig())
