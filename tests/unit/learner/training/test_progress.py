"""A run's progress comes from its checkpoints, whatever its history holds."""

import shutil

import pytest

from simyard.evaluation import EvalConfig
from simyard.store import StorePath
from simyard.v1 import learner_pb2
from simyard_evaluator.reports.run_report import build_run_report
from simyard_learner.service.run_queue import RunQueue
from simyard_learner.training.runner import ServiceAddresses
from tests.support.training import STEPS_PER_UPDATE, open_run, run_training


@pytest.fixture
def run_directory(tmp_path, trained_run_directory):
    """A finished run of three updates, without its history.json."""
    directory = shutil.copytree(trained_run_directory, tmp_path / "run")
    (directory / "history.json").unlink()
    return directory


def test_finished_run_without_history_has_finished_status(run_directory):
    queue = RunQueue(StorePath.from_location(run_directory.parent), ServiceAddresses(), None, 0)
    status = queue.get_status("run")
    assert (status.state, status.progress) == (learner_pb2.RUN_STATE_FINISHED, 1)
    assert (status.latest["update"], status.latest["steps"]) == (3, 3 * STEPS_PER_UPDATE)


def test_latest_ignores_history_that_lags_the_checkpoint(run_directory, trained_run_directory):
    run = open_run(run_directory)
    run.write_history(open_run(trained_run_directory).read_history()[:1])
    assert run.read_latest_row().keys() == {"update", "steps", "seconds"}
    assert run.read_latest_row()["update"] == 3


def test_run_without_history_resumes(run_directory):
    run = open_run(run_training(run_directory, resume=True, steps=4 * STEPS_PER_UPDATE))
    assert [row["update"] for row in run.read_history()] == [4]
    assert run.read_latest_row() == run.read_history()[-1]


def test_run_without_history_reports_its_step_count(run_directory):
    assert (
        f"{3 * STEPS_PER_UPDATE} env steps"
        in build_run_report(open_run(run_directory), EvalConfig(episodes=1)).html
    )
