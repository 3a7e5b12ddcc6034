"""Envs on a server, over a local stream and over plain gRPC, against peers and in process."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks import workloads
from benchmarks.compare import Workload, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.local import build_env_spec
from simyard.envs.remote.streams import TRANSPORT_VARIABLE
from simyard.v1 import env_pb2, env_pb2_grpc
from simyard.wire.client import Client

SNAKE, BATTLE = "snake", "battle/2s3z"
DM_ENV_RPC, OPENENV, IN_PROCESS = "dm_env_rpc", "OpenEnv", "in process"
PEER_MODULES = {DM_ENV_RPC: "dm_env_rpc_echo", OPENENV: "openenv_echo"}
HEADER = (
    *("workload", "baseline", "baseline's env steps/s"),
    *("local stream, env steps/s", "ratio (range)"),
    *("plain gRPC, env steps/s", "ratio (range)"),
)


class Case(NamedTuple):
    """One row of the table."""

    env_id: str
    num_envs: int
    baseline_name: str
    batch_count: int = 1  # batches in flight


CASES = (
    Case(SNAKE, 1, DM_ENV_RPC),
    Case(SNAKE, 256, DM_ENV_RPC),
    Case(SNAKE, 1, OPENENV),
    Case(SNAKE, 256, OPENENV),
    Case(SNAKE, 1024, DM_ENV_RPC),
    Case(SNAKE, 4096, DM_ENV_RPC),
    Case(BATTLE, 256, DM_ENV_RPC),
    Case(BATTLE, 256, DM_ENV_RPC, batch_count=2),
    Case(BATTLE, 256, IN_PROCESS),
    Case(BATTLE, 1024, IN_PROCESS),
    Case(BATTLE, 256, IN_PROCESS, batch_count=4),
)


def run_remote_steps(transport: str, batch_count: int, **arguments: Any) -> WorkloadGenerator:
    """Step `batch_count` batches on a server, with `transport` as SIMYARD_TRANSPORT."""
    os.environ[TRANSPORT_VARIABLE] = transport  # each workload has its own process
    if batch_count == 1:
        return workloads.run_random_actions(remote=True, **arguments)
    return workloads.run_pipelined(batches=batch_count, **arguments)


def build_baseline(case: Case) -> Workload:
    """Return the baseline. A peer's sends only observations: no masks, rewards or flags."""
    if case.baseline_name == IN_PROCESS:
        arguments = {"env_id": case.env_id, "num_envs": case.num_envs}
        return Workload("workloads:run_random_actions", arguments)
    spec = build_env_spec(case.env_id, {})
    (dtype,) = {field.dtype.name for field in spec.obs.values()}
    arguments = {
        "num_envs": case.num_envs,
        "value_count": sum(math.prod(field.shape) for field in spec.obs.values()),
        "dtype": dtype,
        "agents": spec.agents,
        "batches": case.batch_count,
    }
    return Workload(f"peers.{PEER_MODULES[case.baseline_name]}:run_steps", arguments)


def compare_transports(case: Case) -> tuple[str, ...]:
    """Time each transport in alternation with the baseline, and return a row under HEADER."""
    name = "Snake" if case.env_id == SNAKE else case.env_id.partition("/")[2]
    batches = "batch" if case.batch_count == 1 else f"{case.batch_count} pipelined batches"
    description = f"{name}, {batches} of {case.num_envs:,}"
    arguments = {"env_id": case.env_id, "num_envs": case.num_envs, "batch_count": case.batch_count}
    cells: list[str] = []
    for transport in ("auto", "grpc"):
        workload = Workload("remote:run_remote_steps", arguments | {"transport": transport})
        _, rate, _, baseline_rate, ratio = compare_workloads(
            description, workload, case.baseline_name, build_baseline(case)
        )
        cells += rate, ratio
    return description, case.baseline_name, baseline_rate, *cells


def compare_idle_stream(case: Case) -> tuple[str, ...]:
    """Time a no-op gRPC stream whose replies are as large as the first batch of `case`."""
    with (
        ServiceProcess("serve") as server,
        Client(env_pb2_grpc.EnvServiceStub, "env server", server.address) as client,
    ):
        request = env_pb2.OpenRequest(env_id=case.env_id, num_envs=case.num_envs, final_step=True)
        pool_id = client.stub.Open(request).pool_id
        reply = client.stub.Call(env_pb2.Command(pool_id=pool_id, reset=env_pb2.Reset()))
    arguments = {"num_envs": case.num_envs, "reply_bytes": len(reply.batch.data)}
    workload = Workload("idle_stream:run_round_trips", arguments)
    description, rate, baseline_name, baseline_rate, ratio = compare_workloads(
        "upper bound: a no-op gRPC stream", workload, case.baseline_name, build_baseline(case)
    )
    return description, baseline_name, baseline_rate, "", "", rate, ratio


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and then one row for each case and upper bound."""
    yield HEADER
    for case in CASES:
        yield compare_transports(case)
        if case[:3] in ((SNAKE, 1, DM_ENV_RPC), (SNAKE, 1024, DM_ENV_RPC)):
            yield compare_idle_stream(case)
