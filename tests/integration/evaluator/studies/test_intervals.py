"""Confidence intervals of ratings and of a study's results."""

import itertools

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom

from simyard.evaluation import EvalConfig, collect_episode_metrics, describe_metrics, evaluate
from simyard.statistics.intervals import Evaluation
from simyard.targets import load_target
from simyard_evaluator.ratings.estimation import POINTS_PER_PROBIT, Match, fit_ratings
from simyard_evaluator.service.client import EvaluatorClient
from simyard_evaluator.studies.analysis import ConditionEpisodes, StudyAnalyzer
from simyard_evaluator.studies.config import StudyConfig
from tests.support.studies import read_study_config, run_study


@pytest.mark.parametrize("strengths", [(0, 4, 9), (0, 20, 24)], ids=["close", "lopsided"])
def test_rating_interval_covers_true_rating(strengths):
    """The coverage is exact: it sums the probabilities of the results of two 8-game matches."""
    probabilities = binom.pmf(
        np.arange(9)[:, None], 8, ndtr(np.diff(strengths) / POINTS_PER_PROBIT)
    )
    coverage = np.zeros(2)
    for first_wins, second_wins in itertools.product(range(9), repeat=2):
        probability = probabilities[first_wins, 0] * probabilities[second_wins, 1]
        if probability < 1e-4:
            continue
        matches = [
            Match(first="weak", second="random", won=first_wins, lost=8 - first_wins, drawn=0),
            Match(first="strong", second="weak", won=second_wins, lost=8 - second_wins, drawn=0),
        ]
        ratings = fit_ratings(matches)
        for index, name in enumerate(("weak", "strong")):
            if ratings[name].low <= strengths[index + 1] <= ratings[name].high:
                coverage[index] += probability
    assert (coverage >= 0.94).all()


def analyze_levels(episodes_by_level, metric):
    levels = {level: {"target": "random"} for level in episodes_by_level}
    config = StudyConfig.parse(
        {"env": "capcoal", "metrics": [metric], "factors": {"f": levels}}, "test"
    )
    condition_episodes = [
        ConditionEpisodes({"f": level}, *fields) for level, fields in episodes_by_level.items()
    ]
    return StudyAnalyzer(config, condition_episodes).compute_results("test")


def test_effect_on_a_rate_stays_in_range():
    def create_results(*win_counts):
        return [0, 1, 2], {"success": np.arange(64) < np.array(win_counts)[:, None]}

    study_results = analyze_levels(
        {"a": create_results(64, 64, 20), "b": create_results(0, 0, 9)}, "success"
    )
    [effect] = study_results.effects
    assert effect.metrics["success"].low == -1


def test_study_results_count_instances_like_an_evaluation():
    target = load_target("scripted/greedy", "capcoal", {"instances": "dcmrta", "max_steps": 5})
    expected = evaluate(target, EvalConfig(episodes=50)).metrics["distance"]
    distances = collect_episode_metrics(target, EvalConfig(episodes=130))["distance"][None]
    model = describe_metrics("capcoal", {**target.spec.options, "messages": "cut"})
    results = {"a": ([], {"distance": distances}, model)}
    study_results = analyze_levels(
        results | {"b": ([], {"distance": 2 * distances}, model)}, "distance"
    )
    for actual in (study_results.conditions[0], study_results.effects[0]):
        assert actual.metrics["distance"].model_dump() == pytest.approx(expected.model_dump())


def test_sharded_job_of_a_study_counts_instances(tmp_path, services):
    """The 530 episodes are two shards, and neither holds a multiple of the 50 instances."""
    text = """
        env = "capcoal"
        episodes = 530
        metrics = ["distance"]
        evaluate = { instances = "dcmrta", max_steps = 5 }
        factors.player.greedy.target = "scripted/greedy"
    """
    config = read_study_config(tmp_path, text)
    study_results = StudyAnalyzer(
        config, run_study(services, config).condition_episodes
    ).compute_results("test")
    with EvaluatorClient(services.evaluator.address) as evaluator:
        job = evaluator.get_job(evaluator.list_jobs(1)[0].id)
    target = load_target("scripted/greedy", "capcoal", config.evaluate)
    expected = evaluate(target, EvalConfig(episodes=50)).metrics["distance"]
    for actual in (study_results.conditions[0], Evaluation.model_validate_json(job.result_json)):
        assert actual.metrics["distance"].model_dump() == pytest.approx(expected.model_dump())
