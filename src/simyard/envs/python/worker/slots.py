"""One env of a batch, with the bookkeeping of its current episode."""

from __future__ import annotations

import hashlib
import struct
from typing import Any

from .adapters import EnvAdapter


class EnvSlot:
    """One env, the indices that select its episode's seed, and that episode's totals."""

    def __init__(self, adapter: EnvAdapter) -> None:
        self.adapter = adapter
        self.step_env: Any = adapter.step_env
        self.seed, self.slot_index, self.episode_index = 0, 0, -1
        self.length, self.max_length, self.episode_return = 0, 0, 0.0
        self.info_totals: list[float] = []
        # Only a batch that supports snapshots maintains these.
        self.action_log, self.trajectory_checksum = bytearray(), 0

    def set_seed(self, seed: int, slot_index: int) -> None:
        """Make the next episode the first one under `seed` and `slot_index`."""
        self.seed, self.slot_index, self.episode_index = seed, slot_index, -1

    def set_max_length(self, max_length: int) -> None:
        """Truncate the current episode at `max_length`, or at the env's time limit if earlier."""
        self.max_length = min(max_length, self.adapter.time_limit or max_length)

    def begin_episode(self, max_length: int, info_totals: list[float]) -> int:
        """Clear the totals, and return the new episode's seed, which no earlier action affects."""
        self.episode_index = (self.episode_index + 1) % 2**64
        seed = derive_episode_seed(self.seed, self.slot_index, self.episode_index)
        if self.episode_index == 0:
            self.adapter.reseed(seed)
        self.length, self.episode_return = 0, 0.0
        self.set_max_length(max_length)
        self.info_totals = info_totals
        return seed


def derive_episode_seed(seed: int, slot_index: int, episode_index: int) -> int:
    """Derive an episode's 31-bit seed by hashing the pool's `seed` and the two indices."""
    key = struct.pack("<QQQ", seed, slot_index, episode_index)
    return int.from_bytes(compute_checksum(key), "little") % 2**31  # some envs reject larger seeds


def compute_checksum(data: bytes) -> bytes:
    """Return an 8-byte hash of `data`."""
    return hashlib.blake2b(data, digest_size=8).digest()
