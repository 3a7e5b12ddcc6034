"""The LSTM's native kernels and its torch implementation, against `nn.LSTM`."""

import pytest
import torch
from torch.testing import assert_close

from simyard.nn import lstm


def run_reference(module, inputs, resets, initial_state):
    state, outputs = initial_state[None].chunk(2, dim=2), []
    for step_inputs, step_resets in zip(inputs.unflatten(0, resets.shape), resets, strict=True):
        state = [tensor * ~step_resets[:, None] for tensor in state]
        output, state = module(step_inputs[None], state)
        outputs.append(output[0])
    return torch.cat(outputs), torch.cat(state, dim=2)[0].detach()


def assert_matches_reference(step_count, sequence_count, input_size, width):
    torch.manual_seed(0)
    module = torch.nn.LSTM(input_size, width)
    inputs = torch.randn(step_count * sequence_count, input_size, requires_grad=True)
    resets = torch.rand(step_count, sequence_count) < 0.3
    arguments = module, inputs, resets, torch.randn(sequence_count, 2 * width)
    output_grads = torch.randn(len(inputs), width)
    actual, expected = lstm.run_lstm(*arguments), run_reference(*arguments)
    assert_close(actual, expected)
    actual_grads, expected_grads = (
        torch.autograd.grad(outputs, [inputs, *module.parameters()], output_grads)
        for outputs, _ in (actual, expected)
    )
    assert_close(actual_grads, expected_grads, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        assert_close(lstm.run_lstm(*arguments), expected)


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (5, 101, 7, 19), (3, 10, 96, 96)])
def test_native_scan_matches_torch_lstm(sizes, kernel_simd_level):
    assert_matches_reference(*sizes)


def test_unrolled_scan_matches_torch_lstm(monkeypatch):
    monkeypatch.setattr(lstm, "NATIVE_DEVICE_TYPES", set())
    assert_matches_reference(5, 11, 7, 19)
