"""An MLP over a square binary window, scalars and embeddings, with a fused kernel for a CPU.

native/kernels/window_mlp.hpp describes how the kernel avoids the first layer's dense product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simyard import _kernels
from simyard.nn import cpu_matmul
from simyard.nn.cpu_matmul import IDENTITY_SLOPE
from simyard.nn.custom_ops import define_operator, to_row_major_array
from simyard.nn.embedding import EmbeddingSum

MIN_FUSED_ROWS = 32  # With fewer, packing the weights costs more than the kernel saves.


class WindowInputs(NamedTuple):
    """The inputs of the first layer."""

    windows: Tensor  # [rows, side x side], each 0 or 1
    scalars: Tensor | None  # [rows, n]
    embedding_indices: Tensor  # [rows, m], with no repeat within a row

    def build_dense_inputs(self) -> Tensor:
        """Concatenate the windows and the scalars, in the dtype that a linear layer computes in."""
        device_type = self.windows.device.type
        has_autocast = torch.is_autocast_enabled(device_type)
        dtype = torch.get_autocast_dtype(device_type) if has_autocast else torch.float32
        if self.scalars is None:
            return self.windows.to(dtype)
        return torch.cat([self.windows.to(dtype), self.scalars.to(dtype)], dim=1)


def should_fuse_layers(inputs: WindowInputs) -> bool:
    """Return whether `apply_fused_layers` supports `inputs`, and is faster than torch for them."""
    return (
        cpu_matmul.HAS_FAST_KERNELS
        and inputs.windows.is_cpu
        and not torch.compiler.is_exporting()
        and inputs.windows.dtype == torch.uint8
        and inputs.windows.shape[0] >= MIN_FUSED_ROWS
        and not torch.is_autocast_enabled("cpu")
        and torch.get_num_threads() == 1  # The kernel uses only the calling thread.
    )


def apply_fused_layers(
    inputs: WindowInputs,
    embeddings: EmbeddingSum,
    hidden_layers: Sequence[nn.Module],
    negative_slope: float,
    output_layer: nn.Module | None = None,
) -> Tensor:
    """Apply the linear `hidden_layers`, each followed by a leaky ReLU, and then `output_layer`.

    The first layer takes the dense inputs, and its output includes the sum of the embeddings.
    """
    windows, scalars, embedding_indices = inputs
    if scalars is None:
        scalars = torch.empty(windows.shape[0], 0)
    layers = [*hidden_layers, output_layer] if output_layer else hidden_layers
    parameters: list[Any] = [embeddings.weight]
    for layer in layers:
        parameters += [layer.weight, layer.bias]
    tensors = windows, scalars, embedding_indices.int()
    slopes = negative_slope, IDENTITY_SLOPE if output_layer else negative_slope
    if not torch.is_grad_enabled():
        return _forward_operator(*tensors, parameters, *slopes, False)[0]
    outputs: Tensor = _FusedLayers.apply(*tensors, slopes, *parameters)
    return outputs


class _FusedLayers(torch.autograd.Function):
    """Takes the three input tensors, the two negative slopes as a tuple, and the parameters."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        windows, scalars, indices, ctx.slopes, *parameters = arguments
        slope, output_slope = ctx.slopes
        outputs, activations = _forward_operator(
            windows, scalars, indices, parameters, slope, output_slope, True
        )
        ctx.save_for_backward(windows, scalars, indices, outputs, activations, *parameters)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        windows, scalars, indices, outputs, activations, *parameters = ctx.saved_tensors
        slope, output_slope = ctx.slopes
        (grads,) = gradients
        flat_grads = _backward_operator(
            windows, scalars, indices, parameters, slope, output_slope, outputs, activations, grads
        )
        return None, None, None, None, *_split_by_parameter(flat_grads, parameters)


def _split_by_parameter(flat_grads: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    segments = torch.split(flat_grads, [parameter.numel() for parameter in parameters])
    return [
        segment.view(parameter.shape)
        for segment, parameter in zip(segments, parameters, strict=True)
    ]


def _allocate_outputs(
    windows: Tensor,
    scalars: Tensor,
    embedding_indices: Tensor,
    parameters: list[Tensor],
    negative_slope: float,
    output_negative_slope: float,
    keeps_activations: bool,
) -> tuple[Tensor, Tensor]:
    row_count, layer_count = windows.shape[0], len(parameters) // 2
    activation_row_count = (layer_count - 1) * row_count if keeps_activations else 0
    return (
        scalars.new_empty(row_count, parameters[-1].shape[0]),
        scalars.new_empty(activation_row_count, parameters[0].shape[1]),
    )


def _apply_layers(
    windows: Tensor,
    scalars: Tensor,
    embedding_indices: Tensor,
    parameters: list[Tensor],
    negative_slope: float,
    output_negative_slope: float,
    keeps_activations: bool,
) -> tuple[Tensor, Tensor]:
    """Return the last layer's outputs and, if `keeps_activations`, the other layers' outputs."""
    slopes = negative_slope, output_negative_slope
    outputs, activations = _allocate_outputs(
        windows, scalars, embedding_indices, parameters, *slopes, keeps_activations
    )
    _kernels.apply_window_mlp(
        to_row_major_array(windows),
        to_row_major_array(scalars),
        to_row_major_array(embedding_indices),
        [to_row_major_array(parameter) for parameter in parameters],
        *slopes,
        outputs.numpy(),
        activations.numpy() if keeps_activations else None,
    )
    return outputs, activations


def _allocate_grads(
    windows: Tensor, scalars: Tensor, indices: Tensor, parameters: list[Tensor], *_: object
) -> Tensor:
    return scalars.new_empty(sum(parameter.numel() for parameter in parameters))


def _backpropagate_layers(
    windows: Tensor,
    scalars: Tensor,
    embedding_indices: Tensor,
    parameters: list[Tensor],
    negative_slope: float,
    output_negative_slope: float,
    outputs: Tensor,
    activations: Tensor,
    output_grads: Tensor,
) -> Tensor:
    """Return the concatenated gradients of `parameters`."""
    flat_grads = _allocate_grads(windows, scalars, embedding_indices, parameters)
    _kernels.backpropagate_window_mlp(
        to_row_major_array(windows),
        to_row_major_array(scalars),
        to_row_major_array(embedding_indices),
        [to_row_major_array(parameter) for parameter in parameters],
        negative_slope,
        output_negative_slope,
        to_row_major_array(outputs),
        to_row_major_array(activations),
        to_row_major_array(output_grads),
        [grad.numpy() for grad in _split_by_parameter(flat_grads, parameters)],
    )
    return flat_grads


_forward_operator = define_operator("window_mlp", _allocate_outputs, _apply_layers)
_backward_operator = define_operator("window_mlp_backward", _allocate_grads, _backpropagate_layers)
