"""The sequential part of a GRU as two operators: C++ on a CPU, and Triton on an NVIDIA GPU.

Arguments are shaped as in `rnn.scan_gru`. A matrix with a row for each input row or sequence holds
the directions side by side.
"""

import functools
import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from simyard import _kernels
from simyard.nn.custom_ops import define_operator, to_row_major_array

MAX_TRITON_WIDTH = 128  # Wider weights do not fit in a multiprocessor's shared memory.
MIN_TRITON_CAPABILITY = (8, 0)  # the first with bfloat16 tensor cores
TRITON_ACTIVATION_COUNT = 5  # those of the CPU's kernel, and the previous state


def has_fused_scan(weights: Tensor) -> bool:
    """Return whether `run_fused_scan` supports the device, dtype and width of `weights`."""
    if weights.dtype != torch.float32 or torch.compiler.is_exporting():
        return False
    if weights.is_cuda:
        return weights.shape[2] <= MAX_TRITON_WIDTH and _can_run_triton(weights.device)
    return weights.is_cpu


def run_fused_scan(
    input_gates: Tensor,
    weights: Tensor,
    biases: Tensor,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Compute `rnn.scan_gru`. On a GPU, the products use the dtype of `input_gates`."""
    if input_gates.is_cpu:
        input_gates = input_gates.float()
    if initial_state is not None:
        initial_state = initial_state.detach().float()
    arguments = input_gates, weights, biases, row_indices, initial_state, resets
    if torch.is_grad_enabled():
        states, final_state = _FusedScan.apply(*arguments)
    else:
        states, final_state, _ = _scan_operator(*arguments, False)
    return states, final_state


@functools.cache
def _can_run_triton(device: torch.device) -> bool:
    # Triton builds its launcher with the first of these C compilers, and with Python's headers.
    has_c_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return (
        has_c_compiler
        and Path(sysconfig.get_path("include"), "Python.h").is_file()
        and importlib.util.find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= MIN_TRITON_CAPABILITY
    )


class _FusedScan(torch.autograd.Function):
    """Connects the two operators. Neither the initial nor the final state has a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        input_gates: Tensor,
        weights: Tensor,
        biases: Tensor,
        row_indices: Tensor,
        initial_state: Tensor | None,
        resets: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        states, final_state, activations = _scan_operator(
            input_gates, weights, biases, row_indices, initial_state, resets, True
        )
        ctx.save_for_backward(weights, row_indices, initial_state, resets, states, activations)
        ctx.gate_dtype = input_gates.dtype
        ctx.mark_non_differentiable(final_state)
        ctx.set_materialize_grads(False)
        return states, final_state

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        weights, row_indices, initial_state, resets, states, activations = ctx.saved_tensors
        grads = _scan_backward_operator(
            gradients[0],
            weights,
            ctx.gate_dtype,
            row_indices,
            initial_state,
            resets,
            states,
            activations,
        )
        return *grads, None, None, None


def _allocate_states(
    input_gates: Tensor,
    weights: Tensor,
    biases: Tensor,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    row_count, state_width = input_gates.shape[0], weights.shape[0] * weights.shape[2]
    activation_count = _kernels.GRU_ACTIVATION_COUNT if weights.is_cpu else TRITON_ACTIVATION_COUNT
    return (
        weights.new_empty(row_count, state_width),
        weights.new_empty(row_indices.shape[1], state_width),
        weights.new_empty(row_count if saves_activations else 0, activation_count * state_width),
    )


def _scan_on_cpu(
    input_gates: Tensor,
    weights: Tensor,
    biases: Tensor,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the state after each row, the final states, and the backward pass's activations."""
    states, final_state, activations = _allocate_states(
        input_gates, weights, biases, row_indices, initial_state, resets, saves_activations
    )
    _kernels.scan_gru(
        to_row_major_array(input_gates),
        to_row_major_array(weights.flatten(0, 1)),
        to_row_major_array(biases),
        to_row_major_array(row_indices),
        to_row_major_array(initial_state),
        to_row_major_array(resets),
        states.numpy(),
        final_state.numpy(),
        activations.numpy() if saves_activations else None,
    )
    return states, final_state, activations


def _allocate_grads(
    state_grads: Tensor, weights: Tensor, gate_dtype: torch.dtype, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        weights.new_empty(state_grads.shape[0], 3 * state_grads.shape[1], dtype=gate_dtype),
        weights.new_empty(weights.shape),
        weights.new_empty(weights.shape[:2]),
    )


def _backpropagate_on_cpu(
    state_grads: Tensor,
    weights: Tensor,
    gate_dtype: torch.dtype,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
    states: Tensor,
    activations: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the input gates, the weights and the biases."""
    input_gate_grads, weight_grads, bias_grads = _allocate_grads(state_grads, weights, gate_dtype)
    _kernels.backpropagate_gru(
        to_row_major_array(state_grads),
        to_row_major_array(weights.flatten(0, 1)),
        to_row_major_array(row_indices),
        to_row_major_array(initial_state),
        to_row_major_array(resets),
        to_row_major_array(states),
        to_row_major_array(activations),
        input_gate_grads.numpy(),
        weight_grads.flatten(0, 1).numpy(),
        bias_grads.numpy(),
    )
    return input_gate_grads, weight_grads, bias_grads


def _scan_on_gpu(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    from simyard.nn import gru_triton

    return gru_triton.scan_gru(*arguments)


def _backpropagate_on_gpu(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    from simyard.nn import gru_triton

    return gru_triton.backpropagate_gru(*arguments)


_scan_operator = define_operator("gru_scan", _allocate_states, _scan_on_cpu, _scan_on_gpu)
_scan_backward_operator = define_operator(
    "gru_scan_backward", _allocate_grads, _backpropagate_on_cpu, _backpropagate_on_gpu
)
