"""The run store on a real S3 server."""

import subprocess
import sys
import uuid
from unittest import mock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import simyard
from simyard.checkpoints import Checkpoint
from simyard.errors import StoreUnreachableError
from simyard.evaluation import EvalConfig, evaluate
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.submission import JobSubmitter, verify_pin
from simyard_evaluator.ratings.tournament import Tournament
from tests.support.programs import require_program, run_failing_cli
from tests.support.s3 import BUCKET, SeaweedFS
from tests.support.servers import start_proxy
from tests.support.training import STEPS_PER_UPDATE, open_run, read_last_tensors, run_training

# Runs in a subprocess, since the test process has gRPC threads and must not fork.
WORKER_SCRIPT = """
import multiprocessing, sys
from simyard.store import StorePath
from simyard_evaluator.jobs.submission import verify_pin
store, pin = StorePath.from_location(sys.argv[1]), sys.argv[2]
assert store.list_names()  # so that the parent has a connection to inherit
child = multiprocessing.get_context("fork").Process(target=verify_pin, args=(store, pin))
child.start()
child.join()
sys.exit(child.exitcode)
"""


@pytest.fixture(scope="module")
def proxy():
    """A proxy to an S3 server, set as AWS_ENDPOINT_URL. Clearing `backends` causes an outage."""
    require_program("weed")
    with SeaweedFS() as server:
        server.start()
        server.wait()
        with start_proxy(server.url.removeprefix("http://")) as proxy:
            settings = server.environment | {"AWS_ENDPOINT_URL": f"http://{proxy.address}"}
            with mock.patch.dict("os.environ", settings):
                yield proxy
    type(StorePath.from_location(f"s3://{BUCKET}").fs).clear_instance_cache()


@pytest.fixture
def url(proxy):
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def test_run_on_s3_resumes_and_matches_run_on_disk(url, trained_run_directory, tmp_path):
    run_training(url, stop_after=1, checkpoints={"keep": 2})
    run_training(url, resume=True)
    assert read_last_tensors(url) == read_last_tensors(trained_run_directory)
    assert open_run(url).list_updates() == [2, 3]
    s3_result, disk_result = (
        evaluate(load_target(str(run), None, {}), EvalConfig(episodes=4))
        for run in (url, trained_run_directory)
    )
    assert s3_result.metrics == disk_result.metrics
    events = StorePath.from_location(url) / "tensorboard"
    for name in events.list_names():
        (tmp_path / name).write_bytes((events / name).read())
    assert len(EventAccumulator(str(tmp_path)).Reload().Scalars("loss/value")) == 3
    with pytest.raises(simyard.StoreError, match="holds a run already"):
        run_training(url)


def test_outage_is_reported_and_preserves_last_checkpoint(url, proxy, trained_run_directory):
    backends = proxy.backends

    def start_outage(runner):
        if runner.trainer.update == 3:
            proxy.backends = ()

    try:
        with pytest.raises(StoreUnreachableError, match="the checkpoint of update 2 is whole"):
            run_training(url, on_update=start_outage)
        with pytest.raises(StoreUnreachableError, match="cannot look for"):
            open_run(url)  # must not report a missing run
    finally:
        proxy.backends = backends
    assert Checkpoint.load(open_run(url).get_checkpoint_path(2)).metadata.update == 2
    assert read_last_tensors(run_training(url, resume=True)) == read_last_tensors(
        trained_run_directory
    )


def test_second_trainer_takes_over_and_first_stops_writing(url):
    def start_second_trainer(runner):
        if runner.trainer.update == 2:
            run_training(url, resume=True)

    with pytest.raises(simyard.StoreError, match="another process has taken over"):
        run_training(url, on_update=start_second_trainer)
    assert open_run(url).read_history()[-1]["update"] == 3


def test_paths_stay_inside_the_store(url):
    store = StorePath.from_location(f"{url}/")
    assert store.resolve_inside("a/../b") == store.resolve_inside(f"{url}/b") == store / "b"
    assert store.resolve_inside(".") == store
    outside = (
        "..",
        "../x",
        "/x",
        f"{url}x",
        f"{url}/..",
        "s3://other/x",
        "..?versionId=1",
        "a\\..",
    )
    for path in (*outside, "", "a\0"):
        with pytest.raises(simyard.OptionError, match="not a path inside the run store"):
            store.resolve_inside(path)


def test_invalid_s3_settings_are_reported(url, monkeypatch):
    assert "needs both SIMYARD_DATABASE_URL" in run_failing_cli("migrate", "--store", url)
    with pytest.raises(simyard.OptionError, match="name a bucket"):
        StorePath.from_location("s3://")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    line = run_failing_cli("eval", url)
    assert f"cannot look for {url}: Forbidden" in line


def test_forked_worker_reads_checkpoint_pinned_on_s3(url, tmp_path):
    store, backend_config = (
        StorePath.from_location(url),
        BackendConfig(StorePath.from_location(tmp_path), None, None),
    )
    backend_config.local_directory.mkdir()
    database = Database(backend_config)
    database.migrate()
    run_training(f"{url}/run")
    submitter = JobSubmitter(store, JobRepository(database))
    job = submitter.submit_job(Request(target=str(open_run(f"{url}/run").get_checkpoint_path(3))))
    assert (job.run, submitter.submit_job(Request(target="run")).pin_name) == ("run", job.pin_name)
    database.engine.dispose()
    subprocess.run(
        [sys.executable, "-c", WORKER_SCRIPT, url, job.pin_name], check=True, timeout=120
    )


def test_tournament_match_pins_checkpoints_on_s3(url, tmp_path):
    backend_config = BackendConfig(StorePath.from_location(tmp_path), None, None)
    backend_config.local_directory.mkdir()
    database = Database(backend_config)
    database.migrate()
    run = open_run(run_training(f"{url}/run", "ppo-moba", steps=2 * STEPS_PER_UPDATE))
    match = Tournament(run, EvalConfig(episodes=2)).build_match_request("update 2", "update 1")
    job = JobSubmitter(StorePath.from_location(url), JobRepository(database)).submit_job(match)
    database.engine.dispose()
    pinned_bytes = [
        verify_pin(StorePath.from_location(url), pin).read()
        for pin in (job.pin_name, job.opponent_pin_name)
    ]
    assert pinned_bytes == [run.get_checkpoint_path(update).read() for update in (2, 1)]
