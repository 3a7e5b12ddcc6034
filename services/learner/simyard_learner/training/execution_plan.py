"""Decides how a run uses the machine: its device, precision, threads, env groups and compiler.

Every choice depends only on the recipe and the hardware, never on a timing or on a cache, so that
a resumed run repeats the arithmetic of an uninterrupted one.
"""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from simyard.config.cores import count_available_cores
from simyard.errors import OptionError
from simyard.simulators.python_envs import is_python_env
from simyard.specs import EnvSpec, sum_row_bytes
from simyard_learner.config.recipe import Recipe

# A CPU thread is worth its synchronization from this many bytes of activations per call.
MIN_ACTING_BYTES_PER_THREAD = 256 * 1024
MIN_LEARNING_BYTES_PER_THREAD = 1024 * 1024
# A GPU gets one env group for this many bytes of env output per step.
STEP_BYTES_PER_GPU_GROUP = 512 * 1024
MAX_GPU_GROUPS = 8  # each has a Python thread, and they share the GIL
MIN_STEP_BYTES_PER_ENV_THREAD = 8 * 1024
COMPILE_VARIABLE = "SIMYARD_COMPILE"  # "0" turns off compilation that a recipe does not request
COMPILE_SECONDS = 40.0  # a typical compilation without a cache, which a run must save


class CostModel(NamedTuple):
    """A rough model of an update's eager cost on a kind of device, and of what compiling saves."""

    activation_bytes_per_second: float
    gradient_step_seconds: float  # the overhead of one call
    acting_step_seconds: float
    saved_overhead_fraction: float
    saved_arithmetic_fraction: float


COST_MODELS = {
    "cpu": CostModel(5e8, 1e-3, 2e-4, saved_overhead_fraction=0.7, saved_arithmetic_fraction=0.05),
    "cuda": CostModel(1e11, 1e-3, 2e-4, saved_overhead_fraction=0.1, saved_arithmetic_fraction=0.3),
}


@dataclass(frozen=True)
class ExecutionPlan:
    """The resolved settings of a run's execution."""

    compute_dtype: torch.dtype
    use_compiler: bool
    group_count: int  # of envs
    env_thread_count: int  # the native threads, or a Python env's processes, of each group
    thread_count: int  # the Python threads that run the groups and the shards
    shard_count: int  # of each minibatch
    core_count: int  # the CPU cores that the run may use


def resolve_device(name: str) -> torch.device:
    """Return the device that a recipe names, or raise OptionError if it is not available."""
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_names = ["cpu", *(["cuda", *gpu_names] if gpu_names else [])]
    if name == "auto":
        name = "cuda" if gpu_names else "cpu"
    if name not in available_names:
        raise OptionError(
            f"device {name!r} is not available; choose from: auto, {', '.join(available_names)}"
        )
    return (
        torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)
    )


def plan_execution(
    recipe: Recipe, spec: EnvSpec, device: torch.device, activation_bytes: int
) -> ExecutionPlan:
    """Plan a run whose policy saves `activation_bytes` per env step for its backward pass."""
    local_rank_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    core_count = recipe.threads or max(1, count_available_cores() // local_rank_count)
    if device.type == "cpu":
        acting_threads = shard_count = core_count
        if recipe.threads is None:
            minibatch_steps = recipe.algorithm_settings.count_minibatch_steps(recipe.rollout_size)
            acting_bytes = activation_bytes * recipe.num_envs
            learning_bytes = activation_bytes * minibatch_steps
            acting_threads = _divide_work(acting_bytes, MIN_ACTING_BYTES_PER_THREAD, core_count)
            shard_count = _divide_work(learning_bytes, MIN_LEARNING_BYTES_PER_THREAD, core_count)
        # Local and remote envs get the same groups, so that both give the same result.
        group_count = min(recipe.execution.env_groups or acting_threads, recipe.num_envs)
        env_thread_count, thread_count = 1, max(acting_threads, shard_count)
    else:
        step_bytes = recipe.num_envs * sum_row_bytes(spec.step_fields)
        max_groups = min(MAX_GPU_GROUPS, core_count)
        group_count = _divide_work(step_bytes, STEP_BYTES_PER_GPU_GROUP, max_groups)
        group_count = min(recipe.execution.env_groups or group_count, recipe.num_envs)
        env_thread_count = _divide_work(
            step_bytes // group_count, MIN_STEP_BYTES_PER_ENV_THREAD, core_count // group_count
        )
        thread_count, shard_count = min(group_count, core_count), 1
    if is_python_env(spec.env_id):  # Threads would share the GIL, so the env uses processes.
        group_count = min(recipe.execution.env_groups or 1, recipe.num_envs)
        env_thread_count = max(1, core_count // group_count)
    return ExecutionPlan(
        _select_compute_dtype(recipe.policy.bfloat16, device),
        _should_compile(recipe, device, activation_bytes),
        group_count,
        env_thread_count,
        thread_count,
        shard_count,
        core_count,
    )


def supports_bfloat16(device: torch.device) -> bool:
    """Check for native bfloat16 instructions. Emulation is much slower than float32."""
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


def has_compiler() -> bool:
    """Check for what TorchInductor needs: a C++ compiler, and Python's headers."""
    header = Path(sysconfig.get_path("include"), "Python.h")
    return bool(shutil.which(os.environ.get("CXX", "g++"))) and header.is_file()


def _divide_work(amount: int, min_amount_per_worker: int, max_worker_count: int) -> int:
    return max(1, min(amount // min_amount_per_worker, max_worker_count))


def _select_compute_dtype(bfloat16: bool | None, device: torch.device) -> torch.dtype:
    is_requested = device.type != "cpu" if bfloat16 is None else bfloat16
    return torch.bfloat16 if is_requested and supports_bfloat16(device) else torch.float32


def _should_compile(recipe: Recipe, device: torch.device, activation_bytes: int) -> bool:
    if recipe.execution.compile and not has_compiler():
        raise OptionError(
            "execution.compile = true needs a C++ compiler (g++, or the one that CXX names) and"
            " Python's headers; install them, or remove that setting"
        )
    if recipe.execution.compile is not None:
        return recipe.execution.compile
    if os.environ.get(COMPILE_VARIABLE) == "0" or not recipe.algorithm_settings.HAS_STATIC_SHAPES:
        return False
    saved_seconds = _estimate_saved_seconds(recipe, COST_MODELS[device.type], activation_bytes)
    return saved_seconds >= COMPILE_SECONDS and has_compiler()


def _estimate_saved_seconds(recipe: Recipe, model: CostModel, activation_bytes: int) -> float:
    """Estimate how much less time the recipe's eager work would take if it were compiled."""
    settings, rollout_size = recipe.algorithm_settings, recipe.rollout_size
    gradient_step_count = settings.count_gradient_steps(rollout_size)
    update_bytes = (
        gradient_step_count * settings.count_minibatch_steps(rollout_size) * activation_bytes
    )
    arithmetic_seconds = update_bytes / model.activation_bytes_per_second
    overhead_seconds = (
        gradient_step_count * model.gradient_step_seconds
        + recipe.rollout_steps * model.acting_step_seconds
    )
    if recipe.steps is None:
        update_count = 60 * (recipe.minutes or 0) / (arithmetic_seconds + overhead_seconds)
    else:
        update_count = recipe.steps / rollout_size
    return update_count * (
        model.saved_overhead_fraction * overhead_seconds
        + model.saved_arithmetic_fraction * arithmetic_seconds
    )
