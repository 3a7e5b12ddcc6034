"""Action distributions: one class for each kind of action head.

Sampling is a deterministic function of uniform noise. The caller draws that noise, so that a
sample can be compiled, replayed as a CUDA graph, and reproduced on another device.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

MASKED_LOGIT = -1e9  # Finite, so that a masked action adds 0 to the entropy, not NaN.
MIN_UNIFORM_SAMPLE = 2.0**-25  # Half of float32's sampling interval; 0 would map to -infinity.
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    """A batch of distributions over one head's actions. The batch may have any shape."""

    @property
    @abstractmethod
    def noise_size(self) -> int:
        """The number of uniform values that one sample consumes."""

    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor:
        """Map `noise`, uniform in [0, 1) and shaped [*batch, noise_size], to actions."""

    @abstractmethod
    def mode(self) -> Tensor:
        """Return the most probable actions."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability or log-density of `actions`, shaped [*batch]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return the entropy in nats, shaped [*batch]."""


class MaskedCategorical(Distribution):
    """A softmax over the legal choices. Actions are int64, shaped [*batch]."""

    noise_size = 1

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        """Take the unmasked `logits` and the bool `mask`, both shaped [*batch, choices]."""
        self.logits, self.mask = logits, mask
        self._log_probs: Tensor | None = None

    @property
    def log_probs(self) -> Tensor:
        """The log-probability of each choice, shaped [*batch, choices]."""
        return self._get_log_probs_by_choice().movedim(0, -1)

    @property
    def probs(self) -> Tensor:
        """The probability of each choice, shaped [*batch, choices]."""
        return self._compute_probs_by_choice().movedim(0, -1)

    def sample(self, noise: Tensor) -> Tensor:
        """Invert the cumulative distribution at `noise`."""
        cumulative_probs = self._compute_probs_by_choice().cumsum(0)
        # The last normalized entry is exactly 1 and the noise is below 1, so the index is in range.
        return (cumulative_probs / cumulative_probs[-1] <= noise[..., 0]).sum(0)

    def mode(self) -> Tensor:
        """Return the legal choice with the highest logit."""
        return self._get_log_probs_by_choice().max(0).indices

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of `actions`."""
        return self._get_log_probs_by_choice().gather(0, actions[None])[0]

    def entropy(self) -> Tensor:
        """Return the entropy over the legal choices."""
        return -(self._compute_probs_by_choice() * self._get_log_probs_by_choice()).sum(0)

    def _get_log_probs_by_choice(self) -> Tensor:
        # Shaped [choices, *batch]: with the short axis first, the softmax vectorizes on a CPU.
        if self._log_probs is None:
            masked_logits = self.logits.float().where(self.mask, MASKED_LOGIT)
            self._log_probs = masked_logits.movedim(-1, 0).log_softmax(0)
        return self._log_probs

    def _compute_probs_by_choice(self) -> Tensor:
        # This equals exp(), which is much slower on masked choices.
        return self._get_log_probs_by_choice().softmax(0)


class DiagonalGaussian(Distribution):
    """Independent normal distributions. Actions are float32, shaped [*batch, size]."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        """Take the `mean`, shaped [*batch, size], and a `log_std` that broadcasts to it."""
        self.mean, self.log_std = mean.float(), log_std.float().expand_as(mean)

    @property
    def noise_size(self) -> int:
        """The number of components of an action."""
        return self.mean.shape[-1]

    def sample(self, noise: Tensor) -> Tensor:
        """Return the mean plus scaled normal noise. The result is not clipped to any bounds."""
        return self.mean + self.log_std.exp() * convert_uniform_to_normal(noise)

    def mode(self) -> Tensor:
        """Return the mean."""
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density of `actions`, summed over their components."""
        z_scores = (actions - self.mean) * (-self.log_std).exp()
        return -(0.5 * z_scores.square() + self.log_std + LOG_SQRT_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        """Return the differential entropy, summed over the components."""
        return (self.log_std + 0.5 + LOG_SQRT_TWO_PI).sum(-1)


class ClippedGaussian(DiagonalGaussian):
    """A diagonal Gaussian whose samples are clipped to bounds (Fujita and Maeda, 2018).

    An action at a bound has the probability of the whole tail beyond it, so the action that the env
    receives is all that a policy gradient needs. Actions are float32, shaped [*batch, *shape].
    """

    def __init__(
        self, mean: Tensor, log_std: Tensor, bounds: tuple[Tensor, Tensor], shape: tuple[int, ...]
    ) -> None:
        """Take lower and upper `bounds` that broadcast to `mean`, whose last axis flattens `shape`.

        A component whose bounds are equal adds nothing to the log-probability or to the entropy.
        """
        super().__init__(mean, log_std)
        self.low, self.high = bounds
        self._action_shape = (*mean.shape[:-1], *shape)

    def sample(self, noise: Tensor) -> Tensor:
        """Return a clipped sample of the Gaussian."""
        return self._clip_actions(super().sample(noise))

    def mode(self) -> Tensor:
        """Return the clipped mean."""
        return self._clip_actions(self.mean)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Sum the log-density of the interior components and the log tail mass of the others."""
        actions = actions.reshape(self.mean.shape)
        z_scores = (actions - self.mean) * (-self.log_std).exp()
        tail_signs = (actions <= self.low).float() - (actions >= self.high).float()
        log_densities = -(0.5 * z_scores.square() + self.log_std + LOG_SQRT_TWO_PI)
        log_tail_masses: Tensor = torch.special.log_ndtr(tail_signs * z_scores)
        return self._sum_components(log_tail_masses.where(tail_signs != 0, log_densities))

    def entropy(self) -> Tensor:
        """Return the differential entropy of the Gaussian before clipping."""
        return self._sum_components(self.log_std + (0.5 + LOG_SQRT_TWO_PI))

    def _clip_actions(self, actions: Tensor) -> Tensor:
        return actions.clamp(self.low, self.high).reshape(self._action_shape)

    def _sum_components(self, terms: Tensor) -> Tensor:
        return (terms * (self.low < self.high)).sum(-1)


def convert_uniform_to_normal(noise: Tensor) -> Tensor:
    """Map `noise`, uniform in [0, 1), to standard normal values."""
    return math.sqrt(2) * torch.erfinv(2 * noise.clamp(min=MIN_UNIFORM_SAMPLE) - 1)
