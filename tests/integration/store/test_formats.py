"""Files from earlier versions still load. Never regenerate them; add a directory per format."""

import json
import shutil

import pytest

from simyard.checkpoints import Checkpoint
from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import EvalConfig, evaluate
from simyard.evaluation.replays import Replay
from simyard.statistics.intervals import Evaluation
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.cli.study_command import connect_services
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.reports.pages import render_replay_page
from simyard_evaluator.reports.run_report import build_run_report
from simyard_evaluator.service.client import EvaluatorClient, get_state_name
from simyard_evaluator.studies.runner import StudyRunner
from tests.support.programs import run_cli
from tests.support.stored_formats import FORMAT_DIRECTORIES, STUDY
from tests.support.studies import read_study_config
from tests.support.training import open_run, read_directory_files


@pytest.fixture(params=FORMAT_DIRECTORIES, ids=lambda path: path.name)
def format_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def evaluate_target(target):
    return evaluate(load_target(str(target), None, {}), EvalConfig(episodes=8)).metrics


def test_stored_run_loads_reports_and_resumes(format_directory):
    run_directory = format_directory / "store/run"
    run = open_run(run_directory)
    assert [score.steps for score in run.read_scores()] == [256, 512]
    history = run.read_history()
    assert "replay/share" in history[-1]
    assert "512" in build_run_report(run, EvalConfig(episodes=2)).html

    run_cli("train", "--resume", "--out", run_directory, "--set=steps=768")
    optimizer_state = Checkpoint.load(run.get_checkpoint_path(3)).get_section("optimizer")
    assert run.read_history()[:-1] == history
    assert optimizer_state["adam/0/step"] == 6  # two minibatches in each of three updates


def test_exported_policy_matches_its_run(format_directory):
    assert evaluate_target(format_directory / "policy.safetensors") == evaluate_target(
        format_directory / "store/run"
    )


def test_stored_replay_loads_every_frame(format_directory):
    path = format_directory / "replay.json"
    replay = Replay.load(StorePath.from_location(path))
    stored = json.loads(path.read_text())
    frame_count = {1: 30, 2: 31}[stored["format"]]
    assert (replay.shapes, replay.returns) == (stored["shapes"], stored["returns"])
    assert Replay.from_json(json.dumps(stored)) == replay
    assert len(replay.returns) == replay.episode_metrics["length"] + 1 == frame_count
    assert "scripted/kite" in render_replay_page(replay)


def test_stored_jobs_keep_results_and_queued_job_runs(format_directory):
    total_length = json.loads((format_directory / "expected.json").read_text())["total_length"]
    with (
        ServiceProcess("evaluator", f"--store={format_directory / 'store'}") as service,
        EvaluatorClient(service.address) as evaluator,
    ):
        finished_job = evaluator.submit_job(
            Request(target="run", trial=EvalConfig(episodes=8), key="kept")
        )
        *_, queued_job = evaluator.watch_job(4)
        assert [get_state_name(job) for job in evaluator.list_jobs(10)] == ["done"] * 4
        assert (finished_job.id, evaluator.get_episodes(finished_job.id)[0]["length"].sum()) == (
            3,
            total_length,
        )
    assert (
        Evaluation.model_validate_json(finished_job.result_json).metrics["length"].mean
        == total_length / 8
    )
    queued_result = Evaluation.model_validate_json(queued_job.result_json)
    assert queued_result.metrics == evaluate_target(format_directory / "policy.safetensors")


@pytest.mark.full
def test_finished_study_does_not_retrain_and_its_stored_jobs_migrate(format_directory, tmp_path):
    store = format_directory / "study"
    run_files = read_directory_files(store / "studies/runs")
    with connect_services(str(store), None, None, 1, 1) as (learners, evaluator):
        *_, queued_job = evaluator.watch_job(3)
        finished_job = evaluator.get_job(2)
        replay = Replay.from_json(evaluator.get_episodes(2)[1])
        config = read_study_config(tmp_path, STUDY)
        outcome = StudyRunner(config, learners, evaluator).run(lambda _: None)
    assert len(outcome.condition_episodes) == 1
    assert read_directory_files(store / "studies/runs") == run_files
    assert json.loads(finished_job.result_json)["options"]["starvation_timeout"] == 2
    assert json.loads(queued_job.result_json)["options"]["starvation_timeout"] == 1
    assert replay.episode_metrics["length"] == len(replay.returns) - 1
