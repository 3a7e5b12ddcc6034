"""Tests of several runs on one learner, each in its own process."""

import json
import logging
import signal
import threading
from contextlib import contextmanager

import psutil
import pytest

import simyard
from simyard.store import StorePath
from simyard.v1 import learner_pb2 as pb
from simyard_learner.config import run_config
from simyard_learner.service import run_supervisor
from simyard_learner.service.metrics import QueueMetrics
from simyard_learner.service.run_queue import PROCESS_OVERHEAD_BYTES, RunQueue
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from simyard_learner.service.scheduling import Capacity, ResourceEstimate
from simyard_learner.training.runner import ServiceAddresses
from tests.integration.learner.service.test_servicer import ENDLESS_OVERRIDES
from tests.support.programs import wait_until
from tests.support.training import SMALL_SETTINGS, open_run, read_last_tensors, run_training

RUNNING, QUEUED = pb.RUN_STATE_RUNNING, pb.RUN_STATE_QUEUED
TWO_RUN_CAPACITY = Capacity(core_count=2, memory_bytes=8 * PROCESS_OVERHEAD_BYTES)
ENDLESS_SETTINGS = ENDLESS_OVERRIDES | {"threads": 1, "ppo": {"minibatch": 64}}
NO_CHECKPOINTS = {"checkpoints": {"every_seconds": 1000}}


@pytest.fixture(autouse=True)
def short_retry_interval(monkeypatch):
    monkeypatch.setattr(run_supervisor, "RETRY_INTERVAL_SECONDS", 0.01)


@contextmanager
def start_queue(directory, capacity=TWO_RUN_CAPACITY, stored_entries=()):
    store = StorePath.from_location(directory)
    queue_store = RunQueueStore(store, "one")
    queue_store.write(stored_entries)
    queue = RunQueue(store, ServiceAddresses(), queue_store, 4, capacity)
    thread = threading.Thread(target=queue.process_runs)
    thread.start()
    try:
        yield queue
    finally:
        queue.close()
        thread.join()


def create_config(directory, **overrides):
    source = run_config.load_builtin_recipe("snake")
    settings = SMALL_SETTINGS | ENDLESS_SETTINGS | overrides
    return run_config.create_run_config(StorePath.from_location(directory), source, settings, False)


def add_run(queue, directory, host_bytes=0, allow_queuing=True, **overrides):
    config = create_config(directory, **overrides)
    queue.add_run(directory.name, config, ResourceEstimate(host_bytes, 1), allow_queuing)


def list_states(queue):
    return {status.run: status.state for status in queue.list_statuses()}


def get_update(queue, name):
    return queue.get_status(name).latest.get("update", 0)


def find_run_process(directory):
    """Return the descendant of this process that holds the lock of the run in `directory`."""
    for process in psutil.Process().children(recursive=True):
        try:
            if str(directory / ".lock") in [file.path for file in process.open_files()]:
                return process
        except psutil.Error:
            continue
    return None


def test_runs_train_concurrently_and_a_stop_starts_the_next(tmp_path):
    with start_queue(tmp_path) as queue:
        for name in "abc":
            add_run(queue, tmp_path / name, **NO_CHECKPOINTS)
        assert list_states(queue) == {"a": RUNNING, "b": RUNNING, "c": QUEUED}
        with pytest.raises(simyard.LimitError, match="'a', 'b', 'c'"):
            add_run(queue, tmp_path / "d", allow_queuing=False)
        wait_until(lambda: get_update(queue, "a") and get_update(queue, "b"))
        metrics = {metric.name: metric for metric in QueueMetrics(queue.take_snapshot).collect()}
        queue.stop_run(StorePath.from_location(tmp_path / "b"))
        assert list_states(queue) == {"a": RUNNING, "c": RUNNING, "b": pb.RUN_STATE_STOPPED}
    for name, expected in (("training", 2), ("queued", 1), ("reserved_cores", 2)):
        assert metrics[f"simyard_learner_{name}"].samples[0].value == expected
    update_labels = [sample.labels for sample in metrics["simyard_learner_updates"].samples]
    assert update_labels == [{"run": "a"}, {"run": "b"}]
    assert open_run(tmp_path / "a").list_updates()  # The shutdown saved a checkpoint.
    stored_runs = json.loads((tmp_path / ".learners/one.json").read_text())["runs"]
    assert [entry["state"] for entry in stored_runs] == ["queued", "queued", "stopped"]


def test_run_is_queued_until_its_memory_is_free(tmp_path):
    with start_queue(tmp_path) as queue:
        for name in "ab":
            add_run(queue, tmp_path / name, host_bytes=3 * PROCESS_OVERHEAD_BYTES + 1)
        assert list_states(queue) == {"a": RUNNING, "b": QUEUED}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_signaled_run_resumes_exactly_and_the_other_is_unaffected(tmp_path, signal_number):
    with start_queue(tmp_path) as queue:
        for name in "ab":
            add_run(queue, tmp_path / name)
        wait_until(lambda: open_run(tmp_path / "a").list_updates())
        signaled_process, other_process = (find_run_process(tmp_path / name) for name in "ab")
        signaled_process.send_signal(signal_number)
        wait_until(lambda: find_run_process(tmp_path / "a") not in (None, signaled_process))
        resumed_update = open_run(tmp_path / "a").list_updates()[-1]
        wait_until(lambda: open_run(tmp_path / "a").list_updates()[-1] > resumed_update)
        assert find_run_process(tmp_path / "b") == other_process
    last_update = open_run(tmp_path / "a").list_updates()[-1]
    expected = run_training(tmp_path / "expected", stop_after=last_update, **ENDLESS_SETTINGS)
    assert read_last_tensors(tmp_path / "a") == read_last_tensors(expected)


def test_run_fails_after_three_crashes_without_a_checkpoint(tmp_path, caplog):
    with start_queue(tmp_path) as queue:
        add_run(queue, tmp_path / "a", **NO_CHECKPOINTS)
        killed_processes = [None]
        for _ in range(run_supervisor.MAX_CRASH_COUNT):
            wait_until(lambda: find_run_process(tmp_path / "a") not in killed_processes)
            killed_processes.append(find_run_process(tmp_path / "a"))
            killed_processes[-1].kill()
        wait_until(lambda: queue.get_status("a").state == pb.RUN_STATE_FAILED)
        error = queue.get_status("a").error
    assert "crashed 3 times" in error
    assert "signal 9" in error
    levels = [record.levelno for record in caplog.records if record.levelno > logging.INFO]
    assert levels == [logging.WARNING] * 3 + [logging.ERROR]


def test_setup_error_rejects_the_run_and_releases_its_resources(tmp_path):
    with start_queue(tmp_path) as queue:
        with pytest.raises(simyard.OptionError, match=r"checkpoints\.metric"):
            add_run(queue, tmp_path / "a", checkpoints={"metric": "absent"})
        assert (list_states(queue), queue.take_snapshot().allocations) == ({}, [])


def test_share_of_cores_is_recorded_in_the_run_and_in_the_queue(tmp_path):
    recipe = create_config(tmp_path / "a").recipe.model_dump() | {"threads": None}
    entries = [
        QueuedRun(
            run=name, path=name, origin="", recipe=recipe, resume=False, host_bytes=0, max_threads=8
        )
        for name in "ab"
    ]
    with start_queue(tmp_path, Capacity(5, TWO_RUN_CAPACITY.memory_bytes), entries) as queue:
        wait_until(lambda: get_update(queue, "a") and get_update(queue, "b"))
    run_recipes = [open_run(tmp_path / name).read_metadata()["recipe"] for name in "ab"]
    stored_runs = json.loads((tmp_path / ".learners/one.json").read_text())["runs"]
    assert [recipe["threads"] for recipe in run_recipes] == [2, 3]
    assert [entry["recipe"]["threads"] for entry in stored_runs] == [2, 3]
