"""Differentiable operators for the fused CPU kernels over sets, in float32.

native/kernels/set_layers.hpp describes the layers and the layout of their parameter matrices.
"""

from typing import Any

import torch
from torch import Tensor

from simyard import _kernels
from simyard.nn.custom_ops import define_operator, to_row_major_array
from simyard.nn.packing import CompactBatch


def attend_sets(
    sets: CompactBatch,
    inputs: Tensor,
    parameters: Tensor,
    queries: Tensor,
    addend_rows: Tensor,
    addends: Tensor,
    head_count: int,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each set's attention output, and each row's embedding and attention weights."""
    results: tuple[Tensor, Tensor, Tensor] = _SetAttention.apply(
        sets.set_indices,
        inputs.float(),
        parameters,
        queries.float(),
        addend_rows,
        addends.float(),
        head_count,
        negative_slope,
    )
    return results


def decode_sets(
    sets: CompactBatch,
    inputs: tuple[Tensor, Tensor, Tensor],
    parameters: Tensor,
    set_biases: Tensor,
    hidden_layer_count: int,
    negative_slope: float,
) -> Tensor:
    """Return the decoder's output for each row. The second of `inputs` gets no gradient."""
    needs_gradient = torch.is_grad_enabled()
    arguments: tuple[Any, ...] = (
        sets.set_indices,
        *(rows.float() for rows in inputs),
        parameters,
        set_biases.float(),
        hidden_layer_count,
        negative_slope,
        needs_gradient,
    )
    if not needs_gradient:
        return _decoder_operator(*arguments)[0]
    outputs: Tensor = _SetDecoder.apply(*arguments)
    return outputs


class _SetAttention(torch.autograd.Function):
    """Takes the arguments of `_attend_sets`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        *layer_tensors, _, _, ctx.negative_slope = arguments
        outputs, embeddings, weights = _attention_operator(*arguments)
        ctx.save_for_backward(*layer_tensors, embeddings, weights)
        return outputs, embeddings, weights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments: list[Any] = [*ctx.saved_tensors, *gradients, ctx.negative_slope]
        parameter_grads, query_grads, addend_grads = _attention_backward_operator(*arguments)
        return None, None, parameter_grads, query_grads, None, addend_grads, None, None


class _SetDecoder(torch.autograd.Function):
    """Takes the arguments of `_decode_sets`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, hidden_layer_count, negative_slope, _ = arguments
        outputs, activations = _decoder_operator(*arguments)
        ctx.settings = hidden_layer_count, negative_slope
        ctx.save_for_backward(*tensors, activations)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments: list[Any] = [*ctx.saved_tensors, *gradients, *ctx.settings]
        first_grads, third_grads, *other_grads = _decoder_backward_operator(*arguments)
        return None, first_grads, None, third_grads, *other_grads, None, None, None


def _to_arrays(*tensors: Tensor) -> Any:
    return [to_row_major_array(tensor) for tensor in tensors]


def _allocate_attention_outputs(
    set_indices: Tensor,
    inputs: Tensor,
    parameters: Tensor,
    queries: Tensor,
    addend_rows: Tensor,
    addends: Tensor,
    head_count: int,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    row_count = inputs.shape[0]
    return (
        inputs.new_empty(queries.shape),
        inputs.new_empty(row_count, queries.shape[1]),
        inputs.new_empty(row_count, head_count),
    )


def _attend_sets(
    set_indices: Tensor,
    inputs: Tensor,
    parameters: Tensor,
    queries: Tensor,
    addend_rows: Tensor,
    addends: Tensor,
    head_count: int,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs, the embeddings and the attention weights."""
    tensors = set_indices, inputs, parameters, queries, addend_rows, addends
    results = _allocate_attention_outputs(*tensors, head_count, negative_slope)
    arguments: list[Any] = [*_to_arrays(*tensors, *results), negative_slope]
    _kernels.attend_sets(*arguments)
    return results


def _allocate_attention_grads(
    set_indices: Tensor,
    inputs: Tensor,
    parameters: Tensor,
    queries: Tensor,
    addend_rows: Tensor,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        parameters.new_empty(parameters.shape),
        queries.new_empty(queries.shape),
        queries.new_empty(addend_rows.shape[0], queries.shape[1]),
    )


def _backpropagate_set_attention(
    set_indices: Tensor,
    inputs: Tensor,
    parameters: Tensor,
    queries: Tensor,
    addend_rows: Tensor,
    embeddings: Tensor,
    weights: Tensor,
    output_grads: Tensor,
    embedding_grads: Tensor,
    weight_grads: Tensor,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the parameters, the queries and the addends."""
    tensors = set_indices, inputs, parameters, queries, addend_rows
    grads = _allocate_attention_grads(*tensors)
    arrays = _to_arrays(
        *tensors, embeddings, weights, output_grads, embedding_grads, weight_grads, *grads
    )
    arguments: list[Any] = [*arrays, negative_slope]
    _kernels.backpropagate_set_attention(*arguments)
    return grads


def _allocate_decoder_outputs(
    set_indices: Tensor,
    first_inputs: Tensor,
    second_inputs: Tensor,
    third_inputs: Tensor,
    parameters: Tensor,
    set_biases: Tensor,
    hidden_layer_count: int,
    negative_slope: float,
    saves_activations: bool,
) -> tuple[Tensor, Tensor]:
    row_count = first_inputs.shape[0]
    activation_row_count = hidden_layer_count * row_count if saves_activations else 0
    return (
        parameters.new_empty(row_count),
        parameters.new_empty(activation_row_count, parameters.shape[1]),
    )


def _decode_sets(
    set_indices: Tensor,
    first_inputs: Tensor,
    second_inputs: Tensor,
    third_inputs: Tensor,
    parameters: Tensor,
    set_biases: Tensor,
    hidden_layer_count: int,
    negative_slope: float,
    saves_activations: bool,
) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the hidden activations or an empty matrix."""
    inputs, settings = (
        (first_inputs, second_inputs, third_inputs),
        (hidden_layer_count, negative_slope),
    )
    outputs, activations = _allocate_decoder_outputs(
        set_indices, *inputs, parameters, set_biases, *settings, saves_activations
    )
    _kernels.decode_sets(
        to_row_major_array(set_indices),
        _to_arrays(*inputs),
        to_row_major_array(parameters),
        to_row_major_array(set_biases),
        outputs.numpy(),
        activations.numpy() if saves_activations else None,
        *settings,
    )
    return outputs, activations


def _allocate_decoder_grads(
    set_indices: Tensor,
    first_inputs: Tensor,
    second_inputs: Tensor,
    third_inputs: Tensor,
    parameters: Tensor,
    set_biases: Tensor,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        parameters.new_empty(first_inputs.shape),
        parameters.new_empty(third_inputs.shape),
        parameters.new_empty(parameters.shape),
        parameters.new_empty(set_biases.shape),
    )


def _backpropagate_set_decoder(
    set_indices: Tensor,
    first_inputs: Tensor,
    second_inputs: Tensor,
    third_inputs: Tensor,
    parameters: Tensor,
    set_biases: Tensor,
    activations: Tensor,
    output_grads: Tensor,
    hidden_layer_count: int,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of the first and third inputs, the parameters and the set biases."""
    inputs = first_inputs, second_inputs, third_inputs
    grads = _allocate_decoder_grads(set_indices, *inputs, parameters, set_biases)
    first_grads, third_grads, parameter_grads, set_bias_grads = (grad.numpy() for grad in grads)
    _kernels.backpropagate_set_decoder(
        to_row_major_array(set_indices),
        _to_arrays(*inputs),
        to_row_major_array(parameters),
        to_row_major_array(activations),
        to_row_major_array(output_grads),
        (first_grads, None, third_grads),
        parameter_grads,
        set_bias_grads,
        hidden_layer_count,
        negative_slope,
    )
    return grads


_attention_operator = define_operator("set_attention", _allocate_attention_outputs, _attend_sets)
_attention_backward_operator = define_operator(
    "set_attention_backward", _allocate_attention_grads, _backpropagate_set_attention
)
_decoder_operator = define_operator("set_decoder", _allocate_decoder_outputs, _decode_sets)
_decoder_backward_operator = define_operator(
    "set_decoder_backward", _allocate_decoder_grads, _backpropagate_set_decoder
)
