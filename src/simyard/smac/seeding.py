"""Derivation of a separate, reproducible seed for each worker from the one that they share.

PyMARL passes one seed to all of its workers. In SMACv2 they still differ, since teams and positions
are drawn from unseeded generators. In SMAC they diverge as soon as their actions differ, since one
generator serves all episodes. A battle's episodes depend on the seed alone, so would all be equal.
"""

import functools
import hashlib
import itertools
import math
import multiprocessing
import os
import random
import secrets
import threading
import time
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from typing import Any

from simyard.specs import Array

SEED_BITS = 63


@dataclass
class ProcessState:
    """The bookkeeping of this process. A forked child starts a new one."""

    # For each `os.fork` that led to this process: the forking Process, and the child's index.
    fork_path: tuple[tuple[BaseProcess, int], ...] = ()
    fork_count: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    # The open envs, grouped by their seed, worker and arguments.
    groups: "weakref.WeakValueDictionary[object, weakref.WeakSet[SeedStream]]" = field(
        default_factory=weakref.WeakValueDictionary
    )


_state = ProcessState()


def _count_fork() -> None:
    _state.fork_count += 1


def _enter_forked_child() -> None:
    global _state
    fork = (multiprocessing.current_process(), _state.fork_count)
    _state = ProcessState(fork_path=(*_state.fork_path, fork))


os.register_at_fork(before=_count_fork, after_in_child=_enter_forked_child)


def get_worker_id() -> tuple[int, ...]:
    """Return this process's position in the process tree, which is empty for the main process.

    It depends on the order in which processes were created, and not on the start method.
    """
    process = multiprocessing.current_process()
    # A fork by `multiprocessing` replaces the current Process, so only direct forks remain.
    direct_forks = [-index for parent, index in _state.fork_path if parent is process]
    return (*_get_process_path(process), *direct_forks)


@functools.cache
def _get_process_path(_process: BaseProcess) -> tuple[int, ...]:
    if multiprocessing.parent_process() is None:
        return ()
    # The process's own name may be custom, but a child's default name is documented to be
    # "Process-N1:...:Nk", where each N is the index of a process among its parent's children.
    child_path = multiprocessing.Process().name.partition("-")[2].split(":")
    return tuple(map(int, child_path[:-1]))


class SeedStream:
    """Decides when one env must be reseeded, and with which seed.

    The first env in the main process uses `seed` itself. Envs in other processes never share their
    episodes. Within a process, envs with equal `arguments_digest` form a group if they are created
    before any of them steps, as a runner's are; a later one is a rerun. A group's envs differ from
    the start if `has_random_teams`, and otherwise once their actions have differed in an episode.
    """

    def __init__(
        self,
        seed: int | None,
        worker_index: int | None,
        arguments_digest: bytes,
        has_random_teams: bool,
    ) -> None:
        self.seed = seed
        self._worker_index = worker_index
        self._arguments_digest = arguments_digest
        self._has_random_teams = has_random_teams
        self._base_seed = seed
        self._seed_time = time.monotonic_ns()
        self._first_step_time = math.inf
        self._worker_id: tuple[int, ...] | None = None
        self._group: weakref.WeakSet[SeedStream] | None = None
        self._env_index = 0  # within the group
        self._pending_seed: int | None = None
        self._is_shared = False  # whether others in the group may play the same episodes
        self._episode_index = 0
        self._action_digests: dict[int, int] = {}  # by episode, while the stream is shared

    def set_seed(self, seed: int | None) -> None:
        """Make the next episode the first one for `seed`."""
        self.close()
        self.seed = self._base_seed = seed
        self._seed_time, self._worker_id = time.monotonic_ns(), None

    def record_step(self) -> None:
        """Close this env's group to the envs that are created from now on."""
        self._first_step_time = min(self._first_step_time, time.monotonic_ns())

    def begin_episode(self, previous_actions: Iterable[Array]) -> int | None:
        """Return the seed with which the env must restart its episodes, or None to continue."""
        self._bind_to_worker()
        if self._pending_seed is None and self._is_shared and self._has_diverged(previous_actions):
            self._is_shared = False
            self._pending_seed = self._derive_seed(self._env_index, self._episode_index)
        self._episode_index += 1
        seed, self._pending_seed = self._pending_seed, None
        return seed

    def close(self) -> None:
        """Leave the group, so that the next env with these arguments repeats these episodes."""
        with _state.lock:
            if self._group is not None:
                self._group.discard(self)
        self._group = None

    def __getstate__(self) -> dict[str, Any]:
        self._bind_to_worker()  # so that a copy of a new env plays the original's episodes
        return vars(self) | {"_group": None}

    def _bind_to_worker(self) -> None:
        if self._worker_index is None:
            worker_id = get_worker_id()
        else:
            worker_id = (self._worker_index,) if self._worker_index else ()
        if worker_id == self._worker_id:
            return
        if self._base_seed is None:
            # SMACv2 draws from the module `random`, so its trainers seed that instead of the env.
            draw_bits = random.getrandbits if self._has_random_teams else secrets.randbits
            self._base_seed = draw_bits(SEED_BITS)
        self._worker_id, self._episode_index, self._action_digests = worker_id, 0, {}
        self._first_step_time = math.inf
        if self._worker_index is None:
            self._join_group()
        self._is_shared = not self._has_random_teams
        is_separate = self._has_random_teams and self._env_index > 0
        self._pending_seed = self._derive_seed(*[self._env_index] * is_separate)

    def _join_group(self) -> None:
        key = (self._base_seed, self._worker_id, self._arguments_digest)
        with _state.lock:
            group = _state.groups.get(key)
            if group is None or any(each._first_step_time < self._seed_time for each in group):
                group = _state.groups[key] = weakref.WeakSet()
            self._group = group
            used = {stream._env_index for stream in self._group}
            self._env_index = next(index for index in itertools.count() if index not in used)
            self._group.add(self)

    def _has_diverged(self, actions: Iterable[Array]) -> bool:
        """Record the last episode's actions, and return whether a peer recorded different ones."""
        if self._group is None or len(self._group) == 1:
            return False
        with _state.lock:
            peers = [stream for stream in self._group if stream is not self and stream._is_shared]
        if not peers:
            return False
        episode = self._episode_index
        digest = zlib.crc32(b"".join(step_actions.tobytes() for step_actions in actions))
        self._action_digests[episode] = digest
        return any(peer._action_digests.get(episode, digest) != digest for peer in peers)

    def _derive_seed(self, *indices: int) -> int:
        assert self._base_seed is not None
        if not self._worker_id and not indices:
            return self._base_seed
        digest = hashlib.sha256(repr((self._base_seed, self._worker_id, indices)).encode()).digest()
        return int.from_bytes(digest) % (1 << SEED_BITS)
