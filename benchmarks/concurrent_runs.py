"""Throughput of two one-thread runs on a learner: at once, and one after the other."""

import itertools
import json
import tempfile
import time
from collections.abc import Iterator

from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess
from simyard.v1 import learner_pb2 as pb
from simyard.v1.learner_pb2_grpc import LearnerServiceStub
from simyard.wire.client import Client

RUN_COUNT = 2
STEPS_PER_RUN = 1 << 21
POLL_INTERVAL_SECONDS = 0.05


def train_runs(recipe: str, max_cores: int) -> WorkloadGenerator:
    """Submit RUN_COUNT runs to a learner and wait for them. Setup and checkpoints are timed too."""
    settings_json = json.dumps({"steps": STEPS_PER_RUN, "threads": 1, "device": "cpu"})
    names = (f"run-{index}" for index in itertools.count())
    with (
        tempfile.TemporaryDirectory() as store,
        ServiceProcess("learner", f"--store={store}", f"--set=max_cores={max_cores}") as learner,
        Client(LearnerServiceStub, "learner", learner.address) as client,
    ):

        def list_states() -> set[int]:
            response = client.call(client.stub.ListRuns, pb.ListRunsRequest())
            return {status.state for status in response.runs}

        def train_all() -> None:
            for name in itertools.islice(names, RUN_COUNT):
                request = pb.StartRunRequest(
                    run=name, recipe=recipe, settings_json=settings_json, queue=True
                )
                client.call(client.stub.StartRun, request)
            while list_states() & {pb.RUN_STATE_QUEUED, pb.RUN_STATE_RUNNING}:
                time.sleep(POLL_INTERVAL_SECONDS)
            if list_states() != {pb.RUN_STATE_FINISHED}:
                raise SystemExit(f"a run of {recipe} did not finish")

        yield train_all, RUN_COUNT * STEPS_PER_RUN


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and the comparison, in env steps per second."""
    concurrent, sequential = (
        Workload("concurrent_runs:train_runs", {"recipe": "snake-quick", "max_cores": cores}, 2)
        for cores in (RUN_COUNT, 1)
    )
    yield build_header()
    yield compare_workloads(
        "two one-thread `snake-quick` runs at once, on two cores",
        concurrent,
        "one after the other",
        sequential,
        round_count=3,  # a round takes half a minute
    )
