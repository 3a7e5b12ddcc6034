"""Tests of the learner's run queue, including crashes of the learner and of its env server."""

import json
import threading
from contextlib import contextmanager

import psutil
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.store import StorePath
from simyard.v1 import learner_pb2 as pb
from simyard_learner.config import run_config
from simyard_learner.service import run_queue, run_supervisor
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from simyard_learner.training.runner import ServiceAddresses
from tests.integration.learner.service.test_servicer import ENDLESS_OVERRIDES, LearnerClient
from tests.support.programs import find_free_address, get_live_processes, read_metric, wait_until
from tests.support.training import (
    SMALL_SETTINGS,
    STEPS_PER_UPDATE,
    open_run,
    read_last_tensors,
    run_training,
)

RUNNING, QUEUED = pb.RUN_STATE_RUNNING, pb.RUN_STATE_QUEUED
FINISHED, STOPPED = pb.RUN_STATE_FINISHED, pb.RUN_STATE_STOPPED
ENDLESS_SETTINGS = SMALL_SETTINGS | ENDLESS_OVERRIDES


@contextmanager
def start_learner(store, *options):
    """Start a learner process on `store`, and yield it with a connected client."""
    with (
        ServiceProcess(
            "learner", f"--store={store}", "--name=one", "--set=max_cores=1", *options
        ) as service,
        LearnerClient(service.address) as client,
    ):
        yield service, client


@contextmanager
def start_run_queue(store, addresses=None, **entry_overrides):
    """Yield a `RunQueue` that runs in this process, restarted with one small stored run."""
    queue_store = RunQueueStore(StorePath.from_location(store), "one")
    recipe = run_config.build_recipe(run_config.load_builtin_recipe("snake"), SMALL_SETTINGS)
    defaults = {
        "run": "a",
        "path": "a",
        "origin": "",
        "resume": False,
        "recipe": recipe.model_dump(),
    }
    queue_store.write([QueuedRun(**defaults | entry_overrides)])
    queue = run_queue.RunQueue(
        StorePath.from_location(store), addresses or ServiceAddresses(), queue_store, 1
    )
    thread = threading.Thread(target=queue.process_runs)
    thread.start()
    try:
        yield queue
    finally:
        queue.close()
        thread.join()


def test_run_cannot_contain_or_lie_inside_a_queued_run(tmp_path):
    store = StorePath.from_location(tmp_path)
    queue_store = RunQueueStore(store, "one")
    queue_store.write([QueuedRun(run="a/b", path="a/b", origin="", resume=False, recipe={})])
    queue = run_queue.RunQueue(store, ServiceAddresses(), queue_store, 1)
    for name in ("a", "a/b/c"):
        with pytest.raises(simyard.OptionError, match=f"'{name}'.*'a/b'"):
            queue.check_admission(store.resolve_inside(name), allow_queuing=True)
    assert queue.check_admission(store.resolve_inside("a/bc"), allow_queuing=True)


def test_queue_is_bounded_ordered_and_survives_kill(tmp_path):
    store = tmp_path / "store"
    with start_learner(store, "--set=max_queued=3") as (service, client):
        client.start_run("endless", settings=ENDLESS_SETTINGS)
        for run in ("first", "dropped", "./second"):
            assert client.start_run(run, queue=True).state == QUEUED
        with pytest.raises(simyard.LimitError, match="max_queued = 3"):
            client.start_run("fourth", queue=True)
        assert client.stop_run("dropped").state == STOPPED
        with pytest.raises(simyard.StoreError, match="already active or queued"):
            client.start_run("second", queue=True)
        with pytest.raises(simyard.OptionError, match="unknown metric"):
            client.start_run(
                "bad", settings=SMALL_SETTINGS | {"checkpoints": {"metric": "x"}}, queue=True
            )
        assert read_metric(service.metrics_url, "simyard_learner_queued") == 2
        wait_until(lambda: len(open_run(store / "endless").list_updates()) > 1)
        descendants = psutil.Process(service.process.pid).children(recursive=True)
        service.process.kill()
    assert descendants
    wait_until(lambda: not get_live_processes(descendants))
    update_at_kill = open_run(store / "endless").list_updates()[-1]

    with start_learner(store) as (_, client):
        expected_order = [("endless", RUNNING), ("first", QUEUED), ("./second", QUEUED)]
        assert client.list_run_states() == [*expected_order, ("dropped", STOPPED)]
        wait_until(lambda: client.get_status("endless").latest.get("update", 0) > update_at_kill)
        stopped_status = client.stop_run("endless")
        assert (stopped_status.state, client.wait_for_run("second").state) == (STOPPED, FINISHED)
        assert [run for run, _ in client.list_run_states()] == [
            "./second",
            "first",
            "endless",
            "dropped",
        ]
    run = open_run(store / "endless")
    assert run.list_updates()[-1] == stopped_status.latest["update"]
    assert not (store / "dropped").exists()
    uninterrupted_run = run_training(
        tmp_path / "uninterrupted",
        **ENDLESS_OVERRIDES,
        threads=1,
        stop_after=run.list_updates()[-1],
        ppo={"minibatch": 4096},
    )
    assert read_last_tensors(store / "endless") == read_last_tensors(uninterrupted_run)


def test_close_keeps_active_run_in_stored_queue(tmp_path):
    endless_recipe = run_config.build_recipe(
        run_config.load_builtin_recipe("snake"), ENDLESS_SETTINGS
    ).model_dump()
    with start_run_queue(tmp_path, recipe=endless_recipe) as queue:
        wait_until(lambda: queue.get_status("a").latest)
    (entry,) = json.loads((tmp_path / ".learners/one.json").read_text())["runs"]
    assert (entry["state"], entry["crash_count"]) == ("queued", 0)
    assert (
        entry["progress"] == open_run(tmp_path / "a").list_updates()[-1] * STEPS_PER_UPDATE / 10**9
    )


def test_restarted_run_waits_for_env_server(tmp_path, monkeypatch):
    monkeypatch.setattr(run_supervisor, "RETRY_INTERVAL_SECONDS", 0.1)
    address = find_free_address()
    with start_run_queue(tmp_path, ServiceAddresses(address)) as queue:
        assert "cannot reach the env server" in wait_until(lambda: queue.get_status("a").error)
        assert (queue.get_status("a").state, queue.take_snapshot().waiting_count) == (RUNNING, 1)
        with ServiceProcess("serve", listen=address):
            wait_until(lambda: queue.get_status("a").state == FINISHED)


def test_run_fails_at_max_crash_count(tmp_path):
    with start_run_queue(tmp_path, crash_count=run_supervisor.MAX_CRASH_COUNT) as queue:
        wait_until(lambda: queue.get_status("a").state == pb.RUN_STATE_FAILED)
        assert "crashed 3 times" in queue.get_status("a").error


def test_queued_run_does_not_overwrite_existing_run(tmp_path):
    state_before = read_last_tensors(run_training(tmp_path / "a", seed=5))
    with start_run_queue(tmp_path) as queue:
        assert "holds a run already" in wait_until(lambda: queue.get_status("a").error)
    assert read_last_tensors(tmp_path / "a") == state_before


def test_learners_on_one_store_have_separate_queue_files(tmp_path):
    store = StorePath.from_location(tmp_path)
    first, second = RunQueueStore(store, None), RunQueueStore(store, None)
    assert second.name == f"{first.name}-2"
    with pytest.raises(simyard.StoreError, match="another learner named"):
        RunQueueStore(store, first.name)
    with pytest.raises(simyard.OptionError, match="a learner's name"):
        RunQueueStore(store, "../x")
    (tmp_path / ".learners" / f"{first.name}.json").write_text('{"format": 1, "runs": [{}]}')
    with pytest.raises(simyard.StoreError, match="is damaged"):
        first.read()
