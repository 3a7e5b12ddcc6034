"""A served policy's request rate, compared with its env's step rate on an env server."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import simyard
from benchmarks.cluster import build_cpu_recipe
from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess
from simyard.wire.served import ServedPolicy


def run_requests(target: str, served: bool) -> WorkloadGenerator:
    """Request one env's actions from a served policy or, unless `served`, step it on a server."""
    from simyard.store import StorePath
    from simyard_learner.training.trainer import Trainer

    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        if not target.startswith("pretrained/"):  # untrained weights have the same latency
            Trainer(build_cpu_recipe(target, {}), None, stack).create_checkpoint().save(
                StorePath.from_location(store) / target
            )
        learner = stack.enter_context(ServiceProcess("learner", f"--store={store}"))
        policy = stack.enter_context(ServedPolicy(target, address=learner.address))
        address = None if served else stack.enter_context(ServiceProcess("serve")).address
        spec = policy.spec
        env = stack.enter_context(simyard.make(spec.env_id, address=address, **spec.options))
        step = env.reset()
        yield (lambda: policy.act(step)) if served else (lambda: env.step(env.sample_actions())), 1


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each policy."""
    yield build_header("requests")
    for target in ("snake-quick", "pretrained/bicnet-3m"):
        policy_workload, env_workload = (
            Workload("policy_serving:run_requests", {"target": target, "served": served})
            for served in (True, False)
        )
        yield compare_workloads(
            f"actions of a served `{target}`",
            policy_workload,
            "steps of its env over gRPC",
            env_workload,
        )
