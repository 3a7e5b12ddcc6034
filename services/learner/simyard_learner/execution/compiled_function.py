"""Traces a tensor function, backward passes included, and compiles it with TorchInductor."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.tensor_tree import list_tensors, replace_tensors

# Tracing temporarily replaces the modules' parameters, so only one thread may do it at a time.
_TRACING_LOCK = threading.Lock()
# A C++ wrapper has less overhead per call, and releases the GIL for the other shards' threads.
CPU_COMPILE_OPTIONS: dict[str, Any] = {"cpp_wrapper": True, "compile_threads": 1}

log = logging.getLogger(__name__)

type Layouts = tuple[tuple[torch.Size, tuple[int, ...], torch.dtype], ...]
"""The shape, strides and dtype of each tensor among a call's arguments."""


@dataclass
class CompileTimer:
    """The time that has been spent compiling, which does not count toward a training budget."""

    clock: Callable[[], float] = time.monotonic
    seconds: float = 0.0


class TracedGraph(NamedTuple):
    """A function's flat graph. Its inputs are the modules' tensors, then the arguments'."""

    graph: Callable[..., Sequence[Tensor]]
    output_template: Any  # the function's result, with placeholder tensors


class _FunctionModule(nn.Module):
    """Lets `torch.func.functional_call` substitute the parameters that `function` reads."""

    def __init__(self, function: Callable[..., Any], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.used_modules = function, nn.ModuleList(modules)

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class CompiledFunction[Result]:
    """Compiles `function` once for each combination of its arguments' shapes.

    The function may read tensors only from its arguments and from the parameters and buffers of
    `modules`, and must modify none of them. Everything that is not a tensor is a constant.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        modules: Sequence[nn.Module],
        timer: CompileTimer,
        is_required: bool,
    ) -> None:
        """Unless `is_required`, a function that cannot be compiled runs eagerly, with a warning."""
        self._function, self._module = function, _FunctionModule(function, modules)
        self._timer, self._is_required, self._has_failed = timer, is_required, False
        self._state = dict([*self._module.named_parameters(), *self._module.named_buffers()])
        self._detached_state = [tensor.detach() for tensor in self._state.values()]
        self._compiled_graphs: dict[Layouts, TracedGraph] = {}

    def __call__(self, *arguments: Any) -> Result:
        """Run the compiled function. The first call with new shapes compiles it."""
        tensors = list_tensors(arguments)
        layouts = tuple([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors])
        if layouts not in self._compiled_graphs:
            with _TRACING_LOCK:
                if layouts not in self._compiled_graphs and not self._has_failed:
                    self._try_compiling(layouts, arguments)
            if self._has_failed:
                return self._function(*arguments)
        graph, output_template = self._compiled_graphs[layouts]
        result: Result = replace_tensors(output_template, graph(*self._detached_state, *tensors))
        return result

    def trace_graph(self, *arguments: Any) -> TracedGraph:
        """Record the function's operations on tensors that are shaped like `arguments`."""
        from torch.fx.experimental.proxy_tensor import make_fx

        state_count, output_templates = len(self._state), []

        def call_flat(tensors: Sequence[Tensor]) -> list[Tensor]:
            state = dict(zip(self._state, tensors[:state_count], strict=True))
            traced_arguments = replace_tensors(arguments, tensors[state_count:])
            result = torch.func.functional_call(self._module, state, traced_arguments)
            output_templates.append(result)
            return list_tensors(result)

        # Detaching makes a new object, so an argument that is given twice becomes two inputs.
        tensors = [*self._state.values(), *(tensor.detach() for tensor in list_tensors(arguments))]
        graph = make_fx(lambda *tensors: call_flat(tensors), tracing_mode="fake")(*tensors)
        return TracedGraph(graph.forward, output_templates[0])

    def _try_compiling(self, layouts: Layouts, arguments: tuple[Any, ...]) -> None:
        start_time = self._timer.clock()
        try:
            self._compiled_graphs[layouts] = self._compile_graph(arguments)
        except Exception as error:  # Tracing runs a policy's own code, which may raise anything.
            cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
            if self._is_required:
                raise OptionError(
                    f"execution.compile = true, but this policy cannot be compiled ({cause})"
                ) from error
            log.warning("this policy cannot be compiled (%s), so it runs more slowly", cause)
            self._has_failed = True
        finally:
            self._timer.seconds += self._timer.clock() - start_time

    def _compile_graph(self, arguments: tuple[Any, ...]) -> TracedGraph:
        # This logger warns about a missing CUDA runtime, which a CPU does not need.
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
        graph, output_template = self.trace_graph(*arguments)
        options = None
        if self._detached_state[0].is_cpu:
            # The guards would repeat `__call__`'s check, for a tenth of a small call's time.
            skip_guards = {"guard_filter_fn": torch.compiler.skip_all_guards_unsafe}
            options = CPU_COMPILE_OPTIONS | skip_guards
        compiled = torch.compile(graph, fullgraph=True, dynamic=False, options=options)
        compiled(*self._detached_state, *list_tensors(arguments))  # The first call compiles.
        return TracedGraph(compiled, output_template)
