"""One client's batch of envs, which applies commands in order and deduplicates retries."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress

import numpy as np

from simyard import _native
from simyard.config.limits import round_up_to_megabytes
from simyard.envs.local import LocalEnv
from simyard.errors import EnvLostError, LimitError, NotFoundError, UsageError
from simyard.specs import Step
from simyard.v1 import env_pb2
from simyard.wire import batches
from simyard.wire.reply_chunks import ReplyWithPayload
from simyard_server.pools.factory import OpenedEnv
from simyard_server.pools.limits import Limits
from simyard_server.pools.metrics import EnvServerMetrics
from simyard_server.pools.shared_memory import MIN_SHARED_BATCH_BYTES, SharedBatchMemory

# Over gRPC, a short step runs in the event loop, which saves a thread handoff. All other work goes
# to the pool's own thread, so that no client blocks another and several cores are used.
MAX_INLINE_STEP_SECONDS = 2e-3
THREAD_HANDOFF_SECONDS = 2e-4  # the limit while other pools also need the event loop
STEP_COMMAND_KINDS = ("step", "partial_step")
MAX_QUEUED_COMMANDS = 8  # per pool, from concurrent streams or calls

_LOG_EVENTS = {
    "opened": (logging.INFO, "was opened"),
    "recovering": (logging.INFO, "was opened to replace a lost pool"),
    "closed": (logging.INFO, "was closed"),
    "expired": (logging.WARNING, "was freed because its lease expired"),
    "failed": (logging.ERROR, "failed"),
}

log = logging.getLogger(__name__)


class Pool:
    """A batch of envs with its lease, its executor thread and its command sequence."""

    def __init__(
        self,
        opened_env: OpenedEnv,
        executor: ThreadPoolExecutor,
        limits: Limits,
        metrics: EnvServerMetrics,
        log_fields: Mapping[str, object],
    ) -> None:
        """Wrap `opened_env`. `log_fields` is added to each of the pool's log records."""
        self.spec, self.repeatable = opened_env.spec, opened_env.repeatable
        self.opened_at = self.last_used_at = time.monotonic()
        self.holder_count = 0  # open connections that prevent the lease from expiring
        self.local_stream_task: asyncio.Task[None] | None = None
        self.local_stream_executor = ThreadPoolExecutor(1)  # starts its thread on first use
        self._env = opened_env.env
        self._executor = executor
        self._limits = limits
        env_id, num_envs = opened_env.spec.env_id, opened_env.env.num_envs
        self._log_fields = {**log_fields, "env": env_id, "envs": num_envs}
        self._codec = batches.create_codec(opened_env.spec, num_envs)
        self._action_reader = batches.ActionReader(opened_env.env.spec, num_envs)
        # The last command that had a sequence number, cached for retries.
        self._last_sequence = 0
        self._last_response = ReplyWithPayload(env_pb2.Reply())
        self._shared_memory: SharedBatchMemory | None = None
        self._native_pool: _native.Pool | None = None
        if isinstance(opened_env.env, LocalEnv):
            self._native_pool = opened_env.env.enable_encoded_steps(self._codec)
        self._is_native = self._native_pool is not None
        self._final_frame_flags = b""  # of the last step command
        requested_names = {field.name for field in opened_env.spec.fields}
        self._field_is_sent = [
            field.name in requested_names for field in opened_env.env.spec.fields
        ]
        self._last_step_seconds = math.inf
        self._env_lock = threading.Lock()  # held by whichever thread is applying a command
        self._command_lock = asyncio.Lock()  # orders the gRPC commands that wait for the executor
        self._queued_count = 0
        self._closed = self._failed = False
        self._metrics = metrics
        self._step_counters = metrics.step_counters[env_id]

    @property
    def is_busy(self) -> bool:
        """Whether a command is running."""
        return self._command_lock.locked() or self._env_lock.locked()

    def renew_lease(self) -> None:
        """Restart the lease period."""
        self.last_used_at = time.monotonic()

    async def execute_command(
        self, command: env_pb2.Command, *, is_contended: bool = False
    ) -> ReplyWithPayload:
        """Apply `command`: in the event loop if it is a fast step, else on the pool's thread.

        `is_contended` states that other pools also need the event loop.
        """
        self.renew_lease()
        max_seconds = THREAD_HANDOFF_SECONDS if is_contended else MAX_INLINE_STEP_SECONDS
        is_fast_step = (
            self._is_native  # a hosted env's step may hang, however fast the previous one was
            and self._last_step_seconds < max_seconds
            and command.WhichOneof("kind") in STEP_COMMAND_KINDS
        )
        is_idle = not (self._queued_count or self._command_lock.locked())
        if is_fast_step and is_idle and self._env_lock.acquire(blocking=False):
            try:
                return self._apply_command(command, None)
            finally:
                self._env_lock.release()
        await self._acquire_command_lock()
        future = asyncio.wrap_future(self._executor.submit(self.execute_blocking, command))
        # Hold the lock until the command finishes, even if the caller is canceled.
        future.add_done_callback(self._finish_command)
        return await asyncio.shield(future)

    def execute_blocking(
        self, command: env_pb2.Command, memory: SharedBatchMemory | None = None
    ) -> ReplyWithPayload:
        """Apply `command` on the calling thread. A numbered command's batch goes to `memory`."""
        with self._env_lock:
            try:
                return self._apply_command(command, memory)
            except EnvLostError as error:
                if not self._failed:
                    self._failed = True
                    self._metrics.failures.labels(self.spec.env_id).inc()
                    self.log_event("failed", error)
                raise
            finally:
                self.renew_lease()

    def provide_shared_memory(self) -> SharedBatchMemory | None:
        """Return the pool's shared memory, or None if batches are small or it cannot be created."""
        max_batch_bytes = self._codec.get_max_bytes(self._env.num_envs)
        if not self._shared_memory and max_batch_bytes >= MIN_SHARED_BATCH_BYTES:
            with suppress(OSError):  # the socket then carries the batches
                self._shared_memory = SharedBatchMemory(max_batch_bytes)
        return self._shared_memory

    def close(self) -> "asyncio.Future[None]":
        """Reject further commands, and return a future that completes once the env is closed."""
        self._closed = True
        if self.local_stream_task:
            self.local_stream_task.cancel()
        self.local_stream_executor.shutdown(wait=False)
        close_future = asyncio.wrap_future(self._executor.submit(self._release_env))
        self._executor.shutdown(wait=False)
        return close_future

    def log_event(self, event: str, cause: object = "") -> None:
        """Log a lifecycle event, which must be a key of `_LOG_EVENTS`."""
        level, description = _LOG_EVENTS[event]
        text = f"pool {self._log_fields['pool']} of {self.spec.env_id} {description}"
        log.log(
            level, f"{text}: {cause}" if cause else text, extra={"event": event, **self._log_fields}
        )

    async def _acquire_command_lock(self) -> None:
        if self._queued_count >= MAX_QUEUED_COMMANDS:
            raise LimitError(
                f"the limit of {MAX_QUEUED_COMMANDS} queued commands for this pool is reached"
            )
        self._queued_count += 1
        try:
            await self._command_lock.acquire()
        finally:
            self._queued_count -= 1
        if self._closed:
            self._command_lock.release()
            raise NotFoundError("the pool has been closed")

    def _finish_command(self, future: "asyncio.Future[ReplyWithPayload]") -> None:
        self._command_lock.release()
        future.exception()  # or asyncio would log the error of a command whose caller was canceled

    def _apply_command(
        self, command: env_pb2.Command, memory: SharedBatchMemory | None
    ) -> ReplyWithPayload:
        """Apply `command`. A retry of the last sequence number returns the cached response."""
        if self._closed:
            raise NotFoundError("the pool has been closed")
        kind, sequence = command.WhichOneof("kind"), command.sequence
        if kind == "snapshot":
            snapshot = self._env.snapshot(self._validate_slots(command.snapshot.slots))
            self._limits.require(
                "max_message_mb", round_up_to_megabytes(len(snapshot)), "the snapshot"
            )
            return ReplyWithPayload(env_pb2.Reply(sequence=sequence, snapshot=snapshot))
        if kind == "draw":
            slot = command.draw.slot if command.draw.HasField("slot") else None
            return ReplyWithPayload(env_pb2.Reply(sequence=sequence, drawing=self._env.draw(slot)))
        if sequence and sequence != self._last_sequence + 1:
            if sequence != self._last_sequence:
                raise UsageError(
                    f"the command's sequence is {sequence}; expected {self._last_sequence + 1}"
                )
            self._metrics.repeats.inc()
            return self._last_response

        reply = env_pb2.Reply(sequence=sequence)
        batch, buffer = reply.batch, None
        if memory and sequence:  # an unnumbered command must not overwrite the cached response
            batch.shared_offset, buffer = memory.get_buffer(sequence)
        if kind in STEP_COMMAND_KINDS:
            data = self._apply_step(command, getattr(command, kind).actions, batch, buffer)
        else:
            batch.ended, data = self._encode_step(self._reset_or_restore(command), buffer)
            self._step_counters.record_batch(len(data))
        if buffer is not None:
            batch.shared_bytes = len(data)
        response = ReplyWithPayload(reply, data)
        if sequence:
            self._last_sequence, self._last_response = sequence, response
        return response

    def _apply_step(
        self,
        command: env_pb2.Command,
        actions: bytes,
        batch: env_pb2.Batch,
        buffer: memoryview | None,
    ) -> bytes | memoryview:
        """Step, set the metadata in `batch`, and return its data: in `buffer`, if that is given."""
        native_pool, paused = self._native_pool, command.partial_step.paused
        if command.final_frames != self._final_frame_flags:
            self._env.select_final_frames(command.final_frames)
            self._final_frame_flags = command.final_frames
        start_time = time.perf_counter()
        data: bytes | memoryview
        if not native_pool:
            paused_flags = np.frombuffer(paused, np.uint8) > 0 if paused else None
            step = self._env.step(self._action_reader.read(actions), paused=paused_flags)
            ended_count, data = self._encode_step(step, buffer)
        elif buffer is None:
            ended_count, data = native_pool.step_encoded(actions, paused)
        else:
            ended_count, size = native_pool.step_encoded_into(actions, paused, buffer)
            data = buffer[:size]
        batch.ended = ended_count
        if ended_count and self._final_frame_flags:
            batch.final_frames.update(self._env.get_final_frames())
        self._last_step_seconds = time.perf_counter() - start_time
        step_count = paused.count(0) if paused else self._env.num_envs
        self._step_counters.record_batch(len(data), step_count, self._last_step_seconds)
        return data

    def _encode_step(self, step: Step, buffer: memoryview | None) -> tuple[int, bytes | memoryview]:
        """Return the ended episode count and the encoded arrays: in `buffer`, if that is given."""
        ended_count = len(step.episodes["length"])
        arrays = list(compress(step.get_arrays(), self._field_is_sent))
        data = self._codec.encode(arrays, ended_count)
        if buffer is None:
            return ended_count, data
        buffer[: len(data)] = data
        return ended_count, buffer[: len(data)]

    def _reset_or_restore(self, command: env_pb2.Command) -> Step:
        if command.HasField("reset"):
            return self._env.reset(
                seed=command.reset.seed if command.reset.HasField("seed") else None
            )
        if not command.HasField("restore"):
            raise UsageError("the command's kind is missing or unknown to this server")
        restore = command.restore
        return self._env.restore(
            restore.snapshot,
            self._validate_slots(restore.slots),
            seed=restore.seed if restore.HasField("seed") else None,
            max_steps=restore.max_steps if restore.HasField("max_steps") else None,
        )

    def _release_env(self) -> None:
        with self._env_lock:
            # These attributes reference the env states and the last batch.
            del self._native_pool, self._last_response
            if self._shared_memory:
                self._shared_memory.close()
            self._env.close()

    def _validate_slots(self, slots: Sequence[int]) -> list[int] | None:
        """Check the number of `slots`. Return them as a list, or None (all slots) if empty."""
        if len(slots) > self._env.num_envs:
            raise UsageError(
                f"slots has {len(slots)} entries, but num_envs is {self._env.num_envs}"
            )
        return list(slots) or None
