"""How step time and peak memory scale at ten times the usual size, relative to the output size."""

import math
from collections.abc import Iterator
from typing import Any

import simyard
from benchmarks import interface_matrix, interfaces

Size = tuple[int, dict[str, Any]]  # the env count and the env options


def build_battle_options(count: int) -> dict[str, Any]:
    """Return the options of a battle with `count` marines on each side."""
    sides = {"allies": [10, 16], "enemies": [22, 16]}
    groups = {
        side: [{"unit": "marine", "count": count, "at": position}]
        for side, position in sides.items()
    }
    return {"map": {"like": "3m", **groups}}


def build_allocation_options(agents: int, tasks: int) -> dict[str, Any]:
    """Return the options of an allocation env with the given numbers of agents and tasks."""
    return {"agents": agents, "tasks": tasks}


CASES: list[tuple[str, str, Size, Size]] = [
    ("snake", "envs", (4096, {}), (40_960, {})),
    ("snake", "cells", (256, {}), (256, {"width": 60, "height": 50})),
    ("battle/2s3z", "envs", (512, {}), (5120, {})),
    ("battle/custom", "units", (16, build_battle_options(8)), (16, build_battle_options(80))),
    ("capcoal", "envs", (128, {}), (1280, {})),
    (
        "capcoal",
        "agents and tasks",
        (128, build_allocation_options(6, 15)),
        (128, build_allocation_options(60, 150)),
    ),
    ("delivcoal", "envs", (256, {}), (2560, {})),
    (
        "delivcoal",
        "agents and tasks",
        (32, build_allocation_options(3, 5)),
        (32, build_allocation_options(30, 50)),
    ),
    ("moba/1v1", "envs", (512, {}), (5120, {})),
    ("moba/5v5", "envs", (256, {}), (2560, {})),
]


def measure_step_cost(env_id: str, size: Size) -> tuple[float, ...]:
    """Return a step's output bytes, the seconds to zero as many, its seconds, and its peak MB."""
    env_count, options = size
    with simyard.make(env_id, num_envs=env_count, **options) as env:
        recording = interface_matrix.record_actions(
            env, options, "", math.inf
        )  # the same step count at both sizes
    rate, peak_mb = interface_matrix.measure_in_subprocess(interfaces.replay_in_process, recording)
    step_bytes = env_count * sum(field.row_bytes for field in env.spec.step_fields)
    return step_bytes, 1 / interface_matrix.measure_fill_rate(step_bytes), env_count / rate, peak_mb


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row of growth factors for each of CASES."""
    yield (
        "env",
        "multiplied by 10",
        "bytes per step",
        "time to zero those bytes",
        "time per step",
        "peak memory",
    )
    for env_id, dimension, base_size, large_size in CASES:
        pairs = zip(
            measure_step_cost(env_id, base_size), measure_step_cost(env_id, large_size), strict=True
        )
        yield env_id, dimension, *(f"{after / before:.3g}x" for before, after in pairs)
