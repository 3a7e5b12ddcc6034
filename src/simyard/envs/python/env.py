"""A batch of Python envs, split between this process and worker processes."""

import json
import logging
import math
import mmap
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from simyard import _native
from simyard.envs.base import PoolOptions, ResetOptions
from simyard.envs.python.definitions import EnvDefinition, WorkerSettings, is_importable
from simyard.envs.python.descriptions import build_spec, probe_env
from simyard.envs.python.local_shard import LocalShard
from simyard.envs.python.worker import buffers
from simyard.envs.python.worker.frames import Frame
from simyard.envs.python.worker_process import WorkerProcess
from simyard.envs.validation import ValidatingEnv
from simyard.errors import EnvLostError, OptionError, SimyardError, SnapshotError, UsageError
from simyard.simulators.python_envs import GYMNASIUM, is_hosted_env
from simyard.specs import Array, Buffers

# A further process pays for its synchronization if it takes over this much of each step.
MIN_SHARD_STEP_SECONDS = 150e-6

log = logging.getLogger(__name__)

type ShardHandle = LocalShard | WorkerProcess


class ShardRows(NamedTuple):
    """A shard, and the indices of its envs in the batch."""

    shard: ShardHandle
    rows: range


class PythonEnv(ValidatingEnv):
    """A VectorEnv of Gymnasium, PettingZoo or SMAC envs, whose arrays are in shared memory."""

    def __init__(
        self, definition: EnvDefinition, pool: PoolOptions, worker_settings: WorkerSettings
    ) -> None:
        """Create one env in each process. The others are created at the first reset."""
        self._arguments = definition, pool, worker_settings
        self._definition, self._worker_settings = definition, worker_settings
        self._memory_file: IO[bytes] | None = None
        with ExitStack() as stack:
            try:
                shards, info_metrics, description = self._start_shards(pool, stack)
            except EnvLostError as error:
                if is_hosted_env(definition.env_id):  # its definition is not the caller's
                    raise
                raise OptionError(str(error)) from error.__cause__
            self._resources = stack.pop_all()
        super().__init__(build_spec(definition, info_metrics, description), pool)
        self.repeatable: bool = definition.snapshots and description["repeatable"]
        bounds = [pool.num_envs * index // len(shards) for index in range(len(shards) + 1)]
        self._shards = [
            ShardRows(shard, range(*rows))
            for shard, rows in zip(shards, pairwise(bounds), strict=True)
        ]
        self._description = description
        self._allocator = _native.ArraySet(
            [(field.name, field.dtype, field.shape) for field in self.spec.step_fields]
        )
        self._columns: dict[str, Array] = {}  # mapped at first use, after a server's limit checks
        self._step_columns: list[Array] = []
        self._final_columns: list[Array] = []
        self._action_columns: list[Array] = []
        self._no_final_rows: list[Array] = []
        # The step in flight: its output arrays, the shards still to reply, and its final frames.
        self._batch_arrays: list[Array] = []
        self._pending_shards: list[ShardRows] = []
        self._step_frames: dict[int, bytes] = {}
        self._has_paused_envs = False

    def _start_shards(
        self, pool: PoolOptions, stack: ExitStack
    ) -> tuple[list[ShardHandle], dict[str, Any], dict[str, Any]]:
        """Return the shards, the `info` keys that are metrics, and the env's description."""
        definition, worker_count = self._definition, self._worker_settings.count
        shards: list[ShardHandle]
        if worker_count:
            shards = [self._start_worker(stack) for _ in range(min(worker_count, pool.num_envs))]
        else:
            shards = [LocalShard(asdict(definition) | {"imports": []})]
            stack.callback(shards[0].close)
        max_shard_count = min(pool.threads, pool.num_envs) if worker_count is None else 1
        info_metrics, step_seconds = definition.info_metrics, 0.0
        if info_metrics is None or max_shard_count > 1:
            discovered_metrics, step_seconds = probe_env(shards[0], definition)
            info_metrics = discovered_metrics if info_metrics is None else info_metrics
        description = _describe_shards(shards, info_metrics, definition.env_id)
        useful_shard_count = math.floor(pool.num_envs * step_seconds / MIN_SHARD_STEP_SECONDS)
        extra_count = min(max_shard_count, useful_shard_count) - 1
        if extra_count > 0 and is_importable(definition, description["module"]):
            imports = [description["module"]] if definition.kind == GYMNASIUM else []
            try:
                with ExitStack() as worker_stack:
                    workers = [
                        self._start_worker(worker_stack, imports) for _ in range(extra_count)
                    ]
                    _describe_shards([*shards, *workers], info_metrics, definition.env_id)
                    stack.push(worker_stack.pop_all())
                shards += workers
            except EnvLostError as error:  # for example, only this process has registered the id
                log.warning("stepping in one process, because in a worker %s", error)
                self._memory_file = None
        return shards, info_metrics, description

    def _start_worker(self, stack: ExitStack, imports: list[str] | None = None) -> WorkerProcess:
        if self._memory_file is None:
            self._memory_file = stack.enter_context(_create_memory_file())
        definition = asdict(self._definition) | {"imports": imports or []}
        worker = WorkerProcess(definition, self._worker_settings, self._memory_file.fileno())
        stack.callback(worker.close)
        return worker

    def _map_columns(self) -> None:
        """Allocate the batch's buffers, and give each shard its rows."""
        pool, memory = self._pool_options, None
        if self._memory_file:
            self._memory_file.truncate(buffers.count_buffer_bytes(self._description, pool.num_envs))
            memory = mmap.mmap(self._memory_file.fileno(), 0)
        columns = buffers.map_columns(self._description, pool.num_envs, memory)
        for shard, rows in self._shards:
            seeding = {"seed": pool.seed, "first_slot": pool.first_slot + rows.start}
            if isinstance(shard, LocalShard):
                shard_columns = buffers.slice_columns(columns, rows.start, rows.stop)
                shard.shard.attach_columns(shard_columns, pool.seed, seeding["first_slot"])
            else:
                placement = {"env_count": pool.num_envs, "rows": [rows.start, rows.stop]}
                self._call_shard(shard, {"method": "attach", **placement, **seeding})
        field_columns = [columns[field.name] for field in self.spec.fields]
        self._step_columns = field_columns[: len(self.spec.step_fields)]
        self._final_columns = field_columns[len(self.spec.step_fields) :]
        self._no_final_rows = [column[:0].copy() for column in self._final_columns]
        self._action_columns = [
            columns[buffers.ACTION_PREFIX + name] for name in self.spec.action_names
        ]
        self._columns = columns
        self.select_final_frames(self._final_frame_flags)

    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]:
        self._batch_arrays = self._allocator.provide_arrays(self.num_envs, out)
        if not self._columns:
            self._map_columns()
        try:
            self._send_to_all_shards({"method": "reset", "seed": seed})
            self._wait_for_shards()
        except KeyboardInterrupt:
            self._mark_interrupted()
            raise
        self._reseed(seed)
        return self._read_batch()

    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None:
        self._validate_actions(actions, paused)
        self._batch_arrays = self._allocator.provide_arrays(self.num_envs, out)
        for column, values in zip(self._action_columns, actions, strict=True):
            column[...] = values
        if paused or self._has_paused_envs:
            self._has_paused_envs = True
            self._columns[buffers.PAUSED][:] = np.frombuffer(paused, np.bool_) if paused else False
            self._has_paused_envs = bool(paused)
        self._step_frames = {}
        self._send_to_all_shards({})
        self._in_flight = True

    def _receive(self) -> list[Array]:
        self._wait_for_shards()
        return self._read_batch()

    def _snapshot(self, slots: Array) -> bytes:
        self._require_snapshots()
        self._require_started()
        command = {"method": "snapshot", "slots": slots.tolist()}
        return self._call_shard(self._shards[0].shard, command).body

    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]:
        self._require_snapshots()
        if reset_options.seed is not None:
            raise UsageError("a hosted env is restored by replay, so it cannot take a new seed")
        if len(slots) < self.num_envs:
            self._require_started()
        self._batch_arrays = self._allocator.provide_arrays(self.num_envs, out)
        if not self._columns:
            self._map_columns()
        command = {
            "method": "restore",
            "slots": slots.tolist(),
            "max_steps": reset_options.max_steps,
        }
        self._call_shard(self._shards[0].shard, command, snapshot)
        return self._read_batch()

    def _draw(self, slot: int | None) -> bytes:
        if slot is None:
            return b""  # each frame is a whole image
        self._require_started()
        shard, rows = next(entry for entry in self._shards if slot in entry.rows)
        reply = self._call_shard(shard, {"method": "render", "slot": slot - rows.start})
        return _encode_images(reply, rows.start)[slot]

    def _close(self) -> None:
        self._resources.close()

    def select_final_frames(self, flags: bytes) -> None:
        """Keep the final frames of the envs whose byte in `flags` is not 0."""
        if len(flags) not in (0, self.num_envs):
            raise UsageError(f"final_frames must have {self.num_envs} bytes, not {len(flags)}")
        if self._columns:
            is_kept = np.frombuffer(flags or bytes(self.num_envs), np.uint8) > 0
            self._columns[buffers.KEEPS_FINAL_FRAME][:] = is_kept
        super().select_final_frames(flags)

    def get_final_frames(self) -> Mapping[int, bytes]:
        """Return, by slot, the selected final frames of the last step."""
        return self._step_frames

    def _create_factory(self) -> Callable[[], "PythonEnv"]:
        return partial(PythonEnv, *self._arguments)

    def _require_snapshots(self) -> None:
        """Only a server's envs have snapshots, and each of those has a single shard."""
        if not self.repeatable:
            is_served = self._worker_settings.is_service
            reason = "is not repeatable" if is_served else "is a Python env"
            raise SnapshotError(f"{self.spec.env_id} {reason}, so it has no snapshots")

    def _call_shard(self, shard: ShardHandle, command: dict[str, Any], body: bytes = b"") -> Frame:
        try:
            shard.send(command, body)
            return shard.receive()
        except SimyardError as error:
            self._record_error(error)
            raise
        except KeyboardInterrupt:
            self._mark_interrupted()
            raise

    def _send_to_all_shards(self, command: dict[str, Any]) -> None:
        try:
            for shard, _ in self._shards:
                shard.send(command)
        except SimyardError as error:
            self._record_error(error)
            raise
        except KeyboardInterrupt:
            self._mark_interrupted()
            raise
        self._pending_shards = self._shards[::-1]

    def _wait_for_shards(self) -> None:
        """Collect the replies. A local shard is first, so it steps while the workers do."""
        pending = self._pending_shards
        while pending:
            shard, rows = pending[-1]
            try:
                reply = shard.receive()
            except SimyardError as error:
                self._record_error(error)
                raise
            except KeyboardInterrupt:
                if isinstance(shard, LocalShard):  # a worker completes its step regardless
                    self._mark_interrupted()
                raise
            pending.pop()
            if reply.header:
                self._step_frames |= _encode_images(reply, rows.start)

    def _mark_interrupted(self) -> None:
        reason = "was interrupted while its envs were running; create it again"
        self._record_error(EnvLostError(f"{self.spec.env_id} {reason}"))

    def _read_batch(self) -> list[Array]:
        """Copy the shards' rows to the output arrays, and append the rows of the ended envs."""
        arrays, columns = self._batch_arrays, self._columns
        for array, column in zip(arrays, self._step_columns, strict=True):
            array[...] = column
        self._discrete_validator.store_masks(arrays[self.spec.mask_fields])
        self._started = True
        terminated, truncated = columns["terminated"], columns["truncated"]
        if b"\1" not in terminated.tobytes() + truncated.tobytes():  # much faster than `any`
            return arrays + self._no_final_rows
        (ended_indices,) = (terminated | truncated).nonzero()
        return arrays + [column.take(ended_indices, axis=0) for column in self._final_columns]


def _describe_shards(
    shards: list[ShardHandle], info_metrics: Mapping[str, str], env_id: str
) -> dict[str, Any]:
    """Declare `info_metrics` in every shard, and return the description that they share."""
    for shard in shards:
        shard.send({"method": "describe", "info_metrics": info_metrics})
    # The round trip makes this process's description comparable with a worker's.
    descriptions = [json.loads(json.dumps(shard.receive().header)) for shard in shards]
    if any(description != descriptions[0] for description in descriptions):
        raise EnvLostError(f"{env_id} has different spaces or code in each process")
    description: dict[str, Any] = descriptions[0]
    return description


def _create_memory_file() -> IO[bytes]:
    """Create an unnamed file, which the kernel frees when the last process that holds it exits."""
    if sys.platform == "linux":
        return os.fdopen(_native.create_memory_file("simyard-python-env"), "r+b")
    return tempfile.TemporaryFile()


def _encode_images(reply: Frame, first_index: int) -> dict[int, bytes]:
    """Return the drawing of each image in a shard's reply, by its env's index in the batch."""
    from simyard.rendering import encode_image  # Pillow is slow to import, and rarely needed

    drawings, offset = {}, 0
    for index, *shape in reply.header["images"]:
        image: Array = np.ndarray(shape, np.uint8, reply.body, offset)
        drawings[first_index + index] = encode_image(image)
        offset += image.nbytes
    return drawings
