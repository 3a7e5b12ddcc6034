"""PPO's return normalization, value loss variants and dead agents' values."""

import pytest
import torch
from torch.testing import assert_close

from simyard.policies.base import Policy, PolicyOutput
from simyard.policies.layers import build_categoricals
from simyard_learner.algorithms.base import TrainingState
from simyard_learner.algorithms.ppo import Ppo, PpoData, PpoSettings, compute_value_losses
from tests.support.algorithms import build_context, collect_rollout
from tests.support.team_env import TeamEnv


class UnitValuePolicy(Policy):
    """Acts uniformly, and gives every agent the value 1."""

    def __init__(self):
        super().__init__(TeamEnv(1).spec)
        self.value = torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, hidden_state):
        logits = {head: torch.zeros(mask.shape) for head, mask in inputs.masks.items()}
        values = self.value.expand(inputs.alive.shape)
        return PolicyOutput(build_categoricals(logits, inputs.masks), values, hidden_state)


def build_ppo_and_rollout(policy, **settings):
    """Return one-step TD learning, and an episode that terminates and one that is truncated."""
    env = TeamEnv(2)
    settings = PpoSettings(gamma=0.5, gae_lambda=0, **settings)
    rollout = collect_rollout([env], policy, 3)
    rollout.reward.zero_()
    return Ppo(settings, build_context(env.spec, policy, 3)), rollout


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.25, 9.0, 16.0]),
        # The first value has moved 1.5 toward its target, of which only 0.5 counts.
        ({"value_clip": 0.5}, [2.25, 9.0, 16.0]),
        ({"huber_delta": 1.0}, [0.25, 5.0, 7.0]),
        ({"value_clip": 0.5, "huber_delta": 1.0}, [2.0, 5.0, 7.0]),
    ],
)
def test_value_losses_hand_computed(settings, expected):
    data = PpoData(*[None] * 7)._replace(returns=torch.full((3,), 2.0), values=torch.zeros(3))
    losses = compute_value_losses(torch.tensor([1.5, -1.0, 6.0]), data, PpoSettings(**settings))
    assert losses.tolist() == expected


def test_return_normalization_hand_computed():
    ppo, rollout = build_ppo_and_rollout(UnitValuePolicy(), normalize_returns=True)
    statistics = {"returns/mean": 10.0, "returns/variance": 4.0, "returns/update_count": 1.0}
    ppo.load_state_dict({key: torch.tensor(value) for key, value in statistics.items()}, True)
    data = ppo.prepare_rollout(rollout, TrainingState(0, 0))[0].data

    # The value 1 stands for 10 + 2 = 12. Of the 14 living agents' steps, 10 bootstrap, also from a
    # truncation, for a return of 6, and 4 end in a death or a termination, for a return of 0.
    returns = torch.tensor([[6.0, 6.0], [6.0, 6.0], [0.0, 6.0]])
    assert_close(data.advantages[..., 0], returns - 12)
    batch_mean, batch_mean_square = 60 / 14, 360 / 14
    mean = (10 + batch_mean) / 2
    variance = (104 + batch_mean_square) / 2 - mean**2
    assert_close(data.returns[..., 0], (returns - mean) / variance**0.5)
    assert ppo.state_dict()["returns/variance"].item() == pytest.approx(variance)


def test_dead_agent_critic_is_bootstrapped_from_and_trained():
    policy = UnitValuePolicy()
    policy.predicts_dead_agent_values = True
    ppo, rollout = build_ppo_and_rollout(policy, epochs=1)
    data = ppo.prepare_rollout(rollout, TrainingState(0, 0))[0].data
    assert data.returns[..., 2].tolist() == [[0.5, 0.5], [0.5, 0.5], [0.0, 0.5]]
    # Of all 18 agent steps, 3 terminate with the error 1, and the others have the error 0.5.
    value_loss = ppo.update(rollout, TrainingState(0, 0))["value"]
    assert value_loss == pytest.approx((3 + 15 * 0.25) / 18)
