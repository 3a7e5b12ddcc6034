"""Checks that no job is lost while workers are killed and the broker and database restart."""

import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from unittest import mock

import psutil

from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import EvalConfig, evaluate
from simyard.statistics.intervals import Evaluation
from simyard.targets import load_target
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.service.client import UNFINISHED_STATES, EvaluatorClient
from tests.support import temporary_servers

JOB_COUNT, EPISODE_COUNT = 200, 1100  # three shards each
TARGET, ENV_ID = "scripted/focus-fire", "battle/3m"
EVALUATOR_OPTIONS = ("--workers=2", "--lease-seconds=2", "--backoff-seconds=0.2")


class FaultInjector:
    """Runs an evaluator. `faults` maps each fault's name to the function that injects it.

    If `servers` is None, the evaluator uses its embedded broker and database.
    """

    def __init__(
        self, store: str, servers: temporary_servers.BackendServers | None, stack: ExitStack
    ) -> None:
        self._store, self._stack = store, stack
        self._service = self._start_evaluator("127.0.0.1:0")
        self.address = self._service.address
        self.faults: dict[str, Callable[[], None]] = {
            "worker process": partial(self._kill_workers, kill_parent=False),
            "whole worker": partial(self._kill_workers, kill_parent=True),
            "evaluator": self._restart_evaluator,
        }
        for name in ("database", "broker") if servers else ():
            self.faults[name] = partial(_kill_and_restart, getattr(servers, name))

    def _start_evaluator(self, listen: str) -> ServiceProcess:
        service = ServiceProcess(
            "evaluator", f"--store={self._store}", *EVALUATOR_OPTIONS, listen=listen
        )
        return self._stack.enter_context(service)

    def _kill_workers(self, kill_parent: bool) -> None:
        for worker in psutil.Process(self._service.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                for process in [worker] if kill_parent else worker.children()[:1]:
                    process.kill()

    def _restart_evaluator(self) -> None:
        self._service.process.kill()
        self._service.process.wait()
        self._service = self._start_evaluator(self.address)


def _kill_and_restart(server: temporary_servers.TemporaryServer) -> None:
    server.kill()
    server.start()
    server.wait()


def run_chaos_test(
    store: str, servers: temporary_servers.BackendServers | None, job_count: int, round_count: int
) -> tuple[Counter[str], int, int, int]:
    """Submit `job_count` jobs, each twice, and inject each fault `round_count` times meanwhile.

    Returns the count of each fault, and the numbers of jobs that were stored, that were retried,
    and whose results equal those of an evaluation in process.
    """
    eval_configs = [EvalConfig(episodes=EPISODE_COUNT, seed=seed) for seed in range(job_count)]
    requests = [
        Request(target=TARGET, env=ENV_ID, trial=config, key=str(config.seed))
        for config in eval_configs
    ]
    with ExitStack() as stack:
        injector = FaultInjector(store, servers, stack)
        client = stack.enter_context(EvaluatorClient(injector.address))
        faults = random.Random(0).sample(
            [*injector.faults] * round_count, len(injector.faults) * round_count
        )
        for index, fault in enumerate(faults):
            start, end = job_count * index // len(faults), job_count * (index + 1) // len(faults)
            batch = requests[start:end]
            job_ids = [call_with_retry(partial(client.submit_job, request)).id for request in batch]
            while not call_with_retry(partial(client.get_job, job_ids[0])).shards_done:
                time.sleep(0.02)
            injector.faults[fault]()
        for request in requests:
            job = call_with_retry(partial(client.submit_job, request))
            while call_with_retry(partial(client.get_job, job.id)).state in UNFINISHED_STATES:
                time.sleep(0.1)
        stored_jobs = client.list_jobs(1000)
        episode_counts = [
            len(client.get_episodes(job.id)[0]["won"]) for job in stored_jobs if job.result_json
        ]
    expected_results = [
        evaluate(load_target(TARGET, ENV_ID, {}), config) for config in eval_configs
    ]
    results = [
        Evaluation.model_validate_json(job.result_json) for job in stored_jobs if job.result_json
    ]
    equal_count = sum(
        result == expected_results[result.seed] and count == EPISODE_COUNT
        for result, count in zip(results, episode_counts, strict=True)
    )
    return (
        Counter(faults),
        len(stored_jobs),
        sum(job.attempts > 1 for job in stored_jobs),
        equal_count,
    )


def iterate_backend_modes() -> Iterator[tuple[str, str, temporary_servers.BackendServers | None]]:
    """Yield each backend mode's name, a new store, and its servers, whose URLs are exported."""
    for mode in ("embedded", "real servers"):
        with ExitStack() as stack:
            servers = (
                None
                if mode == "embedded"
                else stack.enter_context(temporary_servers.start_servers())
            )
            urls = servers.environment if servers else {}
            stack.enter_context(mock.patch.dict("os.environ", urls))
            yield mode, stack.enter_context(tempfile.TemporaryDirectory()), servers


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each backend mode."""
    yield (
        "backends",
        "processes killed",
        "jobs stored",
        "jobs with a retried shard",
        "results equal to a fault-free evaluation",
    )
    for mode, store, servers in iterate_backend_modes():
        faults, *counts = run_chaos_test(store, servers, JOB_COUNT, round_count=2)
        killed = ", ".join(f"{name} x {count}" for name, count in sorted(faults.items()))
        yield mode, killed, *map(str, counts)
