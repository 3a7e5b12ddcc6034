"""The evaluator with its real Celery worker, through gRPC and the command line."""

import json
import os
import shutil
import subprocess

import psutil
import pytest
from typer.testing import CliRunner

import simyard
from benchmarks.chaos import run_chaos_test
from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import EvalConfig, evaluate
from simyard.statistics.intervals import Evaluation
from simyard.targets import list_pretrained_files, load_target
from simyard.v1 import evaluator_pb2 as pb
from simyard_evaluator.backends import BROKER_VARIABLE, DATABASE_VARIABLE
from simyard_evaluator.cli import job_commands
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.service.client import EvaluatorClient, get_state_name
from tests.support import programs
from tests.support.programs import read_metric, wait_until
from tests.support.training import open_run

RANDOM_POLICY_REQUEST = {"target": "random", "env": "snake"}
# Random play never finds the lone post on this map, so each shard takes all of its 10,000 steps.
LONG_EPISODE_MAP = {"limit": 10_000, "allies": [{"unit": "medivac", "at": [3, 3]}]}
LONG_EPISODE_MAP["allies"] += [{"unit": "post", "at": [6, 6], "count": 30}]
LONG_EPISODE_MAP["enemies"] = [{"unit": "post", "at": [28, 28]}]
LONG_EPISODE_MAP["units"] = {"post": {"like": "marine", "speed": 0}}
LONG_RUNNING_REQUEST = {
    "target": "random",
    "env": "battle/custom",
    "options": {"map": LONG_EPISODE_MAP},
    "episodes": 512,
}


@pytest.fixture
def evaluator(services):
    with EvaluatorClient(services.evaluator.address) as client:
        yield client


def submit_job(client, **fields):
    return client.submit_job(Request.from_flat_dict(fields))


def wait_until_ended(client, job):
    *_, last_update = client.watch_job(job.id)
    return last_update


def wait_for_result(client, job):
    job = wait_until_ended(client, job)
    assert job.state == pb.JOB_STATE_DONE, job.error
    return Evaluation.model_validate_json(job.result_json)


def wait_until_running(client, job):
    wait_until(lambda: client.get_job(job.id).state == pb.JOB_STATE_RUNNING)
    return job


def test_sharded_job_matches_local_evaluation(services, evaluator, trained_run_directory, store):
    eval_fields = {"episodes": 1100, "seed": 2, "greedy": False}
    expected = evaluate(
        load_target(str(trained_run_directory), None, {"max_steps": 9}), EvalConfig(**eval_fields)
    )
    job = submit_job(evaluator, target="trained", options={"max_steps": 9}, **eval_fields)
    assert job.request.target == str(trained_run_directory / "checkpoints" / "000003.safetensors")
    job_updates = list(evaluator.watch_job(job.id))
    assert (job.shards, job_updates[-1].shards_done) == (3, 3)
    assert Evaluation.model_validate_json(job_updates[-1].result_json) == expected
    assert evaluator.get_episodes(job.id)[0]["length"].mean() == expected.metrics["length"].mean
    assert read_metric(services.evaluator.metrics_url, "simyard_evaluator_jobs", state="done") >= 1
    for source_arguments in ([store], ["--address", services.evaluator.address]):
        listed_jobs = json.loads(
            programs.run_cli("jobs", *source_arguments, "--json", "--limit", 1)
        )
        assert [int(listed_job["id"]) for listed_job in listed_jobs] == [job.id]


def test_cli_submits_follows_cancels_and_retries(services, evaluator):
    address_arguments = ["--address", services.evaluator.address]
    submit_arguments = [
        "submit",
        "random",
        "--env=snake",
        "--set=width=9",
        "--episodes=5",
        "--key=mine",
        *address_arguments,
    ]
    printed_result = Evaluation.model_validate_json(
        programs.run_cli(*submit_arguments, "--wait", "--json")
    )
    assert printed_result == evaluate(
        load_target("random", "snake", {"width": 9}), EvalConfig(episodes=5)
    )
    assert int(programs.run_cli(*submit_arguments)) == evaluator.list_jobs(1)[0].id

    job = submit_job(evaluator, **LONG_RUNNING_REQUEST)
    assert "cancelled" in programs.run_cli("cancel", job.id, *address_arguments)
    assert (
        programs.run_failing_cli("follow", job.id, *address_arguments)
        == f"error: job {job.id} is cancelled"
    )
    assert "cancelled" not in programs.run_cli("retry", job.id, *address_arguments)
    evaluator.cancel_job(job.id)


def test_job_uses_pinned_checkpoint_after_overwrite_and_deletion(
    evaluator, trained_run_directory, store
):
    run = open_run(shutil.copytree(trained_run_directory, store / "pruned"))
    expected = evaluate(load_target(str(run.directory), None, {}), EvalConfig(episodes=4))
    blocking_job = wait_until_running(evaluator, submit_job(evaluator, **LONG_RUNNING_REQUEST))
    job = submit_job(evaluator, target="pruned", episodes=4, key="pruned")
    run.get_checkpoint_path(3).write(run.get_checkpoint_path(1).read())
    assert submit_job(evaluator, target="pruned", episodes=4, key="pruned").sha256 != job.sha256
    shutil.rmtree(store / "pruned")
    evaluator.cancel_job(blocking_job.id)  # which frees the only worker
    assert wait_for_result(evaluator, job) == expected


def test_submit_accepts_a_path_relative_to_the_working_directory(
    services, evaluator, trained_run_directory, monkeypatch
):
    monkeypatch.chdir(trained_run_directory / "checkpoints")
    arguments = ["submit", "..", "--episodes=1", f"--address={services.evaluator.address}"]
    job = evaluator.get_job(int(CliRunner().invoke(job_commands.app, arguments).stdout))
    assert job.request.target == str(trained_run_directory / "checkpoints" / "000003.safetensors")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "missing"}, "no run or checkpoint"),
        ({"target": "../outside"}, "not a path inside the run store"),
        ({"target": "pretrained/nothing"}, "unknown pretrained policy"),
        ({"env_id": ""}, "needs an env"),
        ({"options_json": '{"wdth": 5}'}, "did you mean 'width'"),
        ({"episodes": 0}, "episodes: must be greater than or equal to 1"),
        ({"priority": 101}, "priority: must be less than or equal to 100"),
        ({"time_limit": float("nan")}, "time_limit: must be a finite number"),
        ({"key": "a\0b"}, "key: "),
        ({"last": True}, "random is not a run"),
    ],
)
def test_invalid_request_is_rejected_by_submit_and_check(evaluator, changes, message):
    request = {"target": "random", "env_id": "snake", "episodes": 1} | changes
    with pytest.raises(simyard.SimyardError, match=message):
        evaluator.call(evaluator.stub.SubmitJob, pb.SubmitJobRequest(**request))
    with pytest.raises(simyard.SimyardError, match=message):
        evaluator.call(evaluator.stub.CheckJob, pb.CheckJobRequest(job=request))


@pytest.mark.parametrize("target", ["trained", "trained/checkpoints/000003.safetensors", "random"])
def test_check_job_describes_a_request_and_stores_no_job(evaluator, trained_run_directory, target):
    expected_job_ids = [job.id for job in evaluator.list_jobs(1)]
    response = evaluator.check_request(Request(target=target, env="snake"))
    assert {"length", "return"} <= set(response.measures)
    assert response.target_is_run == (target == "trained")
    assert [job.id for job in evaluator.list_jobs(1)] == expected_job_ids


def test_unknown_job_id_raises_not_found(evaluator):
    for call in (
        evaluator.get_job,
        evaluator.cancel_job,
        evaluator.get_episodes,
        lambda job_id: [*evaluator.watch_job(job_id)],
    ):
        with pytest.raises(simyard.NotFoundError, match="no job"):
            call(2**64 - 1)


def test_second_evaluator_on_store_is_rejected(services, store):
    error_message = programs.run_failing_cli("evaluator", "--store", store, "--listen=127.0.0.1:0")
    assert "another evaluator" in error_message


def test_crashing_slow_and_damaged_jobs_do_not_affect_other_jobs(tmp_path, production, monkeypatch):
    for name, value in production.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "damaged.safetensors").write_bytes(list_pretrained_files()["fbts"].read())
    options = [f"--store={tmp_path}", "--lease-seconds=2", "--attempts=2", "--backoff-seconds=0"]
    with (
        ServiceProcess("evaluator", *options, "--workers=0") as service,
        EvaluatorClient(service.address) as client,
        subprocess.Popen([*programs.SIMYARD, "worker", *options]) as worker,
    ):
        try:
            damaged_job = submit_job(client, target="damaged.safetensors", episodes=100_000)
            client.cancel_job(damaged_job.id)
            (pin,) = (tmp_path / ".evaluator/pins").iterdir()
            pin.write_bytes(b"nonsense")
            crashing_job = submit_job(client, **LONG_RUNNING_REQUEST)
            for attempt in (1, 2):
                wait_until(
                    lambda expected=attempt: client.get_job(crashing_job.id).attempts == expected
                )
                psutil.Process(worker.pid).children()[0].children()[0].kill()
            slow_job = submit_job(client, **LONG_RUNNING_REQUEST, time_limit=0.2)
            client.retry_job(damaged_job.id)
            valid_job = submit_job(client, **RANDOM_POLICY_REQUEST)
            assert wait_for_result(client, valid_job).episodes == 100
            dead_jobs = [
                wait_until_ended(client, job) for job in (crashing_job, slow_job, damaged_job)
            ]
        finally:
            worker.terminate()
        assert worker.wait() == 0
        assert read_metric(service.metrics_url, "simyard_evaluator_slots") == 0
    assert [(get_state_name(job), job.attempts) for job in dead_jobs] == [("dead", 2)] * 3
    expected_causes = [
        "exited or stopped responding",
        "time limit of 0.2 seconds",
        "damaged.safetensors is damaged",
    ]
    assert all(cause in job.error for cause, job in zip(expected_causes, dead_jobs, strict=True))


def test_fault_injection_loses_and_duplicates_no_job(tmp_path, mode, capfd):
    injected_faults, stored_count, repeated_count, equal_count = run_chaos_test(
        str(tmp_path), mode, job_count=15, round_count=1
    )
    assert (len(injected_faults), stored_count, equal_count) == (5 if mode else 3, 15, 15)
    assert repeated_count > 0
    if mode:
        stderr = capfd.readouterr().err
        assert "cannot use the job database postgresql://127.0.0.1" in stderr
        assert mode.database.password not in stderr
        assert mode.broker.password not in stderr


@pytest.mark.parametrize("variable", [DATABASE_VARIABLE, BROKER_VARIABLE])
def test_authentication_error_names_server_and_omits_password(
    tmp_path, servers, production, variable
):
    server = servers.database if variable == DATABASE_VARIABLE else servers.broker
    environment = production | {variable: production[variable].replace(server.password, "hunter2")}
    error_message = programs.run_failing_cli(
        "evaluator", f"--store={tmp_path}", "--listen=127.0.0.1:0", env=os.environ | environment
    )
    assert f"127.0.0.1:{server.port}" in error_message
    assert "authentication" in error_message
    assert "hunter2" not in error_message
