"""Adam, Muon and gradient clipping, against torch's optimizers and independent values."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from simyard_learner.distributed.thread_pool import ThreadPool
from simyard_learner.execution.executor import Executor
from simyard_learner.optim import adam, muon
from simyard_learner.optim.optimizer import Optimizer, OptimizerSettings


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 50), nn.Linear(50, 8), nn.Conv2d(2, 3, 2))


def apply_random_gradients(network, settings, executor=None, indices=range(6)):
    """Take three steps, and return the gradients and their reported norms."""
    update = Optimizer(settings, network, executor or Executor()).create_update(indices)
    size = sum(list(network.parameters())[index].numel() for index in indices)
    gradients = torch.randn(3, size, generator=torch.Generator().manual_seed(1))
    return gradients, [update(gradient) for gradient in gradients]


@pytest.mark.parametrize(
    ("kind", "reference_class"), [("adam", torch.optim.Adam), ("rmsprop", torch.optim.RMSprop)]
)
@pytest.mark.parametrize("native_device_types", [{"cpu"}, set()], ids=["native", "torch"])
def test_update_rule_with_clipping_matches_torch(
    kind, reference_class, native_device_types, monkeypatch
):
    monkeypatch.setattr(adam, "NATIVE_DEVICE_TYPES", native_device_types)
    network, expected = build_network(), build_network()
    gradients, norms = apply_random_gradients(
        network, OptimizerSettings(kind=kind, learning_rate=0.1, epsilon=0.01, max_gradient_norm=38)
    )
    parameters = list(expected.parameters())
    reference = reference_class(parameters, 0.1, eps=0.01)
    for gradient, norm in zip(gradients, norms, strict=True):
        segments = gradient.split([parameter.numel() for parameter in parameters])
        for parameter, segment in zip(parameters, segments, strict=True):
            parameter.grad = segment.view_as(parameter).clone()
        assert_close(norm, nn.utils.clip_grad_norm_(parameters, 38))
        reference.step()
    assert_close(network.state_dict(), expected.state_dict())


def test_unselected_parameters_do_not_move():
    network = build_network()
    initial = copy.deepcopy(network)
    apply_random_gradients(
        network, OptimizerSettings(muon_rate=0.1, muon_decay=0.5), indices=[2, 3]
    )
    pairs = zip(network.parameters(), initial.parameters(), strict=True)
    assert [not new.equal(old) for new, old in pairs] == [False, False, True, True, False, False]


def test_muon_matches_torch_within_bfloat16_rounding():
    network, expected = build_network(), build_network()
    settings = OptimizerSettings(muon_rate=0.1, muon_decay=0.2, max_gradient_norm=1e9)
    gradients, _ = apply_random_gradients(network, settings, indices=[0])
    reference = torch.optim.Muon([expected[0].weight], 0.1, weight_decay=0.2)
    for gradient in gradients:
        expected[0].weight.grad = gradient.view(50, 20)
        reference.step()
    assert_close(network[0].weight, expected[0].weight, atol=5e-3, rtol=0)


def test_batched_and_threaded_muon_match_sequential(monkeypatch):
    settings = OptimizerSettings(muon_rate=0.1, muon_decay=0.2)
    expected, threaded, batched = (build_network() for _ in range(3))
    monkeypatch.setitem(muon.MAX_BATCHED_SIZES, "cpu", 0)
    apply_random_gradients(expected, settings)
    apply_random_gradients(threaded, settings, Executor(thread_pool=ThreadPool(2), shard_count=2))
    monkeypatch.setitem(muon.MAX_BATCHED_SIZES, "cpu", 512)
    apply_random_gradients(batched, settings)
    assert_close(threaded.state_dict(), expected.state_dict(), atol=0, rtol=0)
    assert_close(batched.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(20, 50), (20, 24)])
def test_orthogonalization_preserves_singular_vectors_and_equalizes_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    projected = left.T @ muon.orthogonalize_matrices(matrix) @ right.T
    assert_close(projected, projected.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < projected.diag().min() <= projected.diag().max() < 1.25


def test_muon_weight_decay_applies_with_zero_gradient():
    weight = torch.ones(2, 3)
    step = muon.MuonStep([(weight, torch.zeros(2, 3), torch.zeros(2, 3))], 0.2, Executor())
    step.apply(torch.tensor(0.5))
    assert_close(weight, torch.full((2, 3), 0.9))
