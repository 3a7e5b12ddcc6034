"""Selects the actions of one env group's past opponents, on the training device."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simyard.nn.tensor_tree import list_tensors, replace_tensors
from simyard.policies import HiddenState, PolicyInput
from simyard.policies.actor import build_policy_input
from simyard.specs import Array, EnvSpec, Step
from simyard_learner.collection import collector
from simyard_learner.collection.inference import StagingBuffer
from simyard_learner.collection.opponent_pool import OpponentPool


class OpponentGames(NamedTuple):
    """The games of one env group that are played against past opponents."""

    spec: EnvSpec  # of one side
    slots: Array  # the learner's slot in each game, among the slots of the pool
    sides: Array  # the opponent's row in each game, among the sides of the group's steps
    first_slot: int  # of the group; it selects the noise


class OpponentInference(ABC):
    """Runs the pool's resident policies. Their hidden states and noise stay on the host."""

    def __init__(self, pool: OpponentPool, games: OpponentGames) -> None:
        self._pool, self._games = pool, games
        self._generator = torch.Generator()
        self._seeded_update = -1

    def prefetch_actions(self, step: Step) -> None:  # noqa: B027 (optional hook)
        """Start the work of `select_actions(step)`, if it can run in the background."""

    def discard_prefetched_actions(self) -> None:  # noqa: B027 (optional hook)
        """Undo `prefetch_actions`, because the envs were reset or restored."""

    @abstractmethod
    def select_actions(self, step: Step) -> Array:
        """Return int64 actions shaped [heads, games, agents], and advance the hidden states."""

    def _gather_inputs(self, step: Step, indices: Array | slice) -> tuple[PolicyInput, HiddenState]:
        """Return the policy's input and hidden state for the games at `indices`."""
        sides = self._games.sides[indices]
        inputs = build_policy_input(
            self._pool.resident_policies[0],
            {name: array[sides] for name, array in step.obs.items()},
            {head: array[sides] for head, array in self._games.spec.get_masks(step).items()},
            step.alive[sides],
        )
        return inputs, self._pool.hidden_states.gather_slots(self._games.slots[indices])

    def _draw_noise(self) -> Tensor:
        """Draw one step's noise, from a stream that restarts at each update."""
        pool, games = self._pool, self._games
        if self._seeded_update != pool.update_count:
            self._generator.manual_seed(pool.derive_seed(games.first_slot))
            self._seeded_update = pool.update_count
        shape = 1, len(games.slots), games.spec.agents, pool.resident_policies[0].noise_size
        return torch.rand(shape, generator=self._generator)

    def _stack_actions(self, actions: dict[str, Tensor]) -> Tensor:
        return torch.cat([actions[head] for head in self._games.spec.heads])


class DirectOpponentInference(OpponentInference):
    """For eager execution on a CPU: each opponent runs on only its own games."""

    @torch.inference_mode()
    def select_actions(self, step: Step) -> Array:
        """Run each resident policy that has a game."""
        pool, (spec, slots, *_) = self._pool, self._games
        actions = np.empty((len(spec.heads), len(slots), spec.agents), np.int64)
        noise, resident_indices = self._draw_noise(), pool.get_resident_indices(slots)
        for resident_index in np.unique(resident_indices):
            indices = np.flatnonzero(resident_indices == resident_index)
            policy = pool.resident_policies[resident_index]
            sample = policy.act(
                *self._gather_inputs(step, indices), noise[:, torch.from_numpy(indices)]
            )
            pool.hidden_states.store_slots(slots[indices], sample.hidden_state)
            actions[:, indices] = self._stack_actions(sample.actions).numpy()
        return actions


class StagedOpponentInference(OpponentInference):
    """For a GPU or the compiler: every resident policy runs on every game, so shapes are static.

    On a GPU this is one CUDA graph. It starts when a step arrives, so it runs concurrently with the
    learner's inference.
    """

    @torch.no_grad()
    def __init__(self, pool: OpponentPool, games: OpponentGames, example_step: Step) -> None:
        """Compile and capture the graph for steps that are shaped like `example_step`."""
        super().__init__(pool, games)
        device = pool.executor.device
        self._stream = torch.cuda.Stream(priority=-1) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._prefetched_update: int | None = None
        arguments = self._gather_arguments(example_step)
        self._inputs, self._device_arguments = _create_staging_buffer(arguments, device)
        shape = len(games.spec.heads), len(games.slots), games.spec.agents
        outputs = torch.zeros(shape, dtype=torch.int64), arguments[1]
        self._outputs, self._device_outputs = _create_staging_buffer(outputs, device)
        self._host_actions, *state_arrays = self._outputs.host_arrays.values()
        self._host_state = replace_tensors(arguments[1], map(torch.from_numpy, state_arrays))
        self._run_policies = pool.executor.capture_function(self._compute_step, self._stream)
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
        for _ in range(collector.WARM_UP_STEP_COUNT):
            self.prefetch_actions(example_step)
        self.discard_prefetched_actions()
        self._seeded_update = -1

    @torch.no_grad()
    def prefetch_actions(self, step: Step) -> None:
        """Stage the inputs and launch the graph, without changing the hidden states."""
        self._wait_for_graph()  # A discarded launch may still read the pinned inputs.
        tensors = list_tensors(self._gather_arguments(step))
        for array, tensor in zip(self._inputs.host_arrays.values(), tensors, strict=True):
            array[...] = tensor.numpy()
        with self._stream or nullcontext():
            self._run_policies(None)
        self._prefetched_update = self._pool.update_count

    def discard_prefetched_actions(self) -> None:
        """Wait for the graph, and ignore its outputs."""
        self._wait_for_graph()
        self._prefetched_update = None

    def select_actions(self, step: Step) -> Array:
        """Wait for the graph, after repeating a launch that preceded the last update."""
        if self._prefetched_update != self._pool.update_count:
            self.prefetch_actions(step)
        self.discard_prefetched_actions()
        self._pool.hidden_states.store_slots(self._games.slots, self._host_state)
        return self._host_actions

    def _wait_for_graph(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def _gather_arguments(self, step: Step) -> tuple[PolicyInput, HiddenState, Tensor, Tensor]:
        resident_indices = torch.from_numpy(self._pool.get_resident_indices(self._games.slots))
        return *self._gather_inputs(step, slice(None)), self._draw_noise(), resident_indices

    def _compute_step(self, _: None) -> None:
        self._inputs.upload()
        inputs, hidden_state, noise, resident_indices = self._device_arguments
        selected_actions, selected_state = self._device_outputs
        for index, run_policy in enumerate(self._pool.resident_functions):
            actions, next_state = run_policy(inputs, hidden_state, noise)
            is_selected = (resident_indices == index)[:, None]
            torch.where(
                is_selected, self._stack_actions(actions), selected_actions, out=selected_actions
            )
            for name, tensor in selected_state.items():
                tensor.copy_(next_state[name].where(is_selected[..., None], tensor))
        self._outputs.download()


def create_opponent_inference(
    pool: OpponentPool, games: OpponentGames, example_step: Step
) -> OpponentInference:
    """Return the implementation that suits the pool's executor."""
    executor = pool.executor
    is_static = executor.use_compiler or executor.device.type in collector.STAGED_DEVICE_TYPES
    if is_static and len(games.slots):
        return StagedOpponentInference(pool, games, example_step)
    return DirectOpponentInference(pool, games)


def _create_staging_buffer[Tree](tree: Tree, device: torch.device) -> tuple[StagingBuffer, Tree]:
    """Return a buffer for the tensors of `tree`, and a tree of its tensors on `device`."""
    rows = {str(index): tensor[None] for index, tensor in enumerate(list_tensors(tree))}
    buffer = StagingBuffer(rows, device)
    return buffer, replace_tensors(tree, [row[0] for row in buffer.device_tensors.values()])
