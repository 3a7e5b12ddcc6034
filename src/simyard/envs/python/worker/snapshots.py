"""Snapshots of the Python envs on an env server.

Third-party envs have no common way to copy their state, and unpickling client data is unsafe. A
snapshot therefore holds the episode's seed and actions, and a restore replays them. It also holds a
checksum of the episode's rows and rewards, so that a replay that diverges is rejected.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from . import buffers
from .adapters import TERMINATED, TRUNCATED
from .batch import EnvBatch, SlotFactory
from .slots import EnvSlot, compute_checksum

if TYPE_CHECKING:
    from .spaces import Array

MAX_ACTION_LOG_BYTES = 1 << 20  # per episode; a longer episode cannot be snapshotted

_RECORD_HEADER = struct.Struct("<I8s")  # size and checksum, as in a native simulator's records
_RECORD_STATE = struct.Struct("<QQQQI")


class SnapshotError(Exception):
    """A snapshot failed, leaving the envs unchanged. Clients get simyard's error of this name."""


class SnapshotRecord(NamedTuple):
    """One env's part of a snapshot: the data that is needed to replay its current episode."""

    seed: int
    slot_index: int
    episode_index: int  # counted from 0 under `seed`
    max_length: int
    trajectory_checksum: int  # a running CRC-32 of the episode's rows and rewards
    actions: bytes

    def pack(self, env_id: str) -> bytes:
        """Serialize the record with `env_id`, preceded by its size and checksum."""
        body = _pack_env_id(env_id) + _RECORD_STATE.pack(*self[:-1]) + self.actions
        return _RECORD_HEADER.pack(len(body), compute_checksum(body)) + body


def parse_records(snapshot: bytes, env_id: str) -> Iterator[SnapshotRecord]:
    """Yield the records in `snapshot`. Raise SnapshotError if it is corrupt or not of `env_id`."""
    offset, env_id_prefix = 0, _pack_env_id(env_id)
    while offset < len(snapshot):
        try:
            size, checksum = _RECORD_HEADER.unpack_from(snapshot, offset)
            offset += _RECORD_HEADER.size + size
            body = snapshot[offset - size : offset]
            if compute_checksum(body) != checksum:
                raise SnapshotError("the snapshot is damaged: its checksum is not valid")
            if not body.startswith(env_id_prefix):
                raise SnapshotError(f"the snapshot's env is not {env_id}")
            state = _RECORD_STATE.unpack_from(body, len(env_id_prefix))
        except struct.error:
            raise SnapshotError("the snapshot is damaged: it ends too soon") from None
        yield SnapshotRecord._make((*state, body[len(env_id_prefix) + _RECORD_STATE.size :]))


class RecordingBatch(EnvBatch):
    """A batch that logs each episode's actions and checksum, so that it can be snapshotted."""

    def __init__(
        self, factory: SlotFactory, slots: list[EnvSlot], columns: Mapping[str, Array]
    ) -> None:
        super().__init__(factory, slots, columns)
        self._factory, layout = factory, factory.layout
        field_names = [field["name"] for field in layout.fields]
        # The checksum covers a step's packed row up to `truncated`, with zeros for its outcome.
        checksum_fields = layout.fields[: field_names.index(TRUNCATED) + 1]
        self._state_rows = np.zeros(len(slots), buffers.build_row_dtype(checksum_fields))
        self._state_names = [name for name in field_names if name.startswith(("obs/", "mask/"))]
        self._state_names += ["alive", "active"]
        self._action_rows = np.zeros(len(slots), buffers.build_row_dtype(layout.actions))

    def reset(self, seed: int | None, first_slot: int) -> None:
        """Start new episodes, with empty logs."""
        super().reset(seed, first_slot)
        self._record_rows([False] * len(self.slots))

    def step(self) -> None:
        """Step the envs that are not paused, and log their actions."""
        for name in self._action_rows.dtype.names or ():
            self._action_rows[name] = self.columns[buffers.ACTION_PREFIX + name]
        super().step()
        self._record_rows(self.columns[buffers.PAUSED].tolist())

    def create_snapshot(self, indices: Sequence[int]) -> bytes:
        """Return the packed records of the envs at `indices`."""
        records = []
        for slot in map(self.slots.__getitem__, indices):
            if len(slot.action_log) > MAX_ACTION_LOG_BYTES:
                raise SnapshotError(
                    f"the actions of slot {slot.slot_index}'s episode exceed the limit of"
                    f" {MAX_ACTION_LOG_BYTES:,} bytes for a hosted env's snapshot"
                )
            episode_key = slot.seed, slot.slot_index, slot.episode_index
            record = SnapshotRecord(
                *episode_key, slot.max_length, slot.trajectory_checksum, bytes(slot.action_log)
            )
            records.append(record.pack(self._env_id))
        return b"".join(records)

    def restore_snapshot(
        self, snapshot: bytes, indices: Sequence[int], max_steps: int | None
    ) -> None:
        """Restore `snapshot` into `indices`. `max_steps` limits the episodes' further steps.

        The replays run in spare envs, so that a rejected snapshot changes nothing.
        """
        factory, record_count = self._factory, 0
        for _ in parse_records(snapshot, self._env_id):
            factory.on_progress()
            record_count += 1
        if record_count != len(indices):
            raise SnapshotError(
                f"the snapshot holds {record_count} env states,"
                f" but {len(indices)} slots are to be restored"
            )
        replays = [
            RecordingBatch(factory, [slot], buffers.map_columns(factory.description, 1))
            for slot in factory.take_slots(record_count)
        ]
        try:
            for replay, record in zip(replays, parse_records(snapshot, self._env_id)):
                replay._replay_record(record)
        except SnapshotError:
            factory.spare_slots += [replay.slots[0] for replay in replays]
            raise
        for index, replay in zip(indices, replays):
            if self.slots[index]:
                factory.spare_slots.append(self.slots[index])
            self.slots[index] = slot = replay.slots[0]
            self.stepper.has_masks = self.stepper.has_masks or replay.stepper.has_masks
            for name in self._state_names:
                self.columns[name][index] = replay.columns[name][0]
            if max_steps:
                slot.set_max_length(slot.length + max_steps)
        self.clear_outcomes()

    def _record_rows(self, paused_flags: Sequence[bool]) -> None:
        for name in self._state_names:
            self._state_rows[name] = self.columns[name]
        rows = zip(*map(_split_rows, (self._state_rows, self._action_rows, self.columns["reward"])))
        for slot, is_paused, (state, actions, rewards) in zip(self.slots, paused_flags, rows):
            if is_paused:
                continue
            if slot.length == 0:
                slot.action_log, slot.trajectory_checksum = bytearray(), zlib.crc32(state)
                continue
            if len(slot.action_log) <= MAX_ACTION_LOG_BYTES:
                slot.action_log += actions
            checksum = zlib.crc32(rewards, slot.trajectory_checksum)
            slot.trajectory_checksum = zlib.crc32(state, checksum)

    def _replay_record(self, record: SnapshotRecord) -> None:
        """Replay `record` in this batch's only env. Raise SnapshotError if it diverges."""
        (slot,), columns, action_dtype = self.slots, self.columns, self._action_rows.dtype
        step_count, extra_bytes = divmod(len(record.actions), action_dtype.itemsize)
        if (
            extra_bytes
            or len(record.actions) > MAX_ACTION_LOG_BYTES
            or step_count >= record.max_length
        ):
            raise SnapshotError("the snapshot is damaged: its length is not valid")
        slot.seed, slot.slot_index = record.seed, record.slot_index
        slot.episode_index = record.episode_index - 1
        self.reset(None, 0)
        slot.set_max_length(record.max_length)
        action_rows: Array = np.frombuffer(record.actions, action_dtype)
        for actions in action_rows:
            if not self._are_actions_valid(actions):
                break
            for name in action_dtype.names or ():
                columns[buffers.ACTION_PREFIX + name][0] = actions[name]
            self.step()
            if columns[TERMINATED][0] or columns[TRUNCATED][0]:
                break
        else:
            if slot.trajectory_checksum == record.trajectory_checksum:
                return
        raise SnapshotError(
            "the snapshot's episode diverged when it was replayed: the env has changed,"
            " or it is not repeatable"
        )

    def _are_actions_valid(self, actions: Array) -> bool:
        """Return whether `actions` satisfies the first env's masks and the control bounds."""
        layout = self._factory.layout
        choices_are_legal = all(
            0 <= choice < len(mask) and mask[choice]
            for head in layout.choice_counts
            for choice, mask in zip(actions[head], self.columns[f"mask/{head}"][0])
        )
        return choices_are_legal and all(
            np.all(np.isfinite(actions[name]) & (leaf.low <= actions[name]))
            and np.all(actions[name] <= leaf.high)
            for name, leaf in layout.control_spaces.items()
        )


def _split_rows(array: Array) -> list[bytes]:
    data = array.tobytes()
    row_bytes = len(data) // len(array)
    return [data[offset : offset + row_bytes] for offset in range(0, len(data), row_bytes)]


def _pack_env_id(env_id: str) -> bytes:
    encoded_id = env_id.encode()[:255]
    return bytes([len(encoded_id)]) + encoded_id
