"""The statistics of correlated exploration noise."""

from dataclasses import replace

import pytest
import torch
from scipy.stats import multivariate_normal, norm

from simyard.nn.distributions import DiagonalGaussian
from simyard.policies.base import Policy, PolicyInput, PolicyOutput
from simyard.policies.layers import build_categoricals
from simyard.specs import Field
from simyard_learner.collection.correlated_noise import CorrelatedNoisePolicy
from tests.support.team_env import AGENT_COUNT, F32, TeamEnv

SPEC = replace(TeamEnv(1).spec, controls=(Field("force", F32, (AGENT_COUNT, 1)),))
SHAPE = (1, 4000, AGENT_COUNT)


class StandardNormalPolicy(Policy):
    """Samples discrete actions uniformly, and the continuous one from a standard normal."""

    def __init__(self):
        super().__init__(SPEC)
        self.log_std = torch.nn.Parameter(torch.zeros(1), requires_grad=False)

    def forward(self, inputs, hidden_state):
        logits = {head: torch.zeros(mask.shape) for head, mask in inputs.masks.items()}
        distributions = build_categoricals(logits, inputs.masks)
        distributions["force"] = DiagonalGaussian(torch.zeros(*SHAPE, 1), self.log_std)
        return PolicyOutput(distributions, torch.zeros(SHAPE), hidden_state)


@pytest.mark.parametrize(("step_limit", "expected_correlation"), [(25, 0.8), (24, 0.0)])
def test_noise_is_correlated_and_keeps_action_distributions(step_limit, expected_correlation):
    behavior = CorrelatedNoisePolicy(StandardNormalPolicy(), [], step_limit)
    masks = {head: torch.ones(*SHAPE, size, dtype=bool) for head, size in SPEC.heads.items()}
    inputs = PolicyInput(
        {}, masks, torch.ones(SHAPE, dtype=bool), torch.zeros(SHAPE[:2], dtype=bool)
    )
    hidden_state, actions = behavior.create_hidden_state(SHAPE[1]), []
    generator = torch.Generator().manual_seed(0)
    for _ in range(25):
        noise = torch.rand(*SHAPE, behavior.noise_size, generator=generator)
        step_actions, _, hidden_state = behavior(inputs, hidden_state, noise)
        actions.append(step_actions)

    forces, guesses = (
        torch.stack([step[head].flatten() for step in actions[-2:]]) for head in ("force", "guess")
    )
    assert forces.corrcoef()[0, 1] == pytest.approx(expected_correlation, abs=0.03)
    assert forces[-1].std() == pytest.approx(1, abs=0.03)
    # Choice 0 is sampled when the normal noise is below the quantile of that choice's probability.
    probability = 1 / SPEC.heads["guess"]
    noise_pair = multivariate_normal(cov=[[1, expected_correlation], [expected_correlation, 1]])
    repeat_probability = noise_pair.cdf([norm.ppf(probability)] * 2)
    assert (guesses[-1] == 0).float().mean() == pytest.approx(probability, abs=0.015)
    assert (guesses == 0).all(0).float().mean() == pytest.approx(repeat_probability, abs=0.015)
