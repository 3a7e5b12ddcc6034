"""The choice of env groups and overlap for a round trip."""

import pytest
import torch

from simyard_learner.training.execution_plan import CostModel, ExecutionPlan
from simyard_learner.training.latency_plan import choose_collection_plan
from tests.support.execution import build_small_recipe

MODEL = CostModel(1e9, 0, 0, 0, 0)
PLAN = ExecutionPlan(torch.float32, False, 1, 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("variant", "work_ms", "round_trip_ms", "env_groups", "expected"),
    [
        ("window", 5, 1, None, (1, False)),
        # Steps take 15.5, 13.0, 12.2 and 11.75 ms with one to four groups, and 11.0 at best.
        ("window", 5, 10, None, (4, True)),
        ("window", 100, 10, None, (1, False)),  # 110.5 ms, against 101 with two groups
        ("window", 40, 10, None, (2, False)),  # 41 ms: the groups hide the whole round trip
        ("window", 5, 10, 1, (1, True)),
        ("avi", 5, 10, None, (4, False)),
    ],
)
def test_collection_plan_hand_computed(variant, work_ms, round_trip_ms, env_groups, expected):
    execution = {"env_groups": env_groups, "hide_latency": True}
    recipe = build_small_recipe(variant, num_envs=100, execution=execution)
    activation_bytes = work_ms * 20_000  # 100 envs at half a gradient's cost
    plan = choose_collection_plan(recipe, PLAN, MODEL, activation_bytes, round_trip_ms / 1000)
    assert plan == expected
