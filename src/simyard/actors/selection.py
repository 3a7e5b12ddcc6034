"""Action selection from the NumPy outputs of an imported network."""

import numpy as np

from simyard.specs import Array


def select_legal_actions(logits: Array, mask: Array, rng: np.random.Generator | None) -> Array:
    """Return the legal choice with the highest logit or, with `rng`, sample from their softmax."""
    lowest = np.finfo(np.float32).min  # so that a legal action wins even if `logits` overflow
    masked_logits: Array = np.where(mask, np.fmax(logits, lowest), -np.inf)
    if rng is not None:
        # The argmax of logits plus Gumbel noise is a sample from their softmax.
        masked_logits = masked_logits + rng.gumbel(size=masked_logits.shape)
    actions: Array = masked_logits.argmax(axis=-1)
    return actions


def select_control_values(
    mean: Array, log_std: Array | None, bounds: tuple[Array, Array], rng: np.random.Generator | None
) -> Array:
    """Return `mean` or, with `rng` and `log_std`, a normal sample, clipped to `bounds`."""
    if rng is not None and log_std is not None:
        mean = rng.normal(mean, np.exp(log_std))
    values: Array = np.clip(mean, *bounds)
    return values
