"""Replays a tensor function as a CUDA graph, which launches all of its kernels in one call."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from simyard.errors import OptionError
from simyard.nn.tensor_tree import list_tensors, map_tensors

MAX_GRAPH_COUNT = 8  # for one function
# Starting a capture synchronizes the device, which would invalidate another thread's capture.
_CAPTURE_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class CudaGraphFunction[Result]:
    """Calls `function(shared, *batch)` through a CUDA graph. All shapes in it must be static.

    The tensors of `shared` are read and written in place, so a graph serves only the same
    addresses. Those of `batch` are copied. The next call overwrites the result.
    """

    def __init__(
        self, function: Callable[..., Result], stream: torch.cuda.Stream | None = None
    ) -> None:
        """Capture on `stream`. Graphs that run concurrently need different streams."""
        self._function, self._stream = function, stream or torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._captures: dict[tuple[Any, ...], _Capture | None] = {}  # None: seen only once

    def __call__(self, shared: Any, *batch: Any) -> Result:
        """Run eagerly on the first call with these addresses and shapes, and then replay."""
        batch_tensors = list_tensors(batch)
        key = (
            *[
                (tensor.data_ptr(), tensor.shape, tensor.stride())
                for tensor in list_tensors(shared)
            ],
            *[tensor.shape for tensor in batch_tensors],
        )
        if key not in self._captures:
            if len(self._captures) == MAX_GRAPH_COUNT:
                del self._captures[next(iter(self._captures))]
            self._captures[key] = None
            return self._warm_up(shared, batch)
        capture = self._captures[key]
        if capture is None:
            try:
                capture = self._captures[key] = self._capture_graph(shared, batch)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:  # The same call has just succeeded eagerly.
                cause = str(error).partition("\n")[0]
                raise OptionError(
                    f"this policy cannot be captured as a CUDA graph ({cause});"
                    " set execution.cuda_graphs=false"
                ) from error
        for static_input, tensor in zip(capture.inputs, batch_tensors, strict=True):
            static_input.copy_(tensor)
        capture.graph.replay()
        result: Result = capture.result
        return result

    def _warm_up(self, shared: Any, batch: tuple[Any, ...]) -> Result:
        """Run on the capture's stream, so that libraries allocate its workspaces beforehand."""
        caller_stream = torch.cuda.current_stream()
        self._stream.wait_stream(caller_stream)
        with torch.cuda.stream(self._stream):
            result = self._function(shared, *map_tensors(_clone_contiguous, batch))
        caller_stream.wait_stream(self._stream)
        return result

    def _capture_graph(self, shared: Any, batch: tuple[Any, ...]) -> _Capture:
        graph, static_batch = torch.cuda.CUDAGraph(), map_tensors(_clone_contiguous, batch)
        # One graph runs at a time, so all can share the memory of their intermediate tensors.
        pools = [capture.graph.pool() for capture in self._captures.values() if capture]
        with (
            _CAPTURE_LOCK,
            torch.cuda.graph(
                graph,
                pool=pools[0] if pools else None,
                stream=self._stream,
                capture_error_mode="thread_local",
            ),
        ):
            result = self._function(shared, *static_batch)
        return _Capture(graph, list_tensors(static_batch), result)


def _clone_contiguous(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
