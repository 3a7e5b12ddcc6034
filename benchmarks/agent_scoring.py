"""Whole evaluations of a callable: on an evaluator over gRPC, against the same in process."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard.actors.callable_agent import Agent
from simyard.agents import AgentBatch, evaluate
from simyard.cli.supervisor import ServiceProcess
from simyard.policies.actor import PolicyActor, build_policy_input
from simyard.specs import Array
from simyard.targets import load_target

EPISODE_COUNT = 512
# The policy's target, or None for a NumPy script; and the env with its options.
CASES: tuple[tuple[str | None, dict[str, Any]], ...] = (
    ("pretrained/bicnet-2s3z", {"env_id": "battle/2s3z"}),
    ("pretrained/snake", {"env_id": "snake", "max_steps": 200}),
    (None, {"env_id": "battle/2s3z"}),
)


def take_last_legal_action(batch: AgentBatch) -> dict[str, Array]:
    """Act as clients/node/score.js does."""
    masks = batch.spec.get_masks(batch)  # type: ignore[arg-type]
    return {head: mask.shape[2] - 1 - mask[..., ::-1].argmax(2) for head, mask in masks.items()}


def create_policy_agent(target: str) -> Agent:
    """Return a recurrent torch agent that acts greedily with the policy of `target`."""
    make_actor = load_target(target, None, {}).make_actor
    assert make_actor
    actor = make_actor(1, 0, True)
    assert isinstance(actor, PolicyActor)
    policy = actor.policy

    @torch.inference_mode()
    def run_policy(batch: AgentBatch) -> tuple[Any, Any]:
        masks = batch.spec.get_masks(batch)  # type: ignore[arg-type]
        inputs = build_policy_input(policy, batch.obs, masks, batch.alive)
        state = policy.create_hidden_state(len(batch.slots)) if batch.state is None else batch.state
        sample = policy.act(inputs, state, None)
        return {head: actions[0] for head, actions in sample.actions.items()}, sample.hidden_state

    return run_policy


def run_evaluations(target: str | None, remote: bool, **arguments: Any) -> WorkloadGenerator:
    """Evaluate the policy of `target` as a callable, with the env's own options for it."""
    torch.set_num_threads(1)
    agent = create_policy_agent(target) if target else take_last_legal_action
    trained_options = load_target(target, None, {}).spec.options if target else {}
    with ExitStack() as stack:
        if remote:
            store = stack.enter_context(tempfile.TemporaryDirectory())
            evaluator = ServiceProcess("evaluator", f"--store={store}", "--workers=0")
            arguments["address"] = stack.enter_context(evaluator).address
        arguments = {**trained_options, **arguments, "episodes": EPISODE_COUNT}
        yield partial(evaluate, agent, **arguments), EPISODE_COUNT


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and then one row for each case, in episodes per second."""
    yield build_header("episodes")
    for target, arguments in CASES:
        name = "agent_scoring:run_evaluations"
        remote, local = (
            Workload(name, {"target": target, "remote": flag} | arguments) for flag in (True, False)
        )
        description = f"`{target}`" if target else f"a NumPy script on `{arguments['env_id']}`"
        if "max_steps" in arguments:
            description += f", {arguments['max_steps']} steps"
        yield compare_workloads(description, remote, "in process", local, round_count=3)
