"""Tests of LearnerService and of the `simyard runs` commands."""

import json
import shutil
from contextlib import closing

import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.config.cores import count_available_cores
from simyard.evaluation import SELECTION_EPISODES
from simyard.v1 import learner_pb2 as pb
from simyard.v1.learner_pb2_grpc import LearnerServiceStub
from simyard.wire.client import Client
from simyard_learner.config import run_config
from simyard_learner.config.recipe import CheckpointSettings
from simyard_learner.training.checkpoint_evaluator import CheckpointEvaluator, PendingJob
from simyard_learner.training.runner import ServiceAddresses
from tests.support.programs import ROOT, read_metric, run_failing_cli, wait_until
from tests.support.programs import run_cli as command
from tests.support.training import (
    SMALL_SETTINGS,
    STEPS_PER_UPDATE,
    get_small_model_settings,
    list_undefined_metrics,
    open_run,
    run_training,
)

# A budget this large would otherwise enable the compiler.
ENDLESS_OVERRIDES = {"steps": 10**9, "execution": {"compile": False}}


class LearnerClient(Client):
    """A client with one method for each LearnerService RPC that the tests call."""

    def __init__(self, address):
        super().__init__(LearnerServiceStub, "learner", address)

    def start_run(self, run, recipe="snake", resume=False, settings=SMALL_SETTINGS, queue=False):
        request = pb.StartRunRequest(
            run=run, recipe=recipe, resume=resume, settings_json=json.dumps(settings), queue=queue
        )
        return self.call(self.stub.StartRun, request)

    def get_status(self, run):
        return self.call(self.stub.GetRun, pb.GetRunRequest(run=run))

    def wait_for_run(self, run):
        *_, last_status = self.call_streaming(self.stub.WatchRun, pb.WatchRunRequest(run=run))
        return last_status

    def stop_run(self, run):
        return self.call(self.stub.StopRun, pb.StopRunRequest(run=run))

    def list_run_states(self):
        response = self.call(self.stub.ListRuns, pb.ListRunsRequest())
        return [(status.run, status.state) for status in response.runs]


@pytest.fixture
def learner(services):
    with LearnerClient(services.learner.address) as client:
        yield client


@pytest.mark.parametrize("recipe", run_config.RECIPES.list_names())
def test_recipe_trains_on_env_server_and_is_scored_by_evaluator(services, store, learner, recipe):
    def get_served_step_count():
        return read_metric(services.env_server.metrics_url, "simyard_env_steps_total")

    step_count_before = get_served_step_count()
    learner.start_run(
        f"recipes/{recipe}", recipe, settings=SMALL_SETTINGS | get_small_model_settings(recipe)
    )
    status = learner.wait_for_run(f"recipes/{recipe}")
    assert (status.state, status.progress, status.latest["update"]) == (pb.RUN_STATE_FINISHED, 1, 3)
    # In self-play, most games occupy two env slots.
    is_self_play = "self_play" in run_config.load_builtin_recipe(recipe).values
    assert get_served_step_count() - step_count_before == 3 * STEPS_PER_UPDATE * (
        10 / 16 if is_self_play else 1
    )
    run = open_run(store / "recipes" / recipe)
    scores = run.read_scores()
    assert scores[-1].update == 3
    assert {score.evaluation.first_episode for score in scores} == {SELECTION_EPISODES}
    ranking = [
        (score.selection_score, score.evaluation.metrics["return"].mean, score.update)
        for score in scores
    ]
    assert run.get_best_update() == max(ranking)[-1]
    assert list_undefined_metrics(run) == []


def test_resuming_with_an_evaluator_scores_the_unscored_checkpoints(
    services, store, trained_run_directory
):
    directory = shutil.copytree(trained_run_directory, store / "scored-late")
    addresses = ServiceAddresses(evaluator=services.evaluator.address)
    run_training(
        directory,
        resume=True,
        addresses=addresses,
        steps=4 * STEPS_PER_UPDATE,
        checkpoints={"keep": 1},
    )
    scored = [(score.update, score.steps) for score in open_run(directory).read_scores()]
    assert scored == [(update, update * STEPS_PER_UPDATE) for update in (1, 2, 3, 4)]


@pytest.mark.parametrize("id_is_reused", [False, True])
def test_job_lost_by_the_evaluator_is_dropped(services, trained_run_directory, id_is_reused):
    run = open_run(trained_run_directory)
    with closing(
        CheckpointEvaluator(services.evaluator.address, run, CheckpointSettings(episodes=1))
    ) as evaluator:
        evaluator.submit_newest(1, STEPS_PER_UPDATE)
        job_id = evaluator.pending_jobs.pop(1).job_id if id_is_reused else 10**9
        evaluator.pending_jobs = {
            3: PendingJob(job_id, str(run.get_checkpoint_path(3)), 3 * STEPS_PER_UPDATE)
        }
        assert evaluator.collect_scores(pytest.fail)
    assert (evaluator.pending_jobs, run.read_scores()) == ({}, [])


def test_shutdown_saves_run_and_new_service_resumes_it(tmp_path):
    endless_settings = SMALL_SETTINGS | ENDLESS_OVERRIDES | {"checkpoints": {"every_seconds": 1000}}
    with (
        ServiceProcess("learner", f"--store={tmp_path}", "--set=max_cores=1") as service,
        LearnerClient(service.address) as client,
    ):
        assert client.start_run("a", settings=endless_settings).state == pb.RUN_STATE_RUNNING
        with pytest.raises(simyard.LimitError, match="no free cores"):
            client.start_run("b")
        wait_until(lambda: read_metric(service.metrics_url, "simyard_learner_updates") >= 2)
    (update,) = open_run(tmp_path / "a").list_updates()

    with (
        ServiceProcess("learner", f"--store={tmp_path}", "--set=max_cores=1") as service,
        LearnerClient(service.address) as client,
    ):
        status = client.get_status("a")
        assert status.state == pb.RUN_STATE_STOPPED
        # The run records its share of the cores, which must not change its digest.
        assert open_run(tmp_path / "a").read_metadata()["recipe"]["threads"] == 1
        recipe = run_config.build_recipe(run_config.load_builtin_recipe("snake"), endless_settings)
        assert (recipe.threads, recipe.compute_digest()) == (None, status.recipe_digest)
        client.start_run("a", resume=True, settings={"steps": (update + 1) * STEPS_PER_UPDATE})
        assert client.wait_for_run("a").latest["update"] == update + 1


def test_failed_run_status_reports_error(learner):
    learner.start_run("diverges", settings=SMALL_SETTINGS | {"ppo": {"reward_scale": 1e38}})
    status = learner.wait_for_run("diverges")
    assert status.state == pb.RUN_STATE_FAILED
    assert status.error.startswith("update 1 diverged")


def test_invalid_requests_are_rejected_and_service_stays_up(
    learner, store, trained_run_directory, tmp_path
):
    (store / "link").symlink_to(tmp_path)
    for run in ("../escape", str(tmp_path), "link/run", "", "a\0b"):
        with pytest.raises(simyard.OptionError, match="not a path inside the run store"):
            learner.start_run(run)
    with pytest.raises(simyard.OptionError, match="unknown recipe"):
        learner.start_run("new", recipe=str(run_config.RECIPES.get_path("snake")))
    with pytest.raises(simyard.NotFoundError, match="no run"):
        learner.start_run("new", resume=True)
    with pytest.raises(simyard.NotFoundError, match="no run"):
        learner.get_status("new")
    for run, message in (
        (".evaluator/pins", "hidden"),
        ("trained/checkpoints/x", "inside the run"),
    ):
        with pytest.raises(simyard.OptionError, match=message):
            learner.start_run(run)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", [".", "./", "a/..", "random", "./random", "scripted/a", "pretrained/a", "memory://a"]
)
def test_reserved_run_name_is_rejected(learner, store, name):
    with pytest.raises(simyard.OptionError, match=repr(name)):
        learner.start_run(name)
    assert not (store / name / "run.json").exists()


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"policy": {"width": 8192, "depth": 32}}, "max_weights"),
        ({"num_envs": 1 << 20, "rollout_steps": 100_000}, "max_rollout_mb"),
        (
            {
                "num_envs": 1 << 16,
                "start_states": {
                    "failure_fraction": 0.5,
                    "snapshot_interval": 1,
                    "max_steps_before_end": 1000,
                },
            },
            "max_rollout_mb",
        ),
    ],
)
def test_recipe_exceeding_limit_is_rejected_before_allocation(learner, store, settings, limit):
    with pytest.raises(simyard.LimitError, match=f"past the limit {limit}"):
        learner.start_run("huge", settings=SMALL_SETTINGS | settings)
    assert not (store / "huge").exists()


def test_client_recipe_cannot_read_local_file(learner):
    options = {"env_options": {"map": str(ROOT / "examples/ambush.toml")}}
    with pytest.raises(simyard.OptionError, match="map"):
        learner.start_run(
            "file", "ippo", settings=SMALL_SETTINGS | {"env": "battle/custom"} | options
        )


def test_runs_commands_start_watch_stop_and_list(services):
    address_flags = "--address", services.learner.address
    small_flags = (
        "--set=num_envs=16",
        "--set=rollout_steps=16",
        "--set=checkpoints.episodes=4",
        "--set=execution.compile=false",
        *address_flags,
    )
    assert "long: running" in command(
        "runs", "start", "long", "snake", f"--set=threads={count_available_cores()}", *small_flags
    )
    assert "short: queued" in command(
        "runs", "start", "short", "snake", "--set=steps=1", *small_flags
    )
    assert "long: stopped" in command("runs", "stop", "long", *address_flags)
    assert command("runs", "watch", "short", *address_flags) == "short: finished at 100%\n"
    assert "long was stopped at" in run_failing_cli("runs", "watch", "long", *address_flags)
    rows = [line.split()[:2] for line in command("runs", "list", *address_flags).splitlines()[2:4]]
    assert rows == [["short", "finished"], ["long", "stopped"]]
