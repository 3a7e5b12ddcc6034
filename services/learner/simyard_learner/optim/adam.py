"""Gradient clipping and Adam's update, in one native call on a CPU, or by torch's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from simyard import _kernels

NATIVE_DEVICE_TYPES = {"cpu"}


class AdamParameter(NamedTuple):
    """A parameter, its offset in the concatenated gradient, and its state."""

    offset: int
    weight: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class AdamOptions(NamedTuple):
    """The constants of an update."""

    beta1: float
    beta2: float
    epsilon: float
    max_gradient_norm: float


def create_adam_step(
    parameters: Sequence[AdamParameter],
    options: AdamOptions,
    learning_rate: Tensor,
    gradient_size: int,
) -> Callable[[Tensor], Tensor]:
    """Return a function that takes the concatenated gradient, and returns its unclipped norm.

    The gradient may include other optimizers' parameters, which count toward the norm.
    """
    is_native = learning_rate.device.type in NATIVE_DEVICE_TYPES and all(
        parameter.weight.dtype == torch.float32 and parameter.weight.is_contiguous()
        for parameter in parameters
    )
    create_step = _create_native_step if is_native else _create_torch_step
    return create_step(parameters, options, learning_rate, gradient_size)


def clip_gradient(gradient: Tensor, norm: Tensor, max_norm: float, out: Tensor) -> None:
    """Write `gradient`, whose L2 norm is `norm`, to `out` with a norm of at most `max_norm`."""
    torch.mul(gradient, max_norm / norm.clamp(min=max_norm), out=out)


def _create_native_step(
    parameters: Sequence[AdamParameter],
    options: AdamOptions,
    learning_rate: Tensor,
    gradient_size: int,
) -> Callable[[Tensor], Tensor]:
    arrays: list[Any] = [
        (parameter.offset, *[tensor.view(-1).numpy() for tensor in parameter[1:]])
        for parameter in parameters
    ]
    step = _kernels.AdamStep(arrays, gradient_size, options.beta1, options.beta2, options.epsilon)
    rate, norm = learning_rate.numpy(), learning_rate.new_zeros(())
    norm_array = norm.numpy()

    def apply_gradient(gradient: Tensor) -> Tensor:
        norm_array[()] = step.apply(gradient.numpy(), float(rate), options.max_gradient_norm)
        return norm.clone()

    return apply_gradient


def _create_torch_step(
    parameters: Sequence[AdamParameter],
    options: AdamOptions,
    learning_rate: Tensor,
    gradient_size: int,
) -> Callable[[Tensor], Tensor]:
    clipped_gradient = learning_rate.new_zeros(gradient_size)
    gradients = [
        clipped_gradient.narrow(0, offset, weight.numel()).view(weight.shape)
        for offset, weight, *_ in parameters
    ]

    def apply_gradient(gradient: Tensor) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(gradient)
        clip_gradient(gradient, norm, options.max_gradient_norm, clipped_gradient)
        adam(
            [parameter.weight for parameter in parameters],
            gradients,
            [parameter.exp_avg for parameter in parameters],
            [parameter.exp_avg_sq for parameter in parameters],
            [],
            [parameter.step for parameter in parameters],
            fused=True,
            amsgrad=False,
            beta1=options.beta1,
            beta2=options.beta2,
            lr=learning_rate,
            weight_decay=0,
            eps=options.epsilon,
            maximize=False,
        )
        return norm

    return apply_gradient
