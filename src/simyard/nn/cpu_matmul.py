"""Matrix products and linear layers, computed by native kernels where those are faster than torch.

The kernels suit many rows and small weights, and fuse the bias, the ReLU and the whole backward
pass. They skip the zeros that a ReLU leaves in activations and gradients. Unlike torch's MKL, they
use AVX-512 on AMD processors too.
"""

from typing import Any

import torch
from torch import Tensor, nn

from simyard import _kernels
from simyard.nn.custom_ops import define_operator, to_row_major_array

_IS_AMD = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
# Below this multiplication count, the overhead of a call, about 20 microseconds, exceeds the
# kernels' gain. That gain is larger where MKL leaves AVX-512 unused.
MIN_NATIVE_MULTIPLICATIONS = 2e6 if _IS_AMD and "avx512" in _kernels.get_simd_levels() else 8e6
MIN_NATIVE_COLUMNS = 4  # Fewer output columns leave most vector lanes unused.
IDENTITY_SLOPE = 1.0  # the `negative_slope` of a layer without an activation
# On Arm, torch's BLAS may use matrix units, and nothing shows that the kernels are faster.
HAS_FAST_KERNELS = "avx2" in _kernels.get_simd_levels()


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right`, for matrices that need no gradient."""
    if not _should_use_kernels(left, right.shape[1]):
        return left @ right
    return _product_operator(left, right, 1.0, None, 1.0, IDENTITY_SLOPE)


def add_matrix_product(
    base: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float = 1
) -> Tensor:
    """Compute `beta * base + alpha * (left @ right)`, for matrices that need no gradient."""
    if not _should_use_kernels(left, right.shape[1]):
        return base.addmm(left, right, beta=beta, alpha=alpha)
    return _product_operator(left, right, alpha, base, beta, IDENTITY_SLOPE)


def apply_linear(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    negative_slope: float = IDENTITY_SLOPE,
    has_relu_inputs: bool = False,
) -> Tensor:
    """Compute `nn.functional.linear`, and then a leaky ReLU with `negative_slope` >= 0.

    Set `has_relu_inputs` only if `inputs` are a ReLU's outputs. Their gradient is then unspecified
    where they are 0, because that ReLU discards it.
    """
    if not _should_use_kernels(inputs, weight.shape[0]):
        return apply_relu_(nn.functional.linear(inputs, weight, bias), negative_slope)
    rows = inputs.flatten(end_dim=-2)
    if torch.is_grad_enabled():
        rows = _NativeLinear.apply(rows, weight, bias, negative_slope, has_relu_inputs)
    else:
        rows = _product_operator(rows, weight.T, 1.0, bias, 1.0, negative_slope)
    return rows if inputs.ndim == 2 else rows.view(*inputs.shape[:-1], weight.shape[0])


def apply_relu_(rows: Tensor, negative_slope: float) -> Tensor:
    """Apply a ReLU in place, or a leaky ReLU if `negative_slope` is nonzero."""
    if negative_slope == IDENTITY_SLOPE:
        return rows
    return nn.functional.leaky_relu_(rows, negative_slope) if negative_slope else rows.relu_()


class Linear(nn.Linear):
    """An `nn.Linear` that computes its output with `apply_linear`."""

    def forward(self, input: Tensor, negative_slope: float = IDENTITY_SLOPE) -> Tensor:
        """Apply the layer to the last axis of `input`, and then a leaky ReLU if one is given."""
        return apply_linear(input, self.weight, self.bias, negative_slope)


def _should_use_kernels(left: Tensor, column_count: int) -> bool:
    element_count: int | torch.SymInt = left.numel()  # symbolic if it depends on traced data
    return (
        HAS_FAST_KERNELS
        and left.is_cpu
        and (
            isinstance(element_count, torch.SymInt)
            or element_count * column_count >= MIN_NATIVE_MULTIPLICATIONS
        )
        and column_count >= MIN_NATIVE_COLUMNS
        and left.ndim > 1
        and left.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.get_num_threads() == 1  # The kernels use only the calling thread.
        and not torch.compiler.is_exporting()
    )


class _NativeLinear(torch.autograd.Function):
    """A linear layer with an optional leaky ReLU. Each pass is one operator."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        negative_slope: float,
        has_relu_inputs: bool,
    ) -> Tensor:
        outputs = _product_operator(rows, weight.T, 1.0, bias, 1.0, negative_slope)
        ctx.negative_slope, ctx.has_relu_inputs = negative_slope, has_relu_inputs
        ctx.save_for_backward(rows, weight, None if negative_slope == IDENTITY_SLOPE else outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, outputs = ctx.saved_tensors
        needs_input_grads, _, needs_bias_grad, *_ = ctx.needs_input_grad
        (grads,) = gradients
        if torch.is_grad_enabled():  # With `create_graph`, the gradients must be differentiable.
            if outputs is not None:
                grads = grads.where(outputs > 0, grads * ctx.negative_slope)
            input_grads, weight_grad, bias_grad = grads @ weight, grads.T @ rows, grads.sum(0)
        else:
            input_grads, weight_grad, bias_grad = _linear_backward_operator(
                rows,
                weight,
                grads,
                outputs,
                ctx.negative_slope,
                ctx.has_relu_inputs,
                needs_input_grads,
            )
        return (
            input_grads if needs_input_grads else None,
            weight_grad,
            bias_grad if needs_bias_grad else None,
            None,
            None,
        )


def _allocate_product(left: Tensor, right: Tensor, *_: object) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[1])


def _compute_product(
    left: Tensor,
    right: Tensor,
    scale: float,
    addend: Tensor | None,
    addend_scale: float,
    negative_slope: float,
) -> Tensor:
    """Compute `leaky_relu(scale * left @ right + addend_scale * addend)`."""
    output = _allocate_product(left, right)
    is_transposed = right.stride(1) != 1
    _kernels.compute_product(
        to_row_major_array(left),
        to_row_major_array(right.T if is_transposed else right),
        is_transposed,
        scale,
        to_row_major_array(addend),
        addend_scale,
        negative_slope,
        output.numpy(),
    )
    return output


def _allocate_linear_grads(
    inputs: Tensor,
    weight: Tensor,
    output_grads: Tensor,
    outputs: Tensor | None,
    negative_slope: float,
    has_relu_inputs: bool,
    needs_input_grads: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        inputs.new_empty(inputs.shape if needs_input_grads else 0),
        weight.new_empty(weight.shape),
        weight.new_empty(weight.shape[0]),
    )


def _backpropagate_linear(
    inputs: Tensor,
    weight: Tensor,
    output_grads: Tensor,
    outputs: Tensor | None,
    negative_slope: float,
    has_relu_inputs: bool,
    needs_input_grads: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the inputs, the weight and the bias."""
    input_grads, weight_grad, bias_grad = _allocate_linear_grads(
        inputs, weight, output_grads, outputs, negative_slope, has_relu_inputs, needs_input_grads
    )
    _kernels.backpropagate_linear(
        to_row_major_array(inputs),
        to_row_major_array(weight),
        to_row_major_array(output_grads),
        to_row_major_array(outputs),
        negative_slope,
        has_relu_inputs,
        input_grads.numpy() if needs_input_grads else None,
        weight_grad.numpy(),
        bias_grad.numpy(),
    )
    return input_grads, weight_grad, bias_grad


_product_operator = define_operator("product", _allocate_product, _compute_product)
_linear_backward_operator = define_operator(
    "linear_backward", _allocate_linear_grads, _backpropagate_linear
)
