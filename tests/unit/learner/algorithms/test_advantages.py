"""GAE, compared with hand-computed values."""

import pytest
import torch

from simyard_learner.algorithms.advantages import (
    Transitions,
    compute_discounted_sums,
    compute_gae,
    fill_dead_agent_values,
)
from simyard_learner.algorithms.reward_transforms import RewardTransform


def run_gae(
    reward,
    value,
    next_value,
    gamma,
    gae_lambda,
    terminated=(),
    truncated=(),
    elapsed=None,
):
    def to_column(values):
        return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)

    def to_step_mask(steps):
        return torch.tensor([[step in steps] for step in range(len(reward))])

    ones = [1] * len(reward)
    transitions = Transitions(
        rewards=to_column(reward),
        values=to_column(value),
        next_values=to_column(next_value),
        elapsed=to_column(elapsed or ones)[..., 0],
        terminated=to_step_mask(terminated),
        truncated=to_step_mask(truncated),
    )
    return pytest.approx(compute_gae(transitions, gamma, gae_lambda).flatten().tolist())


def test_gae_discounts_td_errors_by_gamma_lambda():
    # TD errors: 1 + 0.5 x 4 - 2 = 1;  2 + 0.5 x 6 - 4 = 1;  3 + 0.5 x 10 - 6 = 2.
    assert run_gae([1, 2, 3], [2, 4, 6], [4, 6, 10], 0.5, 0.5) == [1 + 1.5 / 4, 1 + 2 / 4, 2]


def test_gae_with_lambda_one_equals_discounted_return():
    assert run_gae([2, 4], [0, 0], [0, 0], 0.25, 1) == [3, 4]


def test_gae_does_not_propagate_across_termination():
    assert run_gae([1, 100], [3, 0], [0, 0], 0.9, 1, terminated=[0]) == [-2, 100]


def test_gae_bootstraps_truncation_and_ignores_next_episode():
    assert run_gae([1, 100], [0, 0], [10, 0], 0.9, 1, truncated=[0]) == [10, 100]


def test_gae_discounts_by_elapsed_game_time():
    assert run_gae([0, 0, 8], [0, 0, 0], [0, 0, 0], 0.5, 1, elapsed=[3, 0, 1]) == [1, 8, 8]


def test_dead_agents_get_mean_alive_value_only_if_rewarded():
    value = torch.tensor([[2.0, 99, 4], [5, 6, 7]])
    alive = torch.tensor([[1, 0, 1], [0, 0, 0]]) > 0
    assert fill_dead_agent_values(value, alive, rewards_dead_agents=True).tolist() == [
        [2, 3, 4],
        [0, 0, 0],
    ]
    assert fill_dead_agent_values(value, alive, rewards_dead_agents=False).tolist() == [
        [2, 0, 4],
        [0, 0, 0],
    ]


@pytest.mark.parametrize("step_count", [1, 2, 3, 4, 5, 7, 8, 9, 16, 100])
def test_discounted_sums_match_sequential_recurrence(step_count):
    generator = torch.Generator().manual_seed(0)
    terms, decays = (torch.rand(step_count, 4, size, generator=generator) for size in (3, 1))
    expected = terms.clone()
    for step in reversed(range(step_count - 1)):
        expected[step] += decays[step] * expected[step + 1]
    torch.testing.assert_close(compute_discounted_sums(terms, decays), expected)


def test_reward_transform_matches_hand_computed():
    transform = RewardTransform(*torch.tensor([4, 0.5, 0.1]))
    rewards, terminated = torch.tensor([[[-2.0, 2], [-2, 2]]]), torch.tensor([[True, False]])
    expected = torch.tensor(
        [[[-0.4, 0], [-0.1, 0.1]]]
    )  # with the cost, the first team has -6 and 2
    torch.testing.assert_close(transform.transform_rewards(rewards, terminated), expected)
