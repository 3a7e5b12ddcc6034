"""Shape checks and masked sampling for actions in the forms that the adapters expose."""

import numpy as np

from simyard.errors import ActionError
from simyard.specs import Array


def convert_action(value: object, shape: tuple[int, ...], name: str) -> Array:
    """Return `value` as an array, or raise an ActionError that states `name` and `shape`."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ActionError(f"{name} must be an array of shape {shape}: {error}") from None
    if array.shape != shape:
        raise ActionError(f"{name} must have the shape {shape}, not {array.shape}")
    return array


def sample_legal_actions(generator: np.random.Generator, mask: Array) -> Array:
    """Draw one index uniformly from the nonzero entries of each row of `mask`, [..., choices]."""
    actions: Array = np.where(mask, generator.random(mask.shape), -1).argmax(axis=-1)
    return actions
