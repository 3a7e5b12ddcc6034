"""The action distributions, against torch.distributions and their sampling frequencies."""

import pytest
import torch
from torch.testing import assert_close

from simyard.nn.distributions import DiagonalGaussian, MaskedCategorical
from simyard.policies.base import select_actions

LARGEST_NOISE = 1 - 2.0**-24


def create_noise_grid(count):
    return ((torch.arange(count) + 0.5) / count)[:, None]


def test_categorical_matches_torch_on_legal_choices():
    logits = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    mask = torch.tensor([True, False, True, True]).expand(5, 4)
    distribution = MaskedCategorical(logits, mask)
    expected = torch.distributions.Categorical(logits=logits[:, [0, 2, 3]])
    assert_close(distribution.log_prob(torch.full((5,), 2)), expected.log_prob(torch.tensor(1)))
    assert_close(distribution.entropy(), expected.entropy())
    assert_close(distribution.mode(), torch.tensor([0, 2, 3])[expected.mode])


def test_categorical_sample_frequencies_equal_probabilities():
    logits = torch.tensor([0.2, 0.9, 0.5, 0.3]).log().expand(1000, 4)
    distribution = MaskedCategorical(logits, torch.tensor([True, False, True, True]))
    assert distribution.sample(create_noise_grid(1000)).bincount().tolist() == [200, 0, 500, 300]


@pytest.mark.parametrize(("noise", "expected"), [(0.0, 1), (LARGEST_NOISE, 2)])
def test_extreme_noise_selects_legal_choice(noise, expected):
    distribution = MaskedCategorical(torch.zeros(1, 4), torch.tensor([False, True, True, False]))
    assert distribution.sample(torch.tensor([[noise]])) == expected


def test_gaussian_matches_torch():
    mean, actions = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    log_std = torch.tensor([-1.0, 0, 0.5])
    distribution, expected = (
        DiagonalGaussian(mean, log_std),
        torch.distributions.Normal(mean, log_std.exp()),
    )
    assert_close(distribution.log_prob(actions), expected.log_prob(actions).sum(-1))
    assert_close(distribution.entropy(), expected.entropy().sum(-1))
    assert distribution.mode().equal(mean)


def test_gaussian_samples_have_its_moments_and_are_finite():
    distribution = DiagonalGaussian(torch.tensor([3.0]), torch.tensor([2.0]).log())
    samples = distribution.sample(create_noise_grid(10_000))
    assert (samples.mean(), samples.std()) == pytest.approx((3, 2), abs=1e-3)
    assert distribution.sample(torch.tensor([[0.0], [LARGEST_NOISE]])).isfinite().all()


def test_each_head_consumes_its_own_noise_columns():
    distributions = {
        "force": DiagonalGaussian(torch.zeros(1, 2), torch.zeros(2)),
        "gear": MaskedCategorical(torch.zeros(1, 4), torch.ones(4, dtype=torch.bool)),
    }
    actions = select_actions(distributions, torch.tensor([[0.5, 0.8413447, 0.3]]))
    assert_close(actions, {"force": torch.tensor([[0.0, 1.0]]), "gear": torch.tensor([1])})
