"""Runs the behavior policy on one env group's steps, and stores them in the rollout's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate

import torch
from torch import Tensor

from simyard.nn.tensor_tree import copy_tensors_, list_tensors, map_tensors, replace_tensors
from simyard.policies import HiddenState, PolicyInput
from simyard.specs import Array, Buffers
from simyard_learner.collection.behavior import BehaviorStep
from simyard_learner.collection.storage import RolloutStorage, select_policy_input
from simyard_learner.execution.executor import Executor

ALIGNMENT_BYTES = 256  # of each array in a staging buffer, as for a separate GPU allocation

type BehaviorFunction = Callable[[PolicyInput, HiddenState, Tensor], BehaviorStep]


class Inference(ABC):
    """The device side of an env group. A rollout calls `select_actions` for each row in order."""

    @abstractmethod
    def get_buffers(self, row: int) -> Buffers:
        """Return the host arrays into which the fields of `row` must be written."""

    @abstractmethod
    def begin_rollout(self) -> None:
        """Make the last row the first."""

    @abstractmethod
    def select_actions(self, row: int) -> dict[str, Array]:
        """Store `row` with the behavior policy's outputs, and return the actions on the host."""

    def end_rollout(self) -> None:  # noqa: B027 (optional hook)
        """Make the stored rows visible to the caller's stream."""


class DirectInference(Inference):
    """For a CPU: the envs write straight into the rollout storage."""

    def __init__(self, columns: RolloutStorage, behavior: BehaviorFunction) -> None:
        """Fill `columns`, which are one group's views of the storage."""
        self._columns, self._behavior = columns, behavior
        self._last_row = len(columns.noise) - 1
        # Every view is made once, because indexing a tensor costs as much as a small layer.
        self._buffers, self._arguments, self._outputs, self._actions = [], [], [], []
        for row in range(self._last_row + 1):
            step = map_tensors(lambda tensor, row=row: tensor[row : row + 1], columns)  # type: ignore[misc]
            hidden_state = {name: tensor[0] for name, tensor in step.hidden_states.items()}
            self._buffers.append(_get_first_row_arrays(step.fields))
            self._arguments.append((select_policy_input(step.fields), hidden_state, step.noise))
            self._outputs.append((step.actions, step.extras))
            self._actions.append(_get_first_row_arrays(step.actions))

    def get_buffers(self, row: int) -> Buffers:
        """Return views of the storage."""
        return self._buffers[row]

    def begin_rollout(self) -> None:
        """Copy the last row's fields and hidden state."""
        for tensor in list_tensors((self._columns.fields, self._columns.hidden_states)):
            tensor[0] = tensor[-1]

    def select_actions(self, row: int) -> dict[str, Array]:
        """Run the behavior policy on views of the storage."""
        actions, extras, hidden_state = self._behavior(*self._arguments[row])
        copy_tensors_(self._outputs[row], (actions, extras))
        if hidden_state and row < self._last_row:
            copy_tensors_(self._arguments[row + 1][1], hidden_state)
        return self._actions[row]


class StagedInference(Inference):
    """For a GPU: a step is one upload from pinned memory, two CUDA graphs and one download.

    The first graph selects the actions. The second stores the row while the envs already step.
    """

    def __init__(
        self, columns: RolloutStorage, behavior: BehaviorFunction, executor: Executor
    ) -> None:
        """Fill `columns`, which are one group's views of the storage."""
        self._columns, self._behavior = columns, behavior
        is_gpu = executor.device.type == "cuda"
        self._stream = torch.cuda.Stream(priority=-1) if is_gpu else None  # type: ignore[no-untyped-call]
        self._actions_ready = torch.cuda.Event() if is_gpu else None  # type: ignore[no-untyped-call]
        self._fields = StagingBuffer(columns.fields, executor.device)
        self._actions = StagingBuffer(columns.actions, executor.device)
        self._hidden_state = map_tensors(lambda tensor: tensor[0].clone(), columns.hidden_states)
        self._row = torch.zeros(1, dtype=torch.int64, device=executor.device)
        self._step: BehaviorStep | None = None
        self._run_behavior = executor.capture_function(self._compute_step, self._stream)
        self._store_row = executor.capture_function(self._store_step, self._stream)

    def get_buffers(self, row: int) -> Buffers:
        """Return the pinned arrays, which are the same for every row."""
        return self._fields.host_arrays

    def begin_rollout(self) -> None:
        """Rewind to the first row. The pinned arrays still hold the last step."""
        self._row.zero_()
        for name, tensor in self._hidden_state.items():
            tensor.copy_(self._columns.hidden_states[name][-1])
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())

    def select_actions(self, row: int) -> dict[str, Array]:
        """Launch both graphs on this group's stream, and wait for the first."""
        with self._use_stream():
            self._step = self._run_behavior(None)
            if self._actions_ready:
                self._actions_ready.record(self._stream)
            self._store_row(None)
        if self._actions_ready:
            self._actions_ready.synchronize()
        return self._actions.host_arrays

    def end_rollout(self) -> None:
        """Order the caller's stream after this group's."""
        if self._stream:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _use_stream(self) -> AbstractContextManager[object]:
        return self._stream or nullcontext()

    def _compute_step(self, _: None) -> BehaviorStep:
        self._fields.upload()
        inputs = select_policy_input(self._fields.device_tensors)
        noise = self._columns.noise.index_select(0, self._row)
        step = self._behavior(inputs, self._hidden_state, noise)
        copy_tensors_(self._actions.device_tensors, step.actions)
        self._actions.download()
        return step

    def _store_step(self, _: None) -> None:
        # Both graphs are captured in the same step, so `_step` is the first one's static output.
        assert self._step is not None
        columns, (actions, extras, next_hidden_state) = self._columns, self._step
        hidden_state = map_tensors(lambda tensor: tensor[None], self._hidden_state)
        targets = columns.fields, columns.hidden_states, columns.actions, columns.extras
        sources = self._fields.device_tensors, hidden_state, actions, extras
        for target, source in zip(list_tensors(targets), list_tensors(sources), strict=True):
            target.index_copy_(0, self._row, source)
        copy_tensors_(self._hidden_state, next_hidden_state)
        self._row += 1


class StagingBuffer:
    """One row of several tensors, in one block of host memory and one of device memory."""

    def __init__(self, tensors: dict[str, Tensor], device: torch.device) -> None:
        rows = [tensor[:1] for tensor in tensors.values()]
        sizes = [-(-row.nbytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for row in rows]
        offsets = list(accumulate(sizes, initial=0))
        self._host = torch.zeros(offsets[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device = torch.zeros(offsets[-1], dtype=torch.uint8, device=device)

        def create_views(block: Tensor) -> dict[str, Tensor]:
            views = [
                block[offset : offset + row.nbytes].view(row.dtype).view(row.shape)
                for offset, row in zip(offsets, rows, strict=False)
            ]
            return replace_tensors(tensors, views)

        self.host_arrays = _get_first_row_arrays(create_views(self._host))
        self.device_tensors = create_views(self._device)

    def upload(self) -> None:
        """Start copying the host block to the device."""
        self._device.copy_(self._host, non_blocking=True)

    def download(self) -> None:
        """Start copying the device block to the host."""
        self._host.copy_(self._device, non_blocking=True)


def _get_first_row_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy()[0] for name, tensor in tensors.items()}
