"""Estimates the memory that a training run needs, and compares it with what is available."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from simyard.envs.base import PoolOptions
from simyard.envs.local import open_env
from simyard.envs.memory import (
    MemoryLimit,
    check_memory_limit,
    get_host_limit,
    measure_snapshot_bytes,
)
from simyard.errors import LimitError
from simyard.policies import Policy
from simyard.policies.actor import build_policy_input
from simyard.policies.protocols import HasActivationBound
from simyard.specs import EnvSpec
from simyard_learner.collection.collector import estimate_step_bytes
from simyard_learner.collection.opponent_pool import MAX_ACTIVE_OPPONENTS
from simyard_learner.config.recipe import Recipe

WEIGHT_COPY_COUNT = 6  # the weights, their gradients and the optimizer's moments
PROBE_ENV_COUNT = 2
OUT_OF_MEMORY_HINT = "lower num_envs, rollout_steps, the minibatch, any buffer or the policy's size"


class StepFootprint(NamedTuple):
    """The memory that a policy needs for one env step, in bytes."""

    features: int  # the results of `preprocess_obs`
    activations: int  # what autograd saves for the backward pass


def get_gpu_limit(device: torch.device) -> MemoryLimit:
    """Return the GPU memory that is free, or that this process holds already."""
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return MemoryLimit(free_bytes + torch.cuda.memory_reserved(device), f"the GPU {device} offers")


def count_weight_bytes(policy: Policy) -> int:
    """Return the size of one copy of the policy's parameters."""
    return sum(parameter.nbytes for parameter in policy.parameters())


def estimate_collection_bytes(recipe: Recipe, spec: EnvSpec, policy: Policy) -> int:
    """Estimate the host memory of the rollout and of the snapshots kept as start states."""
    byte_count = estimate_step_bytes(spec, policy) * recipe.num_envs * (recipe.rollout_steps + 1)
    start_states = recipe.start_states
    if start_states.pool_fractions:
        recent_count = (
            recipe.num_envs * start_states.max_steps_before_end // start_states.snapshot_interval
        )
        snapshot_count = len(start_states.pool_fractions) * start_states.pool_size + recent_count
        byte_count += measure_snapshot_bytes(spec.env_id, spec.options) * snapshot_count
    return byte_count


def check_policy_fits(recipe: Recipe, spec: EnvSpec) -> None:
    """Raise LimitError if the policy's weights are too large for the host, before they exist."""
    with torch.device("meta"):
        policy = recipe.policy.build(spec)
    _check_limit(count_weight_bytes(policy), get_host_limit())


def check_training_fits(
    recipe: Recipe, spec: EnvSpec, policy: Policy, footprint: StepFootprint
) -> int:
    """Raise LimitError if the run needs more memory than the host or the policy's GPU has.

    The ranks that torchrun starts on one machine share its memory. Return the estimated host
    memory of one rank, in bytes.
    """
    device = next(policy.parameters()).device
    rollout_step_count = recipe.num_envs * recipe.rollout_steps
    feature_bytes, activation_bytes = footprint
    if isinstance(policy, HasActivationBound):
        activation_bytes = max(activation_bytes, spec.agents * policy.max_activation_bytes)
    stored_step_bytes = estimate_step_bytes(spec, policy) + feature_bytes
    weight_copy_count = WEIGHT_COPY_COUNT
    if recipe.self_play:
        weight_copy_count += recipe.self_play.pool_size + MAX_ACTIVE_OPPONENTS

    host_bytes = estimate_collection_bytes(recipe, spec, policy)
    host_bytes += feature_bytes * rollout_step_count
    host_bytes += (
        measure_snapshot_bytes(spec.env_id, spec.options) * recipe.num_envs
    )  # as in every checkpoint
    device_bytes = recipe.algorithm_settings.estimate_replay_bytes(stored_step_bytes)
    device_bytes += activation_bytes * recipe.algorithm_settings.count_minibatch_steps(
        rollout_step_count
    )
    device_bytes += count_weight_bytes(policy) * weight_copy_count
    if device.type == "cpu":
        host_bytes += device_bytes
    else:
        _check_limit(device_bytes + stored_step_bytes * rollout_step_count, get_gpu_limit(device))
    _check_limit(host_bytes * int(os.environ.get("LOCAL_WORLD_SIZE", 1)), get_host_limit())
    return host_bytes


@contextmanager
def report_allocation_failure() -> Iterator[None]:
    """Convert a failed allocation, which the estimate did not predict, to LimitError."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise LimitError(f"training ran out of GPU memory; {OUT_OF_MEMORY_HINT}") from None
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator has no exception type of its own.
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise LimitError(f"training ran out of memory; {OUT_OF_MEMORY_HINT}") from None


def _check_limit(byte_count: int, limit: MemoryLimit) -> None:
    check_memory_limit(byte_count, limit, "training would take about", OUT_OF_MEMORY_HINT)


def measure_step_footprint(spec: EnvSpec, policy: Policy) -> StepFootprint:
    """Return the bytes of one env step's derived features, and of its activations.

    The activations are what autograd saves for the backward pass. Two batch sizes are compared,
    so that tensors that do not grow with the batch, such as the weights, cancel.
    """
    saved_bytes, device = [], next(policy.parameters()).device
    for env_count in (PROBE_ENV_COUNT, 2 * PROBE_ENV_COUNT):
        with open_env(spec.env_id, spec.options, PoolOptions(num_envs=env_count)) as env:
            step = env.reset()
        inputs = build_policy_input(policy, step.obs, spec.get_masks(step), step.alive)
        inputs = inputs.map(lambda tensor: tensor.to(device))
        with _record_saved_storages() as storage_sizes:
            policy.forward(inputs, policy.create_hidden_state(env_count))
        saved_bytes.append(sum(storage_sizes.values()))
    feature_bytes = sum(array[0].nbytes for array in policy.preprocess_obs(step.obs).values())
    return StepFootprint(feature_bytes, max(0, saved_bytes[1] - saved_bytes[0]) // PROBE_ENV_COUNT)


@contextmanager
def _record_saved_storages() -> Iterator[dict[int, int]]:
    """Yield a table from address to size of every storage that autograd saves meanwhile."""
    storage_sizes: dict[int, int] = {}
    tensors: list[Tensor] = []  # kept alive, so that no address is used twice

    def record_tensor(tensor: Tensor) -> Tensor:
        tensors.append(tensor.detach())
        storage = tensor.untyped_storage()
        storage_sizes[storage.data_ptr()] = storage.nbytes()
        return tensors[-1]

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        yield storage_sizes
