"""The CPU operators that encode and pool an entity table. They skip its absent rows.

native/kernels/entity_mlp.hpp describes the arguments.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simyard import _kernels
from simyard.nn.custom_ops import define_operator, to_row_major_array

MAX_Z_SCORE = 5.0  # standard deviations


def encode_table(
    table: Tensor,
    vocabulary_sizes: list[int],
    statistics: Tensor,
    layers: Sequence[nn.Linear],
    addends: Tensor | None,
    member_width: int,
) -> tuple[Tensor, Tensor]:
    """Apply `layers`, each with a ReLU, and return the fields of `entities.EncodedSets`."""
    parameters = torch.cat(
        [matrix for layer in layers for matrix in (layer.weight.T, layer.bias[None])]
    )
    addends = statistics.new_empty(0, parameters.shape[1]) if addends is None else addends.float()
    arguments = table, vocabulary_sizes, statistics, parameters, len(layers), addends, member_width
    if torch.is_grad_enabled():
        pooled, members = _NativeEncoder.apply(*arguments)
    else:
        pooled, members, _ = _encode_operator(*arguments, False)
    return pooled, members


class _NativeEncoder(torch.autograd.Function):
    """Connects the forward and backward operators."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        table, ctx.vocabulary_sizes, statistics, parameters, ctx.layer_count, addends, _ = arguments
        operator_arguments: list[Any] = [*arguments, True]  # saves the activations
        pooled, members, activations = _encode_operator(*operator_arguments)
        ctx.addend_count = addends.shape[0]
        ctx.save_for_backward(table, statistics, parameters, pooled, activations)
        return pooled, members

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        table, statistics, parameters, pooled, activations = ctx.saved_tensors
        pooled_grads, member_grads = gradients
        parameter_grads, addend_grads = _backward_operator(
            parameters,
            ctx.addend_count,
            table,
            ctx.vocabulary_sizes,
            statistics,
            ctx.layer_count,
            pooled,
            activations,
            pooled_grads,
            member_grads,
        )
        return None, None, None, parameter_grads, None, addend_grads, None


def _allocate_outputs(
    table: Tensor,
    vocabulary_sizes: list[int],
    statistics: Tensor,
    parameters: Tensor,
    layer_count: int,
    addends: Tensor,
    member_width: int,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    (set_count, max_size, _), width = table.shape, parameters.shape[1]
    return (
        parameters.new_empty(set_count, width),
        parameters.new_empty(set_count, max_size, member_width),
        parameters.new_empty(layer_count * set_count * max_size if saves_activations else 0, width),
    )


def _encode_on_cpu(
    table: Tensor,
    vocabulary_sizes: list[int],
    statistics: Tensor,
    parameters: Tensor,
    layer_count: int,
    addends: Tensor,
    member_width: int,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pooled sets, the members, and the backward pass's activations."""
    arguments = table, vocabulary_sizes, statistics, parameters, layer_count, addends, member_width
    pooled, members, activations = _allocate_outputs(*arguments, saves_activations)
    _kernels.encode_entities(
        to_row_major_array(table.flatten(0, 1)),
        vocabulary_sizes,
        to_row_major_array(statistics),
        MAX_Z_SCORE,
        to_row_major_array(parameters),
        layer_count,
        to_row_major_array(addends),
        pooled.numpy(),
        members.flatten(0, 1).numpy(),
        activations.numpy() if saves_activations else None,
    )
    return pooled, members, activations


def _allocate_grads(parameters: Tensor, addend_count: int, *_: object) -> tuple[Tensor, Tensor]:
    return (
        parameters.new_empty(parameters.shape),
        parameters.new_empty(addend_count, parameters.shape[1]),
    )


def _backpropagate_on_cpu(
    parameters: Tensor,
    addend_count: int,
    table: Tensor,
    vocabulary_sizes: list[int],
    statistics: Tensor,
    layer_count: int,
    pooled: Tensor,
    activations: Tensor,
    pooled_grads: Tensor,
    member_grads: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the parameters and of the addends."""
    parameter_grads, addend_grads = _allocate_grads(parameters, addend_count)
    _kernels.backpropagate_entities(
        to_row_major_array(table.flatten(0, 1)),
        vocabulary_sizes,
        to_row_major_array(statistics),
        MAX_Z_SCORE,
        to_row_major_array(parameters),
        layer_count,
        to_row_major_array(pooled),
        to_row_major_array(activations),
        to_row_major_array(pooled_grads),
        to_row_major_array(member_grads.flatten(0, 1)),
        parameter_grads.numpy(),
        addend_grads.numpy(),
    )
    return parameter_grads, addend_grads


_encode_operator = define_operator("entity_mlp", _allocate_outputs, _encode_on_cpu)
_backward_operator = define_operator("entity_mlp_backward", _allocate_grads, _backpropagate_on_cpu)
