"""An env's fields as TorchRL's specs."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torchrl.data import Binary, Bounded, Categorical, TensorSpec, Unbounded

from simyard.adapters.actions import sample_legal_actions
from simyard.envs.continuous_actions import MAX_FINITE_BOUND
from simyard.specs import Array, Field


@dataclass
class ActionSampler:
    """The latest mask of one discrete head, and the generator that samples from it."""

    mask: Array | None = None
    generator: np.random.Generator = field(default_factory=np.random.default_rng)


class LegalCategorical(Categorical):  # type: ignore[misc]
    """A Categorical whose `rand` draws from the env's current mask.

    TorchRL's random policies and transformed envs sample from clones of the action spec, so clones
    share one `sampler`. Equality, `is_in` and `project` do not depend on it.
    """

    def __init__(self, *args: Any, sampler: ActionSampler | None = None, **kwargs: Any) -> None:
        self.sampler = ActionSampler() if sampler is None else sampler
        super().__init__(*args, **kwargs)

    def rand(self, shape: torch.Size | None = None) -> torch.Tensor:
        """Draw legal actions of the shape [*shape, *self.shape]."""
        mask = self.sampler.mask
        if mask is None or mask.shape != (*self.shape, self.n):  # a transform can reshape the spec
            actions: torch.Tensor = super().rand(shape)
            return actions
        mask = np.broadcast_to(mask, (*(shape or ()), *mask.shape))
        indices = sample_legal_actions(self.sampler.generator, mask)
        return torch.as_tensor(indices, dtype=self.dtype, device=self.device)

    def update_mask(self, mask: torch.Tensor | None) -> None:
        """Set the mask, as `ActionMask` does, and let every clone sample from it."""
        super().update_mask(mask)
        if mask is not None:
            self.sampler.mask = self.mask.numpy(force=True)

    def clone(self) -> Self:
        """Return a copy that shares the sampler."""
        return self._share_sampler(super().clone())

    def to(self, dest: Any) -> Self:
        """Return the spec with another device or dtype. It shares the sampler."""
        return self._share_sampler(super().to(dest))

    def _share_sampler(self, other: Self) -> Self:
        other.sampler = self.sampler
        return other


class BinaryPlanes(Binary):  # type: ignore[misc]
    """An observation of zeros and ones. Unlike Bounded, it allocates no bounds for each env.

    Transforms rescale only a Bounded spec's range, so once this spec is cast to a floating-point
    dtype it contains every value of that dtype.
    """

    def is_in(self, val: torch.Tensor) -> bool:
        """Return whether the spec contains `val`."""
        return bool(super().is_in(torch.zeros_like(val) if self.dtype.is_floating_point else val))


def create_flag_spec(*shape: int) -> TensorSpec:
    """Return the spec of a boolean tensor."""
    return Binary(shape[-1], shape, dtype=torch.bool)


def create_observation_spec(observation: Field, shape: tuple[int, ...]) -> TensorSpec:
    """Return the spec of `observation` for a batch, whose tensor has the given `shape`."""
    low, high = observation.bounds
    if observation.dtype == np.bool_:
        return Categorical(2, shape, dtype=torch.bool)
    if observation.dtype == np.uint8 and (low == 0).all() and (high == 1).all():
        return BinaryPlanes(shape[-1], shape, dtype=torch.uint8)
    if np.isinf([observation.low, observation.high]).any():
        return Unbounded(shape, dtype=torch.tensor(low).dtype)
    return _create_bounded_spec(low, high, shape)


def create_control_spec(control: Field, shape: tuple[int, ...]) -> TensorSpec:
    """Return the spec of a continuous head, whose `rand` respects every finite bound."""
    low, high = control.bounds
    if np.isinf(low).all() and np.isinf(high).all():
        return Unbounded(shape, dtype=torch.tensor(low).dtype)
    return _create_bounded_spec(
        low.clip(min=-MAX_FINITE_BOUND), high.clip(max=MAX_FINITE_BOUND), shape
    )


def _create_bounded_spec(low: Array, high: Array, shape: tuple[int, ...]) -> TensorSpec:
    lows, highs = (torch.tensor(bound).reshape(shape[1:]).expand(shape) for bound in (low, high))
    return Bounded(lows, highs, shape, dtype=lows.dtype)
