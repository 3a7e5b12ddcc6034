"""A single-layer LSTM whose state resets within a sequence. On a CPU, each pass is one kernel."""

from typing import Any

import torch
from torch import Tensor, nn

from simyard import _kernels
from simyard.nn.cpu_matmul import apply_linear
from simyard.nn.custom_ops import define_operator, to_row_major_array

NATIVE_DEVICE_TYPES = {"cpu"}


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, resets: Tensor, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs of `lstm`, shaped [steps x sequences, width], and its final state.

    `inputs` is shaped [steps x sequences, input size]. The state is zeroed before each step at
    which the bool `resets`, shaped [steps, sequences], is true. A state is shaped
    [sequences, 2 x width], holds the output followed by the cell, and has no gradient.
    """
    input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
    bias, initial_state = input_bias + hidden_bias, initial_state.detach()
    has_kernel = inputs.device.type in NATIVE_DEVICE_TYPES and bias.dtype == torch.float32
    if not has_kernel or torch.compiler.is_exporting():
        input_gates = apply_linear(inputs, input_weight, bias)
        return _scan_in_torch(input_gates, hidden_weight, resets, initial_state)
    weight = torch.cat([input_weight, hidden_weight], dim=1)
    arguments = inputs.float(), weight, resets, initial_state, bias
    if torch.is_grad_enabled():
        outputs, final_state = _NativeScan.apply(*arguments)
    else:
        outputs, final_state, _ = _scan_operator(*arguments, False)
    return outputs, final_state


def _scan_in_torch(
    input_gates: Tensor, weight: Tensor, resets: Tensor, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    output, cell = initial_state.chunk(2, dim=1)
    outputs = []
    steps = zip(torch.unflatten(input_gates, 0, resets.shape), ~resets[..., None], strict=True)
    for step_gates, continues in steps:
        gates = torch.addmm(step_gates, output * continues, weight.T).to(cell.dtype)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell * continues + input_gate.sigmoid() * candidate.tanh()
        output = output_gate.sigmoid() * cell.tanh()
        outputs.append(output)
    return torch.cat(outputs), torch.cat([output, cell], dim=1).detach()


class _NativeScan(torch.autograd.Function):
    """Connects the forward and backward operators."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, resets: Tensor, state: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        outputs, final_state, activations = _scan_operator(
            inputs, weight, resets, state, bias, True
        )
        ctx.save_for_backward(inputs, weight, resets, state, outputs, activations)
        ctx.mark_non_differentiable(final_state)
        return outputs, final_state

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, resets, state, outputs, activations = ctx.saved_tensors
        input_grads, weight_grad, bias_grad = _backward_operator(
            inputs, weight, resets, state, outputs, activations, gradients[0]
        )
        return input_grads, weight_grad, None, None, bias_grad


def _allocate_outputs(
    inputs: Tensor,
    weight: Tensor,
    resets: Tensor,
    initial_state: Tensor,
    bias: Tensor,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    row_count, width = inputs.shape[0], weight.shape[0] // 4
    activation_width = _kernels.LSTM_ACTIVATION_COUNT * width
    return (
        inputs.new_empty(row_count, width),
        inputs.new_empty(initial_state.shape),
        inputs.new_empty(row_count if saves_activations else 0, activation_width),
    )


def _scan_on_cpu(
    inputs: Tensor,
    weight: Tensor,
    resets: Tensor,
    initial_state: Tensor,
    bias: Tensor,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs, the final state, and the backward pass's activations."""
    arguments = inputs, weight, resets, initial_state, bias
    outputs, final_state, activations = _allocate_outputs(*arguments, saves_activations)
    _kernels.scan_lstm(
        to_row_major_array(inputs),
        to_row_major_array(weight),
        to_row_major_array(resets),
        to_row_major_array(initial_state),
        to_row_major_array(bias),
        outputs.numpy(),
        final_state.numpy(),
        activations.numpy() if saves_activations else None,
    )
    return outputs, final_state, activations


def _allocate_grads(inputs: Tensor, weight: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return (
        inputs.new_empty(inputs.shape),
        weight.new_empty(weight.shape),
        weight.new_empty(weight.shape[0]),
    )


def _backpropagate_on_cpu(
    inputs: Tensor,
    weight: Tensor,
    resets: Tensor,
    initial_state: Tensor,
    outputs: Tensor,
    activations: Tensor,
    output_grads: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the inputs, the weight and the bias."""
    input_grads, weight_grad, bias_grad = _allocate_grads(inputs, weight)
    _kernels.backpropagate_lstm(
        to_row_major_array(inputs),
        to_row_major_array(weight),
        to_row_major_array(resets),
        to_row_major_array(initial_state),
        to_row_major_array(outputs),
        to_row_major_array(activations),
        to_row_major_array(output_grads),
        input_grads.numpy(),
        weight_grad.numpy(),
        bias_grad.numpy(),
    )
    return input_grads, weight_grad, bias_grad


_scan_operator = define_operator("lstm_scan", _allocate_outputs, _scan_on_cpu)
_backward_operator = define_operator("lstm_scan_backward", _allocate_grads, _backpropagate_on_cpu)
