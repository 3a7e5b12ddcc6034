"""The packaged policies still reach their documented scores."""

import json

import pytest

from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import PRETRAINED_DIRECTORY, list_pretrained_files, load_target
from tests.support.programs import run_cli

MIN_WIN_RATES = {"3m": 0.95, "2s3z": 0.9, "5m_vs_6m": 0.7, "MMM2": 0.6}


@pytest.mark.parametrize("name", MIN_WIN_RATES)
def test_bicnet_reaches_min_win_rate_under_default_rules(name):
    result = evaluate(load_target(f"pretrained/bicnet-{name}", None, {}), EvalConfig(episodes=200))
    defaults = load_target("random", f"battle/{name}", {}).spec.options
    changed = {key for key, value in result.options.items() if value != defaults[key]}
    assert (result.env, changed) == (f"battle/{name}", {"behaviours", "obs_roles"})
    assert result.metrics["won"].mean >= MIN_WIN_RATES[name]


@pytest.mark.parametrize("map_name", ["3s5z_vs_3s6z", "6h_vs_8z", "corridor"])
def test_battle_policy_wins_under_default_rules(map_name):
    target = load_target(f"pretrained/battle-{map_name}", None, {})
    result = evaluate(target, EvalConfig(episodes=200))
    assert result.options == load_target("random", f"battle/{map_name}", {}).spec.options
    assert result.metrics["won"].mean >= 0.95


def test_snake_fills_board_under_default_rules():
    result = evaluate(load_target("pretrained/snake", None, {}), EvalConfig(episodes=32))
    assert result.options == load_target("random", "snake", {"view": "cells"}).spec.options
    assert result.metrics["won"].mean >= 0.9
    assert result.metrics["length"].mean < 11_000


def test_message_faults_are_recorded_reproducible_and_reduce_win_rate():
    def evaluate_with_faults(**faults):
        return evaluate(
            load_target("pretrained/bicnet-5m_vs_6m", None, faults), EvalConfig(episodes=100)
        )

    dropped = evaluate_with_faults(message_drop=0.5)
    assert (dropped, dropped.options["message_drop"]) == (
        evaluate_with_faults(message_drop=0.5),
        0.5,
    )
    assert (
        evaluate_with_faults(messages="cut").metrics["won"].high
        < evaluate_with_faults().metrics["won"].low
    )


def test_checkpoints_record_recipe_and_total_under_15_mb():
    entries = json.loads(run_cli("pretrained", "--json"))
    assert list(entries) == [f"pretrained/{name}" for name in list_pretrained_files()]
    assert all(entry["seconds"] > 0 and "seed" in entry["recipe"] for entry in entries.values())
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.iterdir()) < 15_000_000
