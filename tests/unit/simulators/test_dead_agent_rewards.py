"""`EnvSpec.rewards_dead_agents`, against the rewards that dead agents receive in random play."""

import numpy as np
import pytest

import simyard
from simyard.wire.batches import build_spec_message, read_spec

ROUNDING_TOLERANCE = 1e-4
# A small team that both wins and loses with random actions.
ARMIES = {
    "allies": [{"unit": "marine", "at": [15, y]} for y in (14, 15, 16, 17)],
    "enemies": [{"unit": "marine", "at": [17, y]} for y in (15, 16)],
}
DELIVERY = {"energy": 1}
# For each env, options under which agents die and no reward term is shared.
INDIVIDUAL_OPTIONS = {
    "battle/custom": {"map": {"limit": 100, **ARMIES}, "team_weight": 0, "reward_win": 0},
    "delivcoal": DELIVERY
    | {"time_cost": 0, "search_cost": 0, "served_reward": 0, "success_reward": 0},
}


def measure_largest_dead_reward(env):
    """Return the largest magnitude of a reward for a step that its agent began dead."""
    step, dead_rewards = env.reset(), []
    for _ in range(150):
        was_dead = ~step.alive
        step = env.step(env.sample_actions())
        dead_rewards.append(step.reward[was_dead])
    return np.abs(np.concatenate(dead_rewards)).max()


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("battle/custom", {}),
        ("battle/custom", {"reward_approach": 1, "reward_death_penalty": 1}),
        ("battle/custom", {"reward_death_value": 50, "reward_regeneration": True}),
        ("battle/custom", {"reward_only_positive": False, "reward_negative_scale": 0}),
        ("battle/custom", {"reward_only_positive": False}),
        ("battle/custom", {"team_weight": 0.5}),
        ("battle/custom", {"reward_win": 1}),
        ("battle/custom", {"reward_defeat": -1}),
        ("battle/custom", {"reward_health_gap": 1}),
        ("battle/custom", {"reward_sparse": True}),
        ("battle/custom", {"reward_form": "global"}),
        ("battle/custom", {"reward_form": "local"}),
        ("delivcoal", {}),
        ("delivcoal", {"idle_penalty": 1, "sweep_reward": 1}),
        ("delivcoal", {"time_cost": 1}),
        ("delivcoal", {"search_cost": 1}),
        ("delivcoal", {"served_reward": 1}),
        ("delivcoal", {"success_reward": 1, "tasks": 1}),
    ],
    ids=str,
)
def test_spec_declares_whether_dead_agents_are_rewarded(env_id, options):
    with simyard.make(env_id, num_envs=64, **INDIVIDUAL_OPTIONS[env_id] | options) as env:
        is_rewarded = measure_largest_dead_reward(env) > ROUNDING_TOLERANCE
        assert env.spec.rewards_dead_agents == is_rewarded
        assert read_spec(build_spec_message(env.spec)).rewards_dead_agents == is_rewarded
