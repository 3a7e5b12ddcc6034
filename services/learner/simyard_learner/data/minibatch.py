"""Selects sequences of steps from tensors that are shaped [time, envs, ...]."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from simyard.nn.tensor_tree import map_tensors


class Minibatch(NamedTuple):
    """Equally long sequences of steps, each with all of its agents."""

    indices: Tensor  # [sequences, sequence length], into the flattened [time, envs]
    weights: Tensor | None = None  # [sequences], for a loss that is a weighted sum over them

    def gather[Tree](self, tree: Tree) -> Tree:
        """Select [sequence length, sequences, ...] from each tensor of `tree`."""
        indices = self.indices.T
        flat_indices = indices.flatten()

        def gather_steps(tensor: Tensor) -> Tensor:
            rows = tensor.flatten(0, 1).index_select(0, flat_indices)
            return rows.view(*indices.shape, *tensor.shape[2:])

        return map_tensors(gather_steps, tree)

    def gather_first_steps[Tree](self, tree: Tree) -> Tree:
        """Select each sequence's first step, [sequences, ...], from each tensor of `tree`."""
        return map_tensors(
            lambda tensor: tensor.flatten(0, 1).index_select(0, self.indices[:, 0]), tree
        )

    def sum_weighted(self, values: Tensor) -> Tensor:
        """Return the sum of `values`, one for each sequence, times their `weights`."""
        assert self.weights is not None
        return (values * self.weights).sum()

    def split_shards(self, shard_count: int) -> list[Self]:
        """Split the sequences into at most `shard_count` minibatches of nearly equal size."""
        if shard_count == 1:
            return [self]
        chunks = [tensor.chunk(shard_count) for tensor in self if tensor is not None]
        return [type(self)(*tensors) for tensors in zip(*chunks, strict=True)]


def list_sequences(
    step_count: int, env_count: int, sequence_length: int, device: torch.device
) -> Tensor:
    """Partition [step_count, env_count] into indices shaped [sequences, sequence_length]."""
    indices = torch.arange(step_count * env_count, device=device)
    return indices.view(-1, sequence_length, env_count).transpose(1, 2).reshape(-1, sequence_length)
