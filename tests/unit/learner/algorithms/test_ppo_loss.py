"""PPO's loss terms and their gradients, against values computed by hand."""

import math

import pytest
import torch

from simyard.policies.base import Policy, PolicyInput, PolicyOutput
from simyard.policies.layers import build_categoricals
from simyard_learner.algorithms.ppo import Ppo, PpoData, PpoRollout, PpoSettings
from simyard_learner.data.minibatch import Minibatch
from tests.support.algorithms import build_context
from tests.support.team_env import TeamEnv

ENTROPY = 0.6730117  # -0.6 ln 0.6 - 0.4 ln 0.4


class ConstantPolicy(Policy):
    """Selects action 0 with probability 0.6 and action 1 with 0.4, when action 2 is masked."""

    def __init__(self):
        super().__init__(TeamEnv(1).spec)
        self.logits = torch.nn.Parameter(torch.tensor([math.log(0.6), math.log(0.4), 5.0]))

    def forward(self, inputs, hidden_state):
        logits = self.logits.expand(*inputs.alive.shape, -1)
        distributions = build_categoricals({"action": logits}, inputs.masks)
        return PolicyOutput(distributions, torch.ones(inputs.alive.shape), hidden_state)


def compute_loss(
    old_probabilities, advantages, is_alive=(True,), entropy_weight=0.0, value_target=1.0
):
    """Return the loss, its gradient for action 0's logit, and the metrics of one step per env."""
    shape = (1, len(advantages), 1)

    def to_column(values):
        return torch.tensor(values).view(shape)

    alive, zeros = to_column(is_alive), torch.zeros(shape)
    no_flags = torch.zeros(shape[:2], dtype=torch.bool)
    masks = {"action": torch.tensor([True, True, False]).expand(*shape, 3)}
    data = PpoData(
        inputs=PolicyInput({}, masks, alive, no_flags),
        active=alive,
        actions={"action": zeros.long()},
        log_probs=to_column(old_probabilities).log(),
        advantages=to_column(advantages),
        returns=zeros + value_target,
        outcomes=None,
    )
    policy = ConstantPolicy()
    ppo = Ppo(PpoSettings(clip=0.2, value_weight=0.5), build_context(TeamEnv(1).spec, policy, 1))
    minibatch = Minibatch(torch.arange(len(advantages))[:, None])
    statistics = torch.tensor([1 / sum(is_alive), 1 / sum(is_alive), 0, 1])
    rollout = PpoRollout(data, {}, torch.tensor(entropy_weight))
    loss, metrics = ppo.compute_loss(rollout, minibatch, statistics)
    (gradient,) = torch.autograd.grad(loss, policy.logits)
    return loss.item(), gradient[0].item(), {name: value.item() for name, value in metrics.items()}


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected_loss", "expected_gradient"),
    [
        # Where the ratio is not clipped, the gradient is -advantage * ratio * (1 - 0.6).
        (1.1, 2.0, -2.2, -0.88),
        (1.5, 2.0, -2.4, 0.0),
        (1.5, -2.0, 3.0, 1.2),
        (0.6, 2.0, -1.2, -0.48),
        (0.6, -2.0, 1.6, 0.0),
    ],
)
def test_clipped_surrogate_matches_hand_computed(
    ratio, advantage, expected_loss, expected_gradient
):
    loss, gradient, _ = compute_loss([0.6 / ratio], [advantage])
    assert (loss, gradient) == pytest.approx((expected_loss, expected_gradient), abs=1e-5)


def test_entropy_bonus_ignores_masked_action():
    loss, gradient, metrics = compute_loss([0.6], [0.0], entropy_weight=0.5)
    assert metrics["entropy"] == pytest.approx(ENTROPY)
    assert loss == pytest.approx(-0.5 * ENTROPY)
    assert gradient == pytest.approx(0.0486558, abs=1e-6)  # 0.5 * 0.6 * (ln 0.6 + ENTROPY)


def test_loss_sums_weighted_terms_over_rows():
    loss, _, metrics = compute_loss(
        old_probabilities=[0.4, 0.6, 0.1],
        advantages=[2.0, -1.0, 100.0],
        is_alive=[True, True, False],
        entropy_weight=0.1,
        value_target=4.0,
    )
    expected_metrics = {
        "policy": (-2.4 + 1.0) / 2,
        "value": 9.0,
        "entropy": ENTROPY,
        "kl": (0.5 - math.log(1.5)) / 2,
        "clipped": 0.5,
    }
    assert metrics == pytest.approx(expected_metrics, abs=1e-5)
    assert loss == pytest.approx(-0.7 + 0.5 * 9.0 - 0.1 * ENTROPY, abs=1e-5)
