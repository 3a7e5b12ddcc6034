import numpy as np
import pytest

import simyard
from simyard import evaluation
from simyard.evaluation import EvalConfig, evaluate
from simyard.statistics.intervals import estimate_metric_mean
from simyard.targets import load_target
from tests.support.env_contract import step_randomly
from tests.support.training import run_training
from tests.unit.scheduling.test_schedules import SITE_INSTANCE


def test_evaluate_counts_only_first_episode_of_each_slot():
    env = simyard.make("snake", num_envs=50, seed=1, first_slot=evaluation.FIRST_SLOT)
    env.reset()
    ended = np.array([step.ended for step in step_randomly(env, 2000)])
    result = evaluate(load_target("random", "snake", {}), EvalConfig(episodes=50, seed=1))
    assert result.metrics["length"] == estimate_metric_mean(ended.argmax(axis=0) + 1)


def test_result_is_independent_of_block_size(monkeypatch):
    target = load_target("random", "snake", {})
    expected = evaluate(target, EvalConfig(episodes=50))
    monkeypatch.setattr(evaluation, "EPISODES_PER_BLOCK", 7)
    assert evaluate(target, EvalConfig(episodes=50)) == expected


def test_target_inherits_env_options_but_not_training_options(trained_run_directory):
    options = load_target(str(trained_run_directory), None, {"starvation_timeout": 5}).spec.options
    assert (options["view"], options["crash_reward"], options["starvation_timeout"]) == (
        "cells",
        -50,
        5,
    )


def test_evaluate_defaults_to_greedy_and_is_deterministic(trained_run_directory):
    target = load_target(str(trained_run_directory), None, {})
    greedy = evaluate(target, EvalConfig(episodes=8, greedy=True))
    sampled = evaluate(target, EvalConfig(episodes=8, greedy=False))
    assert evaluate(target, EvalConfig(episodes=8)) == greedy
    assert evaluate(target, EvalConfig(episodes=8, greedy=False)) == sampled
    assert greedy.metrics != sampled.metrics


def test_weight_shape_mismatch_error_names_both_shapes(tmp_path):
    trained = run_training(tmp_path, steps=1, policy={"kind": "mlp"})
    with pytest.raises(simyard.OptionError, match=r"does not fit snake .* is \[\d+, \d+\], not \["):
        load_target(str(trained), None, {"width": 10})


def evaluate_capcoal(target, instances, **config):
    return evaluate(load_target(target, "capcoal", {"instances": instances}), EvalConfig(**config))


def test_repeats_of_fixed_instances_change_no_mean_and_no_interval():
    once = evaluate_capcoal("scripted/greedy", "dcmrta", episodes=50)
    repeated = evaluate_capcoal("scripted/greedy", "dcmrta", episodes=130, first_episode=7)
    assert (repeated.episodes, repeated.instances) == (130, 50)
    for name, expected in once.metrics.items():
        assert repeated.metrics[name].model_dump() == pytest.approx(expected.model_dump())
    assert repeated.metrics["success"].low == pytest.approx(0.025 ** (1 / 50))


@pytest.mark.parametrize("target", ["scripted/greedy", "random"])
def test_one_fixed_instance_is_one_observation(target):
    result = evaluate_capcoal(target, SITE_INSTANCE, episodes=20)
    assert (result.instances, result.metrics["makespan"].low) == (1, None)
    assert result.metrics["success"].low <= 0.025 + 1e-9


def test_battle_return_interval_is_non_negative_by_default():
    target = load_target("random", "battle/3m", {})
    episode_metrics = evaluation.collect_episode_metrics(target, EvalConfig(episodes=2)) | {
        "return": np.array([1.0, 9.0])
    }
    assert (
        evaluation.summarize_episodes(target, EvalConfig(episodes=2), episode_metrics)
        .metrics["return"]
        .low
        == 0
    )


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("battle/3m", {"reward_only_positive": False}),
        ("battle/3m", {"reward_sparse": True}),
        ("battle/3m", {"reward_defeat": -500}),
        ("battle/3m", {"reward_death_penalty": 100}),
        ("battle/3m", {"reward_form": "global"}),
        ("snake", {"width": 4, "height": 4}),
        ("battle/MMM", {"behaviours": True}),
        ("capcoal", {}),
        ("delivcoal", {"second_wave": 3}),
        ("moba/1v1", {}),
        ("moba/5v5", {"max_steps": 50}),
    ],
)
def test_episodes_and_intervals_stay_in_the_declared_ranges(env_id, options):
    target, config = load_target("random", env_id, options), EvalConfig(episodes=3)
    model = evaluation.describe_metrics(env_id, target.spec.options)
    episode_metrics = evaluation.collect_episode_metrics(target, config)
    for name, result in evaluation.summarize_episodes(
        target, config, episode_metrics
    ).metrics.items():
        limits = model.get_range(name)
        if name != "return" and episode_metrics[name].dtype != bool:
            assert limits.low >= 0, name
        values = [
            np.nanmin(episode_metrics[name]),
            np.nanmax(episode_metrics[name]),
            result.low,
            result.high,
        ]
        for value in filter(None, values):
            assert limits.low - 1e-4 <= value <= limits.high + 1e-4, name
