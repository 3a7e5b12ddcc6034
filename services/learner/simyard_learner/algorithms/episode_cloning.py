"""The behavior cloning loss on whole episodes, for any policy, agents and action heads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simyard.nn.tensor_tree import map_tensors
from simyard.policies import Policy, PolicyInput
from simyard.policies.actor import build_policy_input
from simyard.policies.protocols import HasNormalization
from simyard_learner.data.episode_dataset import EpisodeData
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.optim.gradient_step import LossOutput

MAX_SEQUENCE_STEPS = 128  # of backpropagation through time
NORMALIZATION_STEPS = 4096  # spread over the dataset, for a policy's observation statistics


class DemonstratedSteps(NamedTuple):
    """A dataset's steps. Each tensor is shaped [1, steps, ...]."""

    inputs: PolicyInput
    actions: dict[str, Tensor]
    is_deciding: Tensor  # bool [1, steps, agents]


class EpisodeCloning:
    """Samples sequences from a dataset, and computes the negative log-likelihood of their actions.

    A policy without a hidden state gets single steps. Any other gets whole episodes, of which
    long ones are split into sequences that each start from a zero hidden state.
    """

    def __init__(
        self, episodes: EpisodeData, policy: Policy, minibatch_steps: int, device: torch.device
    ) -> None:
        self._policy = policy
        is_deciding = episodes.alive & episodes.active
        steps = DemonstratedSteps(
            build_policy_input(policy, episodes.obs, episodes.masks, episodes.alive),
            {head: torch.from_numpy(array[None]) for head, array in episodes.actions.items()},
            torch.from_numpy(is_deciding[None]),
        )
        self.data = map_tensors(lambda tensor: tensor.to(device), steps)
        if isinstance(policy, HasNormalization):
            stride = max(1, len(is_deciding) // NORMALIZATION_STEPS)
            sample = self.data.inputs.map(lambda tensor: tensor[:, ::stride].contiguous())
            policy.update_normalization(sample, lambda tensor: tensor)

        offsets = episodes.episode_offsets
        lengths = np.diff(offsets)
        sequence_length = min(int(lengths.max()), MAX_SEQUENCE_STEPS, minibatch_steps)
        sequence_length = sequence_length if policy.hidden_sizes else 1
        steps_into_episode = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
        starts = np.flatnonzero(steps_into_episode % sequence_length == 0)
        last_steps = np.append(starts[1:], offsets[-1]) - 1
        decision_counts = np.add.reduceat(is_deciding.sum(1), starts)
        bounds = np.stack([starts, last_steps], axis=1)[decision_counts > 0]
        self._sequence_bounds = torch.from_numpy(bounds).to(device)
        self._step_offsets = torch.arange(sequence_length, device=device)
        # With these weights, the loss is an unbiased estimate of the mean over all decisions.
        sequence_count = minibatch_steps // sequence_length
        weight = len(bounds) / (decision_counts.sum() * sequence_count)
        self._weights = torch.full((sequence_count,), float(weight), device=device)

    def sample_minibatch(self, generator: torch.Generator) -> Minibatch:
        """Sample sequences with replacement. A short one is padded with its last step's index."""
        bounds, weights = self._sequence_bounds, self._weights
        rows = torch.randint(len(bounds), weights.shape, generator=generator, device=bounds.device)
        starts, last_steps = torch.split(bounds[rows], 1, dim=1)
        return Minibatch((starts + self._step_offsets).minimum(last_steps), weights)

    def compute_loss(self, data: DemonstratedSteps, minibatch: Minibatch) -> LossOutput:
        """Compute the mean negative log-likelihood of the deciding agents' actions."""
        inputs, actions, is_deciding = minibatch.gather(data)
        indices = minibatch.indices.T
        is_new_step = indices.diff(dim=0, prepend=indices[:1] - 1) > 0
        is_counted = is_deciding & is_new_step[..., None]
        hidden_state = self._policy.create_hidden_state(indices.shape[1])
        evaluation = self._policy.evaluate_actions(inputs, hidden_state, actions)
        loss = -minibatch.sum_weighted(evaluation.log_prob.where(is_counted, 0).sum((0, 2)))
        entropies = evaluation.entropy.detach().where(is_counted, 0)
        return loss, {"policy": loss, "entropy": minibatch.sum_weighted(entropies.sum((0, 2)))}
