"""Search files, SMAC's proposals, and end-to-end searches through the real services."""

import csv
import json
import math
import sys
import tomllib
from unittest import mock

import pytest

import simyard
from simyard.errors import StoreError, TrainingError, UsageError
from simyard.store import StorePath
from simyard_evaluator.cli.tune_command import tune
from simyard_evaluator.studies import runner
from simyard_evaluator.tuning import proposals
from simyard_evaluator.tuning.proposal_store import ProposalStore
from simyard_evaluator.tuning.space import SEARCHES, TuningConfig
from simyard_evaluator.tuning.successive_halving import TuningRunner
from simyard_learner.config import run_config
from tests.support.training import read_directory_files

SEARCH = """
recipe = "snake"
metric = "length"
unit = "steps"
budgets = [256, 512]
trials = 4
keep_one_in = 4
held_out_seeds = [5]
episodes = 4
seed = 1

[train]
num_envs = 16
rollout_steps = 16
env_options = { width = 5, height = 5, max_steps = 20 }
checkpoints.episodes = 1

[space]
ppo.reward_scale = { type = "choice", values = [0.1, 1e38] }
"policy.width" = { type = "integer", low = 4, high = 64, log = true }
"""


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)


def read_search(tmp_path, text=SEARCH):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    return TuningConfig.read(str(path), {})


@pytest.mark.parametrize("name", SEARCHES.list_names())
def test_built_in_search_bounds_give_valid_recipes(name):
    config = TuningConfig.read(name, {})
    for key, parameter in config.space.items():
        for value in parameter.extremes:
            recipe = run_config.build_recipe(
                run_config.load_builtin_recipe(config.recipe),
                config.build_recipe_overrides({key: value}, 1),
            )
            assert recipe.minutes == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (SEARCH.partition("[space]")[2], "", "space: must contain at least one"),
        ("low = 4", "low = 64", "space.policy.width: an interval requires `low` below"),
        ("low = 4", "low = 4.5", "must be integers, not 4.5"),
        ("low = 4", "low = 0", "low must be above 0"),
        ("0.1, 1e38", "0.1", "two or more"),
        ('"policy.width"', '"ppo.reward_scale"', "ppo.reward_scale is given twice"),
        ('"policy.width"', "seed", "space.seed: reserved"),
        ('"policy.width"', "env.width", "space.env: reserved"),
        ("[256, 512]", "[512, 256]", "budgets: must be positive and increasing"),
        ("[5]", "[1]", "held_out_seeds: .*seed 1"),
        ("[5]", "[5, 5]", "held_out_seeds: one is listed twice: 5"),
        ("0.1, 1e38", "0.1, 0.1", "values: one is listed twice: 0.1"),
        ("[256, 512]", "[0.25, 512]", "budgets: .*integer, not 0.25"),
        ("high = 64", "high = 1e300", "space.policy.width: .*1e.300"),
        ('"policy.width"', "checkpoints.keep", "space.checkpoints.keep: it has no effect"),
        (
            "[space]",
            '[space]\npolicy = { type = "choice", values = [{ width = 4 }, { depth = 2 }] }',
            "policy and policy.width both set policy.width",
        ),
        ("0.1, 1e38", "0.1, 2024-05-01", r"mine\.toml: space.ppo.reward_scale.values"),
        ("num_envs = 16", "num_envs = 2024-05-01", r"mine\.toml: train.num_envs"),
    ],
)
def test_invalid_search_error_names_the_cause(tmp_path, old, new, cause):
    with pytest.raises(simyard.OptionError, match=cause):
        read_search(tmp_path, SEARCH.replace(old, new))


def test_smac_converges_to_optimum_despite_failed_trials():
    space = {"rate": {"type": "real", "low": 1e-4, "high": 1, "log": True}}
    config = TuningConfig(recipe="r", metric="y", space=space, budgets=[1], trials=14, at_once=2)
    history = []
    while len(history) < config.trials:
        for point in proposals.propose_smac_points(config, history):
            exponent = math.log10(point["rate"])
            history.append((point, None if exponent > -1 else -abs(exponent + 2)))
    assert [point for point, _ in history[:6]] == proposals.propose_random_points(config)[:6]
    log_distances = [abs(math.log10(point["rate"]) + 2) for point, _ in history[6:]]
    # Random search puts three points this close to the optimum with a probability of 2%.
    assert sorted(log_distances)[2] < 0.15


def run_tune(tmp_path, services, text, *assignments):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    addresses = {"learner": [services.learner.address], "evaluator": services.evaluator.address}
    tune(str(path), out=str(tmp_path), assignments=list(assignments), **addresses)


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ('space.ppo.clop={type="real", low=0.1, high=0.2}', "did you mean 'clip'"),
        ('space.ppo.epochs={type="real", low=1, high=4}', "ppo.epochs: .*1.5"),
        ("metric=Length", "did you mean 'length'"),
    ],
)
def test_services_reject_invalid_search_before_any_trial(
    tmp_path, services, capsys, assignment, cause
):
    with pytest.raises(simyard.OptionError, match=cause):
        run_tune(tmp_path, services, SEARCH, assignment)
    assert capsys.readouterr().err == ""


def test_search_tolerates_divergence_resumes_and_archives_results(tmp_path, services, capsys):
    run_tune(tmp_path, services, SEARCH)
    first_stdout, output_directory = capsys.readouterr().out, tmp_path / "searches/mine"
    with (output_directory / "trials.csv").open(encoding="utf-8-sig") as file:
        trials = list(csv.DictReader(file))
    assert [(trial["method"], trial["steps"]) for trial in trials if trial["steps"] != "256.0"] == [
        ("smac", "512.0"),
        ("random", "512.0"),
    ]
    assert {
        (trial["ppo.reward_scale"], "diverged" in trial["fault"], not trial["length"])
        for trial in trials
    } == {
        ("0.1", False, False),
        ("1e+38", True, True),
    }
    recipe = run_config.build_recipe(
        run_config.load_recipe(str(output_directory / "recipe.toml")), {}
    )
    assert (recipe.steps, recipe.policy.width) == (512, int(trials[-2]["policy.width"]))
    conditions = json.loads((output_directory / "findings.json").read_text())["conditions"]
    assert [(summary["condition"]["settings"], summary["seeds"]) for summary in conditions] == [
        (name, [5]) for name in ("default", "smac", "random")
    ]
    files = read_directory_files(output_directory)
    run_tune(tmp_path, services, SEARCH)
    assert (capsys.readouterr().out, read_directory_files(output_directory)) == (
        first_stdout,
        files,
    )

    run_tune(tmp_path, services, SEARCH, "budgets=[256]", "trials=2")
    assert tomllib.loads((output_directory / "recipe.toml").read_text())["steps"] == 256
    for name in ("recipe.toml", "trials.csv", "findings.json", "report.html"):
        assert (output_directory / "earlier/1" / name).read_bytes() == files[
            output_directory / name
        ]


def test_error_names_metric_without_values(tmp_path, services):
    too_short_to_shoot = "behaviours = true, max_steps = 1"
    overrides = [
        "recipe=ippo",
        "metric=overkill",
        "trials=2",
        "space.ppo.reward_scale.values=[1, 2]",
    ]
    text = SEARCH.replace("width = 5, height = 5, max_steps = 20", too_short_to_shoot)
    with pytest.raises(
        TrainingError, match=r"the first error: metric overkill is undefined in every episode$"
    ):
        run_tune(tmp_path, services, text, *overrides)


def test_stored_proposals_require_equal_objective_values(tmp_path):
    points = [{"ppo.reward_scale": 0.1, "policy.width": width} for width in (4, 5, 6, 7)]
    history = list(zip(points[:2], (1.0, 2.0), strict=True))
    ProposalStore(StorePath.from_location(tmp_path), read_search(tmp_path)).record_points(
        history, points[2:]
    )
    proposal_store = ProposalStore(StorePath.from_location(tmp_path), read_search(tmp_path))
    assert (proposal_store.get_next_points([]), proposal_store.get_next_points(history)) == (
        points[:2],
        points[2:],
    )
    assert proposal_store.get_next_points([history[0], (points[1], 3.0)]) == []


def test_first_release_proposals_load_and_corruption_is_reported(tmp_path):
    points = [{"ppo.reward_scale": 0.1, "policy.width": 4}]
    file = tmp_path / "proposals-a45c7ae66a38.json"
    file.write_text(json.dumps({"format": 1, "points": points}))
    assert (
        ProposalStore(StorePath.from_location(tmp_path), read_search(tmp_path)).get_next_points([])
        == points
    )
    file.write_text(file.read_text().replace("width", "widht"))
    with pytest.raises(StoreError, match=file.name):
        ProposalStore(StorePath.from_location(tmp_path), read_search(tmp_path))


@pytest.mark.parametrize("is_starcraft_installed", [True, False])
def test_tune_names_the_conflict_between_the_two_smac_packages(
    tmp_path, monkeypatch, is_starcraft_installed
):
    # This makes the package unimportable, and restores it after the test.
    monkeypatch.setitem(sys.modules, "smac", None)
    if is_starcraft_installed:
        (tmp_path / "smac").mkdir()
        (tmp_path / "smac/__init__.py").touch()
        monkeypatch.syspath_prepend(tmp_path)
        del sys.modules["smac"]
    with pytest.raises(UsageError, match=r"SMAC3.*StarCraft") as raised:
        tune("snake", out=str(tmp_path))
    assert "\n" not in str(raised.value)
    assert (str(tmp_path) in str(raised.value)) == is_starcraft_installed


def test_invalid_trial_reports_error_without_condition_label(tmp_path):
    learner = mock.Mock(**{"call.side_effect": simyard.OptionError("width is too small")})
    output_directory = StorePath.from_location(tmp_path)
    tuner = TuningRunner(read_search(tmp_path), output_directory, [learner], mock.Mock(), print)
    (trial,) = tuner._run_trials("smac", {7: {"policy.width": 4}}, stage=0)
    assert (trial.index, trial.score, trial.error) == (7, None, "width is too small")
