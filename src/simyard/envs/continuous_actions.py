"""Validates and samples continuous actions, as `_native.ActionValidator` does for discrete ones."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simyard.errors import ActionError
from simyard.specs import Array, EnvSpec, Field, Step

MAX_FINITE_BOUND = 1e30  # a bound of at least this magnitude is treated as infinite


class ContinuousActionValidator:
    """Validates and samples a batch's continuous actions, with one random generator per slot."""

    def __init__(self, fields: Sequence[Field], slots: range) -> None:
        self._fields, self._slots = fields, slots
        self._generators: list[np.random.Generator] = []

    @cached_property
    def _batch_bounds(self) -> list[tuple[Array, ...]]:
        """Each field's bounds. Finite ones also reject infinities, and broadcasting is slow."""
        return [
            tuple(np.stack([np.nan_to_num(bound)] * len(self._slots)) for bound in field.bounds)
            for field in self._fields
        ]

    def seed(self, seed: int) -> None:
        """Seed each slot's random generator from `seed` and the slot's number."""
        if self._fields:
            self._generators = [np.random.default_rng([seed, slot]) for slot in self._slots]

    def get_state(self) -> list[Mapping[str, Any]]:
        """Return the state of each slot's random generator."""
        return [generator.bit_generator.state for generator in self._generators]

    def set_state(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Set each slot's random generator to a state from `get_state`."""
        for generator, state in zip(self._generators, states, strict=True):
            generator.bit_generator.state = state

    def validate(self, actions: Sequence[Array], paused: bytes) -> None:
        """Raise ActionError if an unpaused env's action is non-finite or out of bounds."""
        for field, (lower, upper), values in zip(
            self._fields, self._batch_bounds, actions, strict=True
        ):
            is_valid = (lower <= values) & (values <= upper)
            if paused:
                is_valid[np.frombuffer(paused, np.bool_)] = True
            if b"\0" in is_valid.tobytes():  # much faster than `all`
                low, high = field.bounds
                env_index, *indices = np.argwhere(~is_valid)[0]
                index = tuple(indices)
                raise ActionError(
                    f"slot {self._slots[env_index]}, agent {indices[0]}: {field.name!r} is"
                    f" {values[env_index][index]:g};"
                    f" choose a finite number from {low[index]:g} to {high[index]:g}"
                )

    def sample(self) -> list[Array]:
        """Sample one array of actions, shaped [envs, agents, ...], for each field."""
        return [
            np.stack(
                [_sample_within_bounds(generator, *field.bounds) for generator in self._generators]
            ).astype(field.dtype)
            for field in self._fields
        ]


def get_default_actions(spec: EnvSpec, step: Step) -> dict[str, Array]:
    """Return each head's first legal choice, and the continuous actions nearest to zero.

    These are the actions of agents for which the caller provides none.
    """
    return {head: mask.argmax(axis=-1) for head, mask in spec.get_masks(step).items()} | {
        field.name: np.zeros((len(step.alive), *field.shape), field.dtype).clip(*field.bounds)
        for field in spec.controls
    }


def _sample_within_bounds(generator: np.random.Generator, low: Array, high: Array) -> Array:
    """Sample uniformly where both bounds are finite, and elsewhere from a clipped normal."""
    low, high = low.astype(float), high.astype(float)
    bounded = (low > -MAX_FINITE_BOUND) & (high < MAX_FINITE_BOUND)
    uniform = generator.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0))
    values: Array = np.where(bounded, uniform, generator.normal(size=low.shape))
    return values.clip(low, high)
