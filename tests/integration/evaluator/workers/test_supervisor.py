"""A real Celery worker with one child is replaced when a process of it stops responding."""

import signal
import threading
from dataclasses import dataclass

import psutil
import pytest

from simyard.store import StorePath
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.dispatcher import Dispatcher
from simyard_evaluator.workers import supervisor as supervisor_module
from simyard_evaluator.workers.supervisor import WorkerSupervisor
from tests.integration.evaluator.service.test_servicer import (
    LONG_RUNNING_REQUEST,
    RANDOM_POLICY_REQUEST,
)
from tests.support.programs import get_live_processes, wait_until


@dataclass
class RunningEvaluator:
    jobs: JobRepository
    submitter: JobSubmitter
    supervisor: WorkerSupervisor

    def submit_and_wait(self, fields, expected_state):
        job_id = self.submitter.submit_job(Request.from_flat_dict(fields)).id
        wait_until(lambda: self.jobs.get_job(job_id).state == expected_state)
        return job_id

    def get_processes(self):
        parent = psutil.Process(self.supervisor._process.pid)
        (child,) = get_live_processes(parent.children())
        return {"parent": parent, "child": child}


@pytest.fixture
def evaluator(tmp_path, mode, monkeypatch):
    monkeypatch.setattr(supervisor_module, "HEARTBEAT_GRACE_SECONDS", 2)
    backend_config = BackendConfig.from_environment(StorePath.from_location(tmp_path))
    backend_config.local_directory.mkdir()
    database, settings = Database(backend_config), QueueSettings(lease_seconds=2, backoff_seconds=0)
    database.migrate()
    jobs, lease_manager = JobRepository(database), ShardLeaseManager(database, settings)
    submitter = JobSubmitter(backend_config.store, jobs)
    supervisor = WorkerSupervisor("test", backend_config, settings, lease_manager)
    dispatcher = Dispatcher(backend_config, lease_manager, submitter, supervisor)
    thread = threading.Thread(target=dispatcher.run)
    thread.start()
    yield RunningEvaluator(jobs, submitter, supervisor)
    dispatcher.stop()
    thread.join()
    database.engine.dispose()


@pytest.mark.parametrize(
    ("mode", "role", "signal_number"),
    [
        ("embedded", "child", signal.SIGSTOP),
        pytest.param("embedded", "child", signal.SIGKILL, marks=pytest.mark.full),
        pytest.param("embedded", "parent", signal.SIGSTOP, marks=pytest.mark.full),
        pytest.param("production", "child", signal.SIGSTOP, marks=pytest.mark.full),
        pytest.param("production", "parent", signal.SIGSTOP, marks=pytest.mark.full),
    ],
    indirect=["mode"],
)
def test_unresponsive_idle_process_is_replaced(evaluator, role, signal_number):
    evaluator.submit_and_wait(RANDOM_POLICY_REQUEST, "done")
    process = evaluator.get_processes()[role]
    process.send_signal(signal_number)
    wait_until(lambda: not get_live_processes([process]))
    evaluator.submit_and_wait(RANDOM_POLICY_REQUEST, "done")


@pytest.mark.parametrize(
    "mode", ["embedded", pytest.param("production", marks=pytest.mark.full)], indirect=True
)
def test_frozen_busy_child_is_replaced_alone_and_frozen_parent_is_killed(evaluator):
    job_id = evaluator.submit_and_wait(LONG_RUNNING_REQUEST, "running")
    processes = evaluator.get_processes()
    processes["child"].suspend()
    wait_until(lambda: evaluator.jobs.get_job(job_id).attempts == 2)
    assert get_live_processes(processes.values()) == [processes["parent"]]
    processes["parent"].suspend()
    wait_until(lambda: not get_live_processes(processes.values()))
