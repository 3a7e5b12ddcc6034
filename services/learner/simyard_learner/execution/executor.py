"""The device, precision and compilation mode with which a run executes its tensor functions."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import nn

from simyard_learner.distributed.thread_pool import ThreadPool
from simyard_learner.execution.compiled_function import CompiledFunction, CompileTimer
from simyard_learner.execution.cuda_graph import CudaGraphFunction


@dataclass(frozen=True)
class Executor:
    """Turns a plain tensor function into its fastest equivalent on `device`."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    compute_dtype: torch.dtype = torch.float32  # of hidden layers; weights are always float32
    use_compiler: bool = False
    requires_compiler: bool = False  # if not, a function that cannot be compiled runs eagerly
    use_cuda_graphs: bool = True
    thread_pool: ThreadPool = field(default_factory=ThreadPool)
    shard_count: int = 1  # the threads that share a minibatch
    core_count: int = 1  # the CPU cores that the run may use
    compile_timer: CompileTimer = field(default_factory=CompileTimer)

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context in which forward passes use `compute_dtype`."""
        if self.compute_dtype == torch.float32:
            return nullcontext()
        # The cache would keep the weights of an earlier gradient step.
        return torch.autocast(self.device.type, self.compute_dtype, cache_enabled=False)

    def compile_function[Result](
        self, function: Callable[..., Result], modules: Sequence[nn.Module]
    ) -> Callable[..., Result]:
        """Return `function`, as a `CompiledFunction` if this run uses the compiler."""
        if not self.use_compiler:
            return function
        return CompiledFunction(function, modules, self.compile_timer, self.requires_compiler)

    def capture_function[Result](
        self, function: Callable[..., Result], stream: torch.cuda.Stream | None = None
    ) -> Callable[..., Result]:
        """Return `function(shared, *batch)`, as a `CudaGraphFunction` on a GPU."""
        if self.use_cuda_graphs and self.device.type == "cuda":
            return CudaGraphFunction(function, stream)
        return function
