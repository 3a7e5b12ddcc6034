"""The seeding, rendering and lifetime rules that every adapter shares."""

import copy
import secrets
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from simyard.envs import VectorEnv, make
from simyard.envs.base import ResetOptions
from simyard.errors import OptionError, UsageError
from simyard.specs import Array

RENDER_MODES = ("rgb_array",)
RENDER_FPS = 10
SEED_BITS = 63


class IndependentCopy:
    """Makes `copy.copy` a deep copy, since a shallow one would step the original's simulator."""

    def __copy__(self) -> Self:
        return copy.deepcopy(self)


class ManagedEnv:
    """Owns a VectorEnv, and seeds and reopens it as other libraries' envs do.

    Without a seed, the first reset draws a random one, so copies made before it differ from each
    other. A reset after `close` opens a new VectorEnv. `options` are the keywords of `make`.
    """

    def __init__(
        self, env_id: str, num_envs: int, render_mode: str | None, options: Mapping[str, Any]
    ) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise OptionError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        self._env_id, self._options = env_id, dict(options)
        self._token = _Token(self._options.pop("token", None))
        self._initial_seed = normalize_seed(self._options.pop("seed", None))
        self._started = False
        self._batch: VectorEnv | None = None
        self._open_batch(num_envs)
        self.spec, self.num_envs = self.batch.spec, self.batch.num_envs

    @property
    def batch(self) -> VectorEnv:
        """The open VectorEnv."""
        if self._batch is None:
            raise UsageError("the env is closed; call reset() to reopen it")
        return self._batch

    def resolve_seed(self, seed: int | None) -> int | None:
        """Return the seed that a reset with `seed` must use, or None to continue the streams."""
        if seed is not None or self._started:
            return normalize_seed(seed)
        return secrets.randbits(SEED_BITS) if self._initial_seed is None else self._initial_seed

    def close(self) -> None:
        """Release the VectorEnv. Further calls do nothing."""
        batch, self._batch, self._started = self._batch, None, False
        if batch is not None:
            batch.close()

    def _prepare_reset(self, seed: int | None) -> int | None:
        """Reopen a closed env, and return the seed for `VectorEnv.reset`."""
        seed = self.resolve_seed(seed)
        if self._batch is None:
            self._open_batch(self.num_envs)
        return seed

    def _record_reset(self, seed: int | None) -> None:
        self._started = True
        if seed is not None:
            self._initial_seed = _derive_seed(seed)  # reopening must not repeat the episodes

    def _render_slot(self, slot: int, ended: bool) -> Array | None:
        if self.render_mode is None:
            return None
        return self.batch.render_final(slot) if ended else self.batch.render(slot)

    def _open_batch(self, num_envs: int) -> None:
        self._batch = self._make_batch(num_envs)
        if self.render_mode is not None:
            self._batch.keep_final_frames()

    def _make_batch(self, num_envs: int) -> VectorEnv:
        return make(self._env_id, num_envs=num_envs, token=self._token.value, **self._options)


def normalize_seed(seed: int | None) -> int | None:
    """Validate `seed`. Integers of any size are valid, and those of over 63 bits are hashed."""
    if isinstance(seed, int | np.integer) and int(seed) >= 1 << SEED_BITS:
        return _derive_seed(int(seed))
    return None if seed is None else ResetOptions.parse({"seed": seed}, "").seed


def _derive_seed(seed: int) -> int:
    return int(np.random.default_rng(seed).integers(1 << SEED_BITS))


class _Token:
    """An access token that survives a deep copy but is never written into a pickle."""

    def __init__(self, value: str | None = None) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()
