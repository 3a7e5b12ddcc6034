"""Studies of recipe files and outside checkpoints, from the command to the exported files."""

import csv
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from simyard import OptionError
from simyard.evaluation import EvalConfig, evaluate
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.cli import study_command, study_results
from simyard_evaluator.studies import runner
from simyard_evaluator.studies.run_links import link_runs
from simyard_evaluator.studies.runs import group_runs
from tests.support.studies import read_study_config, write_study
from tests.support.training import open_run

RECIPE = """
env = "snake"
num_envs = 2
rollout_steps = 4
policy = { kind = "mlp", width = 8 }
checkpoints.episodes = 1
"""
STUDY = """
note = "Simulated."
metrics = ["length"]
episodes = 4
seeds = [21, 22]
checkpoints = ["last"]
tasks = ["size"]
train = { steps = 16, threads = 1, evaluation = { interval_steps = 12, episodes = 2 } }
factors.algorithm."<b>&".recipe = "recipe.toml"
factors.size.small.train.env_options = { width = 5, height = 5, max_steps = 20 }
factors.size.large.train.env_options = { width = 7, height = 7, max_steps = 20 }
"""


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_recipe_file_study_reports_partial_and_then_complete_results(
    tmp_path, services, store, visit, monkeypatch, capsys
):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    path, directory = write_study(tmp_path, STUDY), tmp_path / "studies/mine"
    addresses = {"learner": [services.learner.address], "evaluator": services.evaluator.address}

    def run_command(**options):
        study_command.study(path, out=str(tmp_path), **addresses, **options)

    with pytest.raises(OptionError, match="no run of this study has finished"):
        run_command(skip_training=True)
    run_command(seeds="22,")
    run_command(skip_training=True)
    assert {row["seed"] for row in read_rows(directory / "interim/runs.csv")} == {"22"}
    assert "Missing: 2 of" in (directory / "interim/report.html").read_text()

    monkeypatch.setattr(study_results, "INTERIM_INTERVAL_SECONDS", 0)
    run_command()
    assert f"interim report: {directory}" in capsys.readouterr().err
    assert not (directory / "interim").exists()
    runs = [open_run(store / row["target"]) for row in read_rows(directory / "runs.csv")]
    lengths = [[point.metrics["length"] for point in run.read_test_curve()] for run in runs[:2]]
    small_rows = [row for row in read_rows(directory / "curves.csv") if row["task"] == "small"]
    assert [int(row["steps"]) for row in small_rows] == [0, 12, 16]
    assert [float(row["median"]) for row in small_rows] == pytest.approx(np.mean(lengths, axis=0))
    for name in ("curves-length.pdf", "iqm-length.pdf"):
        content = (directory / "paper" / name).read_bytes()
        assert content.startswith(b"%PDF")
        assert b"/Type3" not in content
    tasks = json.loads((directory / "paper/marl-eval.json").read_text())["simyard"]
    assert tasks["small"]["<b>&"]["run_2"]["step_2"]["length"] == [lengths[1][1]]
    page = visit(directory / "report.html")
    expect(page.locator(".benchmark th")).to_have_text(["", "<b>&", "IQM"])
    expect(page.locator("#note")).to_have_text("Simulated.")
    expect(page.locator("#headline .name")).to_have_text(["<b>&"])  # one IQM across the tasks
    page.locator(".curves .plot").first.focus()
    expect(page.locator(".curves .tooltip").first).to_contain_text("<b>&: ")

    link_runs(
        StorePath.from_location(store), "mine", read_study_config(tmp_path, STUDY).list_cells()
    )
    assert list(group_runs(runs)) == ["_b__,small", "_b__,large"]


def test_checkpoints_outside_the_store_count_as_seeds(
    tmp_path, services, store, trained_run_directory
):
    run = open_run(shutil.copytree(trained_run_directory, tmp_path / "run"))
    files = [run.get_checkpoint_path(update) for update in (1, run.list_updates()[-1])]
    shutil.copy(str(files[0]), tmp_path / "first.safetensors")
    path = tmp_path / "runs.toml"
    path.write_text(
        'metrics = ["return"]\nepisodes = 8\nevaluate.max_steps = 30\ncheckpoints = ["last"]\n'
        'factors.player.theirs.targets = ["first.safetensors", "run"]'
    )
    with pytest.raises(OptionError, match="outside the evaluator's run store"):
        study_command.study(
            str(path), out=str(tmp_path / "out"), evaluator=services.evaluator.address
        )
    study_command.study(str(path), out=str(store), evaluator=services.evaluator.address)
    (condition,) = json.loads((store / "studies/runs.study/findings.json").read_text())[
        "conditions"
    ]
    targets = (load_target(str(file), None, {"max_steps": 30}) for file in files)
    expected = [
        evaluate(target, EvalConfig(episodes=8)).metrics["return"].mean for target in targets
    ]
    assert (condition["seeds"], condition["by_seed"]["return"]) == ([0, 1], pytest.approx(expected))
