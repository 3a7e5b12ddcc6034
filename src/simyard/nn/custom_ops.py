"""Registers native kernels as torch operators, which tracing and compilation treat as opaque."""

from collections.abc import Callable
from typing import Any, cast, overload

import torch
from torch import Tensor

from simyard.specs import Array


def define_operator[Kernel: Callable[..., Any]](
    name: str,
    allocate_outputs: Callable[..., Any],
    cpu_kernel: Kernel,
    cuda_kernel: Callable[..., Any] | None = None,
) -> Kernel:
    """Define the operator `simyard::name`, which has no gradient, and return it.

    `allocate_outputs` takes the arguments of `cpu_kernel`, and returns uninitialized outputs.
    `torch.library.custom_op` is slower per call, and its first call imports TorchDynamo.
    """
    qualified_name = f"simyard::{name}"
    torch.library.define(qualified_name, torch.library.infer_schema(cpu_kernel, mutates_args=()))
    torch.library.impl(qualified_name, "cpu", cpu_kernel)
    if cuda_kernel:
        torch.library.impl(qualified_name, "cuda", cuda_kernel)
    torch.library.register_fake(qualified_name, allocate_outputs)
    return cast(Kernel, getattr(torch.ops.simyard, name).default)


@overload
def to_row_major_array(tensor: Tensor) -> Array: ...
@overload
def to_row_major_array(tensor: None) -> None: ...
def to_row_major_array(tensor: Tensor | None) -> Array | None:
    """Return the values of `tensor` with a contiguous last axis, copying them only if needed."""
    if tensor is None:
        return None
    return (tensor if tensor.stride(-1) == 1 else tensor.contiguous()).numpy(force=True)
