"""Request rate of concurrent PolicyService clients, with and without shared forward passes."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import simyard
from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess
from simyard.wire.served import ServedPolicy

TARGETS = ("pretrained/bicnet-3m", "pretrained/hatt-gate")
CLIENT_COUNTS = (1, 4, 32)
REQUESTS_PER_CALL = 20  # of each client


def run_clients(target: str, client_count: int, merge: bool) -> WorkloadGenerator:
    """Request one env's actions on `client_count` streams at once, each from its own thread."""
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        options = [] if merge else ["--set=max_merged_envs=1"]
        learner = stack.enter_context(ServiceProcess("learner", f"--store={store}", *options))
        policies = [
            stack.enter_context(ServedPolicy(target, address=learner.address))
            for _ in range(client_count)
        ]
        spec = policies[0].spec
        step = stack.enter_context(simyard.make(spec.env_id, **spec.options)).reset()
        executor = stack.enter_context(ThreadPoolExecutor(client_count))

        def send_requests(policy: ServedPolicy) -> None:
            for _ in range(REQUESTS_PER_CALL):
                policy.act(step)

        yield lambda: list(executor.map(send_requests, policies)), client_count * REQUESTS_PER_CALL


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and a row for each target and client count, in requests per second."""
    yield build_header("requests")
    for target in TARGETS:
        for client_count in CLIENT_COUNTS:
            arguments = {"target": target, "client_count": client_count}
            merged, separate = (
                Workload("policy_batching:run_clients", arguments | {"merge": merge})
                for merge in (True, False)
            )
            clients = "1 client" if client_count == 1 else f"{client_count} clients"
            yield compare_workloads(
                f"{clients} of `{target}`",
                merged,
                "one forward pass per request",
                separate,
                seconds=1.0,
            )
