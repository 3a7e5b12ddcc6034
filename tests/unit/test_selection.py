"""Which checkpoint a run stands for, and which ones pruning retains."""

import shutil

import pytest

from simyard.checkpoints import Checkpoint
from simyard.cli.export import export_policy
from simyard.evaluation import EvalConfig
from simyard.runs import CheckpointScore
from simyard.statistics.intervals import Estimate, Evaluation
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.reports.run_report import build_run_report
from tests.support.training import STEPS_PER_UPDATE, open_run, run_training


@pytest.fixture
def run(tmp_path, trained_run_directory):
    """A run with the unscored checkpoints 1, 2 and 3."""
    return open_run(shutil.copytree(trained_run_directory, tmp_path / "run"))


def write_score(run, update, selection_score, mean_return=0.0):
    evaluation = Evaluation(
        episodes=1,
        metrics={"return": Estimate(mean=mean_return, low=None, high=None)},
        player="",
        env="snake",
        env_version=1,
        options={},
        seed=0,
        first_episode=0,
        greedy=True,
    )
    steps = update * STEPS_PER_UPDATE
    run.write_score(
        CheckpointScore(
            update=update, steps=steps, selection_score=selection_score, evaluation=evaluation
        )
    )


@pytest.mark.parametrize(
    ("scores", "expected_update"),
    [
        ({}, 3),
        ({1: (9, 0)}, 3),
        ({1: (9, 0), 2: (5, 0)}, 3),
        ({1: (9, 0), 3: (5, 0)}, 1),
        ({1: (0, 2), 2: (0, 7), 3: (0, 4)}, 2),  # a tie goes to the higher return
        ({1: (1, 2), 2: (0, 7), 3: (0, 4)}, 1),
        ({1: (0, 2), 2: (0, 2), 3: (0, 2)}, 3),
    ],
)
def test_run_resolves_to_expected_checkpoint(run, scores, expected_update):
    for update, (selection_score, mean_return) in scores.items():
        write_score(run, update, selection_score, mean_return)
    assert load_target(str(run.directory), None, {}).name == str(
        run.get_checkpoint_path(expected_update)
    )


def test_export_and_report_use_unscored_newest_checkpoint(run, tmp_path):
    write_score(run, 1, selection_score=9)
    export_policy(str(run.directory), str(tmp_path / "policy.safetensors"))
    assert (
        Checkpoint.load(StorePath.from_location(tmp_path / "policy.safetensors")).metadata.update
        == 3
    )
    assert (
        "The last checkpoint, from update 3," in build_run_report(run, EvalConfig(episodes=1)).html
    )


def test_resuming_without_evaluator_retains_best_scored_and_newest_checkpoints(run):
    write_score(run, 1, selection_score=9)
    write_score(run, 2, selection_score=5)
    run_training(
        run.directory.path, resume=True, steps=6 * STEPS_PER_UPDATE, checkpoints={"keep": 2}
    )
    assert (run.list_updates(), run.get_best_update()) == ([1, 5, 6], 6)
    assert run.list_unscored_candidates() == [5, 6]
    write_score(run, 6, selection_score=7)
    assert run.get_best_update() == 1


def test_pruning_retains_checkpoints_with_pending_jobs(run):
    for update, selection_score in ((1, 9), (3, 7)):
        write_score(run, update, selection_score)
    run.prune(recent_count=1, protected_updates=[2])
    assert run.list_updates() == [1, 2, 3]
    run.prune(recent_count=1, protected_updates=[])
    assert run.list_updates() == [1, 3]
