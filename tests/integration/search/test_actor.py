"""Search in an evaluation, and the policy that it trained."""

import json
from contextlib import ExitStack

import pytest

from simyard.errors import LimitError, OptionError
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import list_pretrained_files, load_checkpoint_target, load_target
from simyard_learner.config import run_config
from simyard_learner.training.trainer import Trainer
from tests.support.programs import run_cli

SEARCH_OPTIONS = {"simulations": 16, "rollout": 1, "lanes": 2}


def test_search_improves_untrained_policy_and_is_deterministic():
    overrides = {"env_options": {"width": 5, "height": 5, "max_steps": 40}, "num_envs": 2}
    with ExitStack() as stack:
        recipe = run_config.build_recipe(run_config.load_builtin_recipe("snake-quick"), overrides)
        checkpoint = Trainer(recipe, None, stack).create_checkpoint()

    def evaluate_checkpoint(greedy=True, **options):
        target = load_checkpoint_target("", checkpoint, None, options)
        return evaluate(target, EvalConfig(episodes=24, greedy=greedy))

    search_result = evaluate_checkpoint(search=SEARCH_OPTIONS)
    assert search_result.metrics["score"].low > evaluate_checkpoint().metrics["score"].high
    assert evaluate_checkpoint(search=SEARCH_OPTIONS) == search_result
    assert evaluate_checkpoint(greedy=False, search=SEARCH_OPTIONS).metrics != search_result.metrics
    assert {
        key: search_result.options["search"][key]
        for key in (*SEARCH_OPTIONS, "gamma", "reward_scale")
    } == SEARCH_OPTIONS | {"gamma": 0.9995, "reward_scale": 0.05}


def test_search_optimizes_the_training_reward():
    overrides = {"env_options": {"width": 5, "height": 5, "max_steps": 40}, "num_envs": 2}
    overrides["training_options"] = {"crash_reward": 100}
    with ExitStack() as stack:
        recipe = run_config.build_recipe(run_config.load_builtin_recipe("snake-quick"), overrides)
        checkpoint = Trainer(recipe, None, stack).create_checkpoint()
    target = load_checkpoint_target("", checkpoint, None, {"search": SEARCH_OPTIONS})
    metrics = evaluate(target, EvalConfig(episodes=24)).metrics
    assert metrics["length"].high < 10
    assert metrics["return"].high < 0  # by the evaluation's own rewards


def test_cli_accepts_search_options():
    set_flags = "--set=search.simulations=4", "--set=max_steps=10"
    result = json.loads(run_cli("eval", "pretrained/fbts", "--episodes=2", "--json", *set_flags))
    assert (result["options"]["search"]["simulations"], result["episodes"]) == (4, 2)


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ("pretrained/fbts", {"search": True}, OptionError, "as in search.simulations=64"),
        ("pretrained/fbts", {"search": {"dept": 3}}, OptionError, "did you mean 'depth'"),
        ("pretrained/fbts", {"search": {"simulations": 10**7}}, LimitError, "search.memory_mb"),
        ("pretrained/fbts", {"search": {}, "versus": "random"}, OptionError, "not with versus"),
        ("random", {"search": {}}, OptionError, "needs a policy that simyard trained"),
    ],
)
def test_invalid_search_is_rejected_at_load(target, options, error, message):
    with pytest.raises(error, match=message):
        load_target(target, "moba/1v1", options)


def test_pretrained_policy_beats_bot_without_search():
    result = evaluate(load_target("pretrained/fbts", None, {}), EvalConfig(episodes=500))
    assert result.options == load_target("random", "moba/1v1", {}).spec.options
    assert result.metrics["won"].low >= 0.7
    assert list_pretrained_files()["fbts"].local.stat().st_size < 1_000_000
