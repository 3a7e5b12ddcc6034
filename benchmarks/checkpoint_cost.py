"""The cost of evaluating one checkpoint to the shared services, on PostgreSQL, RabbitMQ and S3."""

import dataclasses
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from unittest import mock

import psutil
import psycopg

from simyard.checkpoints import Checkpoint
from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import EvalConfig
from simyard.store import StorePath
from simyard.targets import list_pretrained_files
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.service.client import EvaluatorClient
from tests.support import temporary_servers
from tests.support.s3 import BUCKET, SeaweedFS

STORE, CHECKPOINT_COUNT, EPISODE_COUNT = f"s3://{BUCKET}/runs", 12, 256
WEIGHT_COPY_COUNT = 4  # pads a checkpoint to the size of one with optimizer and env state
CONNECTION_COUNT_QUERY = (
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
)


def create_requests() -> Iterator[Request]:
    """Save checkpoints with distinct digests, and yield an evaluation request for each."""
    trained = Checkpoint.load(list_pretrained_files()["bicnet-2s3z"])
    copies = {
        f"{index}/{name}": tensor.clone()
        for index in range(WEIGHT_COPY_COUNT - 1)
        for name, tensor in trained.tensors.items()
    }
    for update in range(CHECKPOINT_COUNT + 1):
        metadata = trained.metadata.model_copy(update={"update": update})
        padded = dataclasses.replace(
            trained, metadata=metadata, tensors={**trained.tensors, **copies}
        )
        padded.save(StorePath.from_location(STORE) / str(update))
        yield Request(target=str(update), trial=EvalConfig(episodes=EPISODE_COUNT))


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each shared service."""
    with ExitStack() as stack:
        s3 = stack.enter_context(SeaweedFS())
        s3.start()
        servers = stack.enter_context(temporary_servers.start_servers())
        s3.wait()
        stack.enter_context(mock.patch.dict(os.environ, servers.environment | s3.environment))
        service = stack.enter_context(
            ServiceProcess("evaluator", f"--store={STORE}", "--workers=0")
        )
        jobs, submit_seconds = [], []
        requests, client = (
            list(create_requests()),
            stack.enter_context(EvaluatorClient(service.address)),
        )
        for request in requests:
            start = time.perf_counter()
            jobs.append(client.submit_job(request))
            submit_seconds.append(time.perf_counter() - start)

        database = stack.enter_context(psycopg.connect(servers.database.url, autocommit=True))
        (connections_before,) = database.execute(CONNECTION_COUNT_QUERY).fetchone()
        command = [sys.executable, "-m", "simyard", "worker", f"--store={STORE}"]
        worker = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(worker.terminate)
        cpu_seconds = []
        for job in jobs:
            *_, finished_job = client.watch_job(job.id)
            assert finished_job.result_json, finished_job.error
            children = psutil.Process(worker.pid).children(recursive=True)
            cpu_seconds.append(sum(sum(child.cpu_times()[:2]) for child in children))
        (connections_after,) = database.execute(CONNECTION_COUNT_QUERY).fetchone()

    yield "resource", "cost"
    yield (
        "the evaluator's time to admit one checkpoint",
        f"{1000 * statistics.median(submit_seconds):.0f} ms",
    )
    yield (
        "a worker's time to evaluate it",
        f"{(cpu_seconds[-1] - cpu_seconds[0]) / CHECKPOINT_COUNT:.2f} CPU-seconds",
    )
    yield "PostgreSQL, for each worker", f"{connections_after - connections_before} connections"
