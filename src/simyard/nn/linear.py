"""Linear layers with orthogonal initialization, and the ReLU stacks that are built from them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from simyard.nn.cpu_matmul import IDENTITY_SLOPE, Linear, apply_relu_

__all__ = [
    "LOGITS_GAIN",
    "RELU_GAIN",
    "Float32Linear",
    "LinearReluStack",
    "apply_relu_",
    "make_linear",
    "make_output_linear",
]

RELU_GAIN = math.sqrt(2)
LOGITS_GAIN = 0.01  # Makes the initial policy nearly uniform.


class Float32Linear(Linear):
    """A linear layer that ignores autocast. bfloat16 is too coarse for values and logits."""

    def forward(self, input: Tensor, negative_slope: float = IDENTITY_SLOPE) -> Tensor:
        """Apply the layer to the last axis of `input`, in float32."""
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(input, negative_slope)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float(), negative_slope)


def make_linear(input_size: int, output_size: int, gain: float = RELU_GAIN) -> nn.Linear:
    """Create a hidden layer with orthogonal weights scaled by `gain`, and zero biases."""
    return _initialize_orthogonal(Linear(input_size, output_size), gain)


def make_output_linear(input_size: int, output_size: int, gain: float) -> nn.Linear:
    """Create a layer like `make_linear` that always computes in float32."""
    return _initialize_orthogonal(Float32Linear(input_size, output_size), gain)


class LinearReluStack(nn.Module):
    """Linear layers between consecutive `widths`, each followed by a ReLU."""

    def __init__(self, widths: Sequence[int], negative_slope: float = 0) -> None:
        super().__init__()
        self._negative_slope = negative_slope
        self.layers = nn.ModuleList(make_linear(*pair) for pair in pairwise(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layers to the last axis of `inputs`."""
        rows = inputs.flatten(end_dim=-2)  # An in-place ReLU on a view would cost a copy.
        for layer in self.layers:
            rows = layer(rows, self._negative_slope)
        return rows if inputs.ndim == 2 else rows.view(*inputs.shape[:-1], rows.shape[1])


def _initialize_orthogonal(layer: nn.Linear, gain: float) -> nn.Linear:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
