"""Chooses how to hide an env server's round trip: with more env groups, and by overlap.

The choice depends on a timing. A run with a budget in steps must ask for it, and then stores it.
"""

import logging
import math
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from simyard.wire.address import Address
from simyard_learner.config.recipe import Recipe
from simyard_learner.distributed import ranks
from simyard_learner.training.execution_plan import COST_MODELS, CostModel, ExecutionPlan

MAX_PROBE_COUNT = 10  # the first also connects, and a busy machine delays some
MIN_ROUND_TRIP_SECONDS = 2e-3  # a server on the same machine or rack answers sooner
GROUP_STEP_SECONDS = 5e-4  # the client's fixed cost of one group's step over gRPC
COLLECTION_COST_FRACTION = 0.5  # of a gradient's cost per env step: acting, stepping and decoding
MAX_GROUPS = 16
TOLERATED_SLOWDOWN = 1.1  # a smaller gain is worth neither another group nor stale data

log = logging.getLogger(__name__)


class CollectionPlan(NamedTuple):
    """The choices about collection that affect a run's arithmetic."""

    group_count: int
    overlap: bool

    def state_dict(self) -> dict[str, Tensor]:
        """Return the plan as a checkpoint's section."""
        return {name: torch.tensor(value) for name, value in self._asdict().items()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        """Invert `state_dict`."""
        return cls(int(state["group_count"]), bool(state["overlap"]))


def plan_collection(
    recipe: Recipe,
    plan: ExecutionPlan,
    device: torch.device,
    activation_bytes: int,
    address: str | None,
) -> CollectionPlan:
    """Return the plan for the measured round trip if the run may hide it, or else the default.

    A budget in steps gives the same result on any server unless the recipe sets `hide_latency`, so
    it only gets a warning if another machine's round trip makes more groups worthwhile.
    """
    default = CollectionPlan(plan.group_count, recipe.execution.overlap)
    is_allowed = recipe.execution.hide_latency
    if is_allowed is False or not address or ranks.get_world_size() > 1:
        return default
    is_allowed = is_allowed or (recipe.steps is None and recipe.clock == "wall")
    servers = {entry.strip() for entry in address.split(",")}
    if not is_allowed:
        servers = {server for server in servers if not Address.parse(server).is_loopback}
    round_trip_seconds = max(map(measure_round_trip, servers), default=0.0)
    chosen = choose_collection_plan(
        recipe, plan, COST_MODELS[device.type], activation_bytes, round_trip_seconds
    )
    if chosen == default:
        return default
    settings = f"execution.env_groups={chosen.group_count}"
    settings += " and execution.overlap=true" if chosen.overlap else ""
    outcome = f"this run uses {settings}" if is_allowed else f"{settings} would be faster"
    log.warning("the env server's round trip is %.0f ms, so %s", 1000 * round_trip_seconds, outcome)
    return chosen if is_allowed else default


def measure_round_trip(address: str) -> float:
    """Return the seconds that the fastest of a few trivial calls to the env server takes."""
    from simyard.v1 import env_pb2, env_pb2_grpc  # in-process training never loads gRPC
    from simyard.wire.client import Client

    min_seconds = math.inf
    with Client(env_pb2_grpc.EnvServiceStub, "env server", address) as client:
        for _ in range(MAX_PROBE_COUNT):
            start_time = time.perf_counter()
            client.call(client.stub.ListEnvs, env_pb2.ListEnvsRequest())
            min_seconds = min(min_seconds, time.perf_counter() - start_time)
            if min_seconds < MIN_ROUND_TRIP_SECONDS:
                break
    return min_seconds


def choose_collection_plan(
    recipe: Recipe,
    plan: ExecutionPlan,
    model: CostModel,
    activation_bytes: int,
    round_trip_seconds: float,
) -> CollectionPlan:
    """Choose the fewest groups that nearly minimize a step, and overlap if waiting remains.

    A group's steps are serial, so no number of groups makes a step faster than the round trip.
    Only learning can fill that time, but PPO learns less from stale data, so overlap needs an
    explicit `hide_latency`. The recipe's own `env_groups` and `overlap` are kept.
    """
    if round_trip_seconds < MIN_ROUND_TRIP_SECONDS:
        return CollectionPlan(plan.group_count, recipe.execution.overlap)
    sample_seconds = activation_bytes / model.activation_bytes_per_second
    thread_count = min(plan.thread_count, plan.group_count)
    work_seconds = COLLECTION_COST_FRACTION * sample_seconds * recipe.num_envs / thread_count

    def estimate_step_seconds(group_count: int) -> float:
        groups_per_thread = group_count / thread_count
        busy_seconds = work_seconds + groups_per_thread * GROUP_STEP_SECONDS
        return max(busy_seconds, round_trip_seconds + busy_seconds / groups_per_thread)

    max_count = plan.group_count if recipe.execution.env_groups else MAX_GROUPS
    max_count = max(plan.group_count, min(max_count, recipe.num_envs))
    counts = range(plan.group_count, max_count + 1, thread_count)
    accepted_seconds = TOLERATED_SLOWDOWN * min(map(estimate_step_seconds, counts))
    group_count = min(count for count in counts if estimate_step_seconds(count) <= accepted_seconds)

    settings = recipe.algorithm_settings
    sample_count = settings.count_gradient_steps(recipe.rollout_size)
    sample_count *= settings.count_minibatch_steps(recipe.rollout_size)
    learning_seconds = sample_count * sample_seconds / plan.shard_count
    local_seconds = learning_seconds + recipe.rollout_steps * work_seconds
    remote_seconds = learning_seconds + recipe.rollout_steps * estimate_step_seconds(group_count)
    supports_overlap = recipe.algorithm_class.SUPPORTS_OVERLAP and not recipe.self_play
    can_overlap = supports_overlap and bool(recipe.execution.hide_latency)
    is_waiting = remote_seconds > TOLERATED_SLOWDOWN * local_seconds
    return CollectionPlan(group_count, recipe.execution.overlap or (can_overlap and is_waiting))
