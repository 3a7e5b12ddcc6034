"""The policy classification and value regression steps that FBTS and its baselines share."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from simyard.metrics import Metric
from simyard.policies import PolicyInput
from simyard.policies.actor_critic import LazyPolicyOutput
from simyard_learner.algorithms.base import Algorithm, AlgorithmSettings
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.optim.gradient_step import GradientStep, LossOutput

ValueLossKind = Literal["squared", "cosine"]


class LabeledInputs(NamedTuple):
    """States and their targets, each shaped [time, envs, ...]."""

    inputs: PolicyInput
    targets: Tensor


class SupervisedAlgorithm[SettingsT: AlgorithmSettings](Algorithm[SettingsT]):
    """The base of algorithms that fit fixed targets, for one agent with one action head.

    Steps are identified by their index in the flattened [time, envs] axes.
    """

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "policy": Metric(
            "Policy loss", "nats", "The cross-entropy between the target actions and the policy."
        ),
        "value": Metric(
            "Value loss", "loss", "The squared error, or cosine distance, to the value targets."
        ),
        "entropy": Metric("Entropy", "nats", "The mean entropy of the action distributions."),
    }

    def sample_seed(self) -> int:
        """Return a new seed from the algorithm's generator."""
        return int(torch.randint(2**62, (), generator=self.generator, device=self.device))

    def split_minibatches(self, indices: Tensor, minibatch_size: int) -> list[Minibatch]:
        """Split `indices` into the fewest minibatches of `minibatch_size`, filled nearly equally.

        Steps of weight 0 pad each minibatch, so that its shape is static.
        """
        minibatch_count = math.ceil(len(indices) / minibatch_size)
        positions = torch.arange(minibatch_count * minibatch_size, device=self.device)
        positions = positions.view(minibatch_size, minibatch_count).T.contiguous()
        is_real = positions < len(indices)
        weights = is_real / is_real.sum(1, keepdim=True)
        padded_indices = indices[positions * is_real][..., None]
        return list(map(Minibatch, padded_indices, weights))

    def iter_shuffled_minibatches(
        self, indices: Tensor, epoch_count: int, minibatch_size: int
    ) -> Iterator[Minibatch]:
        """Yield minibatches that hold each of `indices` once per epoch, in a random order."""
        for _ in range(epoch_count):
            order = torch.randperm(len(indices), generator=self.generator, device=self.device)
            yield from self.split_minibatches(indices[order], minibatch_size)

    def fit_minibatches(
        self, gradient_step: GradientStep, data: Any, minibatches: Iterable[Minibatch]
    ) -> dict[str, float]:
        """Take a gradient step on each minibatch of `data`, and return the mean metrics."""
        for minibatch in minibatches:
            gradient_step.minimize_loss(data, minibatch)
        return gradient_step.pop_metrics()

    def compute_policy_loss(self, data: LabeledInputs, minibatch: Minibatch) -> LossOutput:
        """Compute the cross-entropy with target probabilities, shaped [time, envs, actions]."""
        inputs, target_probabilities = minibatch.gather(data)
        distribution = LazyPolicyOutput(self.policy, inputs).distribution
        losses = -(target_probabilities[0] * distribution.log_probs).sum(-1)
        loss = minibatch.sum_weighted(losses)
        with torch.no_grad():
            entropy = minibatch.sum_weighted(distribution.entropy())
        return loss, {"policy": loss, "entropy": entropy}

    def compute_value_loss(
        self, data: LabeledInputs, minibatch: Minibatch, loss_kind: ValueLossKind
    ) -> LossOutput:
        """Compute the squared error or the cosine distance to target values [time, envs, 1]."""
        inputs, targets = minibatch.gather(data)
        values, targets = LazyPolicyOutput(self.policy, inputs).value, targets.flatten()
        if loss_kind == "cosine":
            assert minibatch.weights is not None
            is_real = minibatch.weights > 0
            similarity = torch.cosine_similarity(values * is_real, targets * is_real, dim=0)
            loss = (1 - similarity) * minibatch.weights.sum()
        else:
            loss = minibatch.sum_weighted((values - targets).square())
        return loss, {"value": loss}
