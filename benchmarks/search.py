"""MCTS simulations per second without rollouts, compared with mctx and with inference alone."""

from collections.abc import Iterator

import torch

import simyard
from benchmarks.compare import Workload, build_header, compare_workloads
from benchmarks.workload_process import WorkloadGenerator
from simyard import _native
from simyard.envs import VectorEnv
from simyard.policies import Policy, parse_policy
from simyard.policies.actor import build_policy_input
from simyard.search import Search, SearchSettings
from simyard.specs import Step

SEARCH_SIZE = {"roots": 64, "simulations": 400, "depth": 7, "width": 256}
ENVS = {  # env options, and the network's input and output sizes
    "moba/1v1": ({}, {"features": 41, "choices": 22}),
    "snake": ({"width": 5, "height": 4, "view": "cells"}, {"features": 42, "choices": 4}),
}
WARMUP_STEPS = 80  # enough for the MOBA's creep waves and heroes to meet


def _create_env_and_policy(
    env_id: str, env_count: int, width: int
) -> tuple[VectorEnv, Step, Policy]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    _native.keep_freed_memory()
    env = simyard.make(env_id, num_envs=env_count, **ENVS[env_id][0])
    step = env.reset()
    for _ in range(WARMUP_STEPS):
        step = env.step(env.sample_actions())
    return env, step, parse_policy({"kind": "mlp", "width": width, "depth": 2}).build(env.spec)


def run_search(
    env_id: str, roots: int, simulations: int, depth: int, width: int, lanes: int
) -> WorkloadGenerator:
    """Run a search from `roots` mid-episode states."""
    env, _, policy = _create_env_and_policy(env_id, roots, width)
    settings = SearchSettings(simulations=simulations, depth=depth, rollout=0, lanes=lanes)
    search, snapshot = Search(env.spec, policy, settings, gamma=0.99, roots=roots), env.snapshot()
    yield lambda: search(snapshot, 0), roots * simulations


def run_network(env_id: str, rows: int, width: int) -> WorkloadGenerator:
    """Run only the policy's forward pass, on a batch of `rows` observations."""
    env, step, policy = _create_env_and_policy(env_id, rows, width)
    policy_input = build_policy_input(policy, step.obs, env.spec.get_masks(step), step.alive)
    hidden_state = policy.create_hidden_state(rows)
    with torch.inference_mode():
        yield lambda: policy.forward(policy_input, hidden_state), rows


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each comparison."""
    yield build_header("simulations")
    for env_id, lanes in (("snake", 1), ("snake", 8), ("moba/1v1", 1), ("moba/1v1", 8)):
        description = f"`{env_id}`, `lanes = {lanes}`"
        workload = Workload(
            "search:run_search", SEARCH_SIZE | {"env_id": env_id, "lanes": lanes}, cores=1
        )
        peer = Workload("peers.mctx_search:run_search", SEARCH_SIZE | ENVS[env_id][1], cores=1)
        yield compare_workloads(description, workload, "mctx", peer, seconds=0.2)
    network_arguments = {
        "env_id": env_id,
        "rows": SEARCH_SIZE["roots"] * lanes,
        "width": SEARCH_SIZE["width"],
    }
    network_workload = Workload("search:run_network", network_arguments, cores=1)
    yield compare_workloads(
        description, workload, "the network alone", network_workload, seconds=0.2
    )
