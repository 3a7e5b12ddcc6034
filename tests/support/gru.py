"""Random arguments for a GRU scan, and a scan's results with their gradients."""

from typing import NamedTuple

import torch
from torch import Tensor


class ScanArguments(NamedTuple):
    """The arguments of `rnn.scan_gru`."""

    input_gates: Tensor
    weights: Tensor
    biases: Tensor
    row_indices: Tensor
    initial_state: Tensor | None
    resets: Tensor | None


def make_scan_arguments(
    step_count, sequence_count, width, direction_count=1, is_stateful=True, device="cpu"
):
    """Return shuffled rows, of which a quarter are omitted. A stateful scan has resets too."""
    torch.manual_seed(0)
    shape, row_count = (step_count, sequence_count), step_count * sequence_count
    with torch.device(device):
        return ScanArguments(
            torch.randn(row_count, direction_count * 3 * width),
            torch.randn(direction_count, 3 * width, width) / width**0.5,
            torch.randn(direction_count, 3 * width),
            torch.randperm(row_count).view(shape).where(torch.rand(shape) < 0.75, -1),
            torch.randn(sequence_count, direction_count * width) if is_stateful else None,
            torch.rand(shape) < 0.2 if is_stateful else None,
        )


def make_state_grads(states):
    """Return a fixed gradient for `states` that differs between all elements."""
    return torch.arange(states.numel(), device=states.device).sin().view(states.shape)


def run_scan_with_gradients(scan, arguments):
    """Return the states, the final state, and the gradients of the first three arguments."""
    leaves = [tensor.detach().requires_grad_() for tensor in arguments[:3]]
    states, final_state = scan(*leaves, *arguments[3:])
    return states, final_state, *torch.autograd.grad(states, leaves, make_state_grads(states))
