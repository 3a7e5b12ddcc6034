"""Evaluates a search's states on a GPU, as one CUDA graph between two pinned buffers."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from simyard.nn.tensor_tree import list_tensors, replace_tensors
from simyard.policies import Policy, PolicyInput
from simyard.search.evaluator import LOGITS, VALUES, PolicyEvaluator, States, build_state_input
from simyard.specs import Array
from simyard_learner.collection.inference import StagingBuffer
from simyard_learner.execution.executor import Executor


class StagedEvaluator(PolicyEvaluator):
    """Pads the states to a power of two, so that few shapes are compiled and captured."""

    def __init__(self, policy: Policy, executor: Executor) -> None:
        super().__init__(policy)
        self._executor = executor
        self._row_count = 0  # of the bound states
        self._capacity = 0  # in rows; it only grows
        self._functions: dict[tuple[str, ...], Callable[[None], None]] = {}  # by output names

    def bind_states(self, states: States) -> None:
        """Select the arrays that `evaluate_states` copies to pinned memory."""
        super().bind_states(states)
        (mask,) = states.masks.values()
        self._row_count = len(mask)
        if self._row_count > self._capacity:
            self._capacity = 1 << (self._row_count - 1).bit_length()
            self._allocate_buffers(action_count=mask.shape[-1])

    def evaluate_states(self, output_names: tuple[str, ...]) -> dict[str, Array]:
        """Upload the states, compute the named outputs, and wait for their download."""
        if not output_names:
            return {}
        tensors, row_count = list_tensors(self._read_inputs()), self._row_count
        for array, tensor in zip(self._inputs.host_arrays.values(), tensors, strict=True):
            array[:row_count] = tensor.numpy()[0]
        if output_names not in self._functions:
            self._functions[output_names] = self._create_function(output_names)
        self._functions[output_names](None)
        if self._executor.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        return {name: self._outputs[name].host_arrays[name][:row_count] for name in output_names}

    def _allocate_buffers(self, action_count: int) -> None:
        """Allocate `_capacity` rows. The padding repeats bound states, so it is a valid input."""
        device = self._executor.device
        rows = np.arange(self._capacity) % self._row_count
        inputs = build_state_input(self.policy, self._states.select_rows(rows))
        tensors = {str(index): tensor for index, tensor in enumerate(list_tensors(inputs))}
        self._inputs = StagingBuffer(tensors, device)
        for name, tensor in tensors.items():
            self._inputs.host_arrays[name][...] = tensor.numpy()[0]
        self._device_inputs = replace_tensors(inputs, self._inputs.device_tensors.values())
        self._outputs = {
            name: StagingBuffer({name: torch.empty(1, self._capacity, *row_shape)}, device)
            for name, row_shape in ((LOGITS, (action_count,)), (VALUES, ()))
        }
        self._functions.clear()

    def _create_function(self, output_names: tuple[str, ...]) -> Callable[[None], None]:
        compute_outputs = self._executor.compile_function(
            partial(self._compute_with_autocast, output_names), [self.policy]
        )

        def transfer_and_compute(_: None) -> None:
            self._inputs.upload()
            for name, tensor in compute_outputs(self._device_inputs).items():
                self._outputs[name].device_tensors[name][0].copy_(tensor)
                self._outputs[name].download()

        return self._executor.capture_function(transfer_and_compute)

    def _compute_with_autocast(
        self, output_names: tuple[str, ...], inputs: PolicyInput
    ) -> dict[str, Tensor]:
        with self._executor.autocast():
            return self.compute_outputs(inputs, output_names)
