"""A replay buffer of whole episodes, for recurrent off-policy algorithms."""

import heapq
import logging
import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simyard_learner.data.minibatch import Minibatch

EPISODES_PER_SEQUENCE = 4  # on average; more would shorten the padding, but lengthen the recurrence
STATIC_LENGTH_RATIO = 2**0.25  # between consecutive lengths that a CUDA graph is captured for

log = logging.getLogger(__name__)


class Episode(NamedTuple):
    """Consecutive steps of one env."""

    records: Tensor  # uint8 [steps, record size]
    slot: int  # the env's index among the envs of all ranks


class EpisodeBuffer:
    """Keeps the newest complete episodes, each as one unpadded tensor of step records."""

    def __init__(self, capacity: int, max_bytes: int, slots: range) -> None:
        """Keep `capacity` episodes of the envs in `slots`, or as many as fit in `max_bytes`."""
        self._capacity, self._max_bytes, self._slots = capacity, max_bytes, slots
        self._episodes: deque[Episode] = deque()
        self._byte_count = 0
        self.is_memory_limited = False  # whether `max_bytes` has evicted an episode
        self._running_chunks: list[list[Tensor]] = [[] for _ in slots]
        self._batch_records = torch.zeros(0, 0, dtype=torch.uint8)

    def __len__(self) -> int:
        return len(self._episodes)

    def add_steps(
        self, records: Tensor, ended: Tensor, final_records: Mapping[tuple[int, int], Tensor]
    ) -> int:
        """Add `records`, shaped [time, envs, size], and return how many episodes they complete.

        `ended` is a bool [time, envs]. `final_records` holds a record, shaped [1, size], to append
        to some of the completed episodes, by their last step's index and their env's index.
        """
        starts = [0] * len(self._slots)
        env_records, ends = records.unbind(1), ended.nonzero().tolist()
        for step_index, env_index in ends:
            chunks = self._running_chunks[env_index]
            chunks.append(env_records[env_index][starts[env_index] : step_index + 1])
            if (step_index, env_index) in final_records:
                chunks.append(final_records[step_index, env_index])
            self._append_episode(Episode(torch.cat(chunks), self._slots[env_index]))
            chunks.clear()
            starts[env_index] = step_index + 1
        for chunks, steps, start in zip(self._running_chunks, env_records, starts, strict=True):
            if start < len(steps):
                chunks.append(steps[start:].clone())  # A view would keep the whole rollout alive.
        return len(ends)

    def sample_episodes(
        self, count: int, generator: np.random.Generator, min_sequence_count: int
    ) -> tuple[Tensor, Minibatch]:
        """Sample `count` distinct episodes, and pack them end to end into equally long sequences.

        Returns the records, shaped [rows, 1, size], which the next call overwrites, and the
        sequences' indices into them. Index 0 is a record of zeros, which pads the sequences.
        """
        indices = generator.choice(len(self._episodes), count, replace=False)
        episodes = [self._episodes[index].records for index in indices]
        lengths = [len(records) for records in episodes]
        row_count = sum(lengths) + 1
        if len(self._batch_records) < row_count:
            self._batch_records = episodes[0].new_zeros(2 * row_count, episodes[0].shape[1])
        torch.cat(episodes, out=self._batch_records[1:row_count])
        sequence_count = min(count, max(min_sequence_count, count // EPISODES_PER_SEQUENCE))
        sequences = pack_sequences(lengths, sequence_count, not self._batch_records.is_cpu)
        return self._batch_records[:, None], Minibatch(sequences.to(self._batch_records.device))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the episodes. The results of several ranks can be concatenated."""
        running_episodes = [
            Episode(torch.cat(chunks), slot)
            for chunks, slot in zip(self._running_chunks, self._slots, strict=True)
            if chunks
        ]
        episodes = [*self._episodes, *running_episodes]
        if not episodes:
            return {}
        rows = [
            (len(records), slot, index < len(self._episodes))
            for index, (records, slot) in enumerate(episodes)
        ]
        return {
            "records": torch.cat([records for records, _ in episodes]).cpu(),
            "episodes": torch.tensor(rows),
        }

    def load_state_dict(
        self, state: Mapping[str, Tensor], device: torch.device, continuous: bool
    ) -> None:
        """Load this buffer's slots from `state`. Running episodes are kept only if `continuous`."""
        rows = state["episodes"].tolist()
        all_records = state["records"].split([length for length, _, _ in rows])  # type: ignore[no-untyped-call]
        for records, (_, slot, is_complete) in zip(all_records, rows, strict=True):
            if slot not in self._slots:
                continue
            if is_complete:
                self._append_episode(Episode(records.to(device, copy=True), slot))
            elif continuous:
                self._running_chunks[self._slots.index(slot)] = [records.to(device, copy=True)]

    def _append_episode(self, episode: Episode) -> None:
        self._episodes.append(episode)
        self._byte_count += episode.records.nbytes
        while len(self._episodes) > self._capacity or self._byte_count > self._max_bytes:
            if len(self._episodes) <= self._capacity and not self.is_memory_limited:
                log.warning(
                    "the replay buffer holds only %d of %d episodes, because of buffer_gigabytes",
                    len(self._episodes) - 1,
                    self._capacity,
                )
                self.is_memory_limited = True
            self._byte_count -= self._episodes.popleft().records.nbytes


def pack_sequences(lengths: Sequence[int], sequence_count: int, rounds_length: bool) -> Tensor:
    """Assign each episode, longest first, to the shortest sequence so far.

    The episodes occupy consecutive indices from 1 on. Returns indices shaped [sequence_count,
    length], padded with 0. With `rounds_length`, only a few different lengths occur.
    """
    starts = np.cumsum([1, *lengths])
    heap = [(0, sequence) for sequence in range(sequence_count)]
    placements = []
    for episode in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        offset, sequence = heap[0]
        placements.append((episode, sequence, offset))
        heapq.heapreplace(heap, (offset + lengths[episode], sequence))
    length, _ = max(heap)
    if rounds_length:
        exponent = math.ceil(math.log(length, STATIC_LENGTH_RATIO))
        length = max(length, math.ceil(STATIC_LENGTH_RATIO**exponent))
    indices = np.zeros((sequence_count, length), np.int64)
    for episode, sequence, offset in placements:
        indices[sequence, offset : offset + lengths[episode]] = np.arange(
            starts[episode], starts[episode + 1]
        )
    return torch.from_numpy(indices)
