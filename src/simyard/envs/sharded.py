"""A batch whose slots are sharded across several envs, which step concurrently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from simyard import _native
from simyard.envs.base import PoolOptions, ResetOptions
from simyard.envs.copyable import CopyableEnv
from simyard.envs.validation import ValidatingEnv
from simyard.errors import EnvLostError, OptionError, SimyardError, SnapshotError, UnreachableError
from simyard.specs import Array, Buffers, Step


def split_pool_options(pool: PoolOptions, shard_count: int) -> list[PoolOptions]:
    """Split `pool` into at most `shard_count` non-empty, near-equal ranges of consecutive slots."""
    bounds = sorted({pool.num_envs * index // shard_count for index in range(shard_count + 1)})
    return [
        pool.model_copy(update={"num_envs": end - begin, "first_slot": pool.first_slot + begin})
        for begin, end in pairwise(bounds)
    ]


class ShardedEnv(ValidatingEnv):
    """A VectorEnv that concatenates the slots of `shards`, in order."""

    def __init__(self, shards: Sequence[CopyableEnv], pool: PoolOptions) -> None:
        spec = shards[0].spec
        if any(shard.spec != spec for shard in shards):
            raise OptionError(f"the servers have different rules for {spec.env_id}")
        super().__init__(spec, pool)
        bounds = pairwise([0, *accumulate(shard.num_envs for shard in shards)])
        self._shard_slices = {
            shard: slice(*rows) for shard, rows in zip(shards, bounds, strict=True)
        }
        self._allocator = _native.ArraySet(
            [(field.name, field.dtype, field.shape) for field in spec.step_fields]
        )
        # The step in flight: its actions, its output arrays, and the shards' results so far.
        self._actions: list[Array] = []
        self._paused = b""
        self._batch_arrays: list[Array] = []
        self._shard_steps: dict[CopyableEnv, Step] = {}

    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]:
        batch_arrays, self._started = self._allocator.provide_arrays(self.num_envs, out), False
        steps = [
            shard.reset(seed=seed, out=self._slice_buffers(batch_arrays, shard))
            for shard in self._shard_slices
        ]
        self._reseed(seed)
        return self._merge_steps(batch_arrays, steps)

    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None:
        # Validate the whole batch, so that no shard advances if another would reject its actions.
        self._validate_actions(actions, paused)
        copied_actions = [head.copy() for head in actions]
        batch_arrays = self._allocator.provide_arrays(self.num_envs, out)
        self._actions, self._paused = copied_actions, paused
        self._batch_arrays, self._shard_steps = batch_arrays, {}
        self._in_flight = True
        with self._mark_lost_on_error():
            self._send_to_idle_shards()

    def _receive(self) -> list[Array]:
        with self._mark_lost_on_error():
            self._send_to_idle_shards()
            for shard in self._shard_slices:
                if shard not in self._shard_steps:
                    self._shard_steps[shard] = shard.receive()
        return self._merge_steps(self._batch_arrays, list(self._shard_steps.values()))

    def _snapshot(self, slots: Array) -> bytes:
        records = np.empty(len(slots), object)
        for shard, rows in self._shard_slices.items():
            in_shard = _is_in_slice(slots, rows)
            if in_shard.any():
                records[in_shard] = _native.split_snapshot(
                    shard.snapshot(slots[in_shard] - rows.start)
                )
        return b"".join(records)

    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]:
        if len(slots) < self.num_envs:
            self._require_started()
        records = np.array(_native.split_snapshot(snapshot), object)
        if len(records) != len(slots):
            raise SnapshotError(
                f"the snapshot holds {len(records)} env states,"
                f" but {len(slots)} slots are to be restored"
            )
        batch_arrays = self._allocator.provide_arrays(self.num_envs, out)
        previous_snapshots = {
            shard: shard.snapshot() for shard in self._shard_slices if self._started
        }
        steps, self._started = [], False
        try:
            for shard, rows in self._shard_slices.items():
                shard_buffers = self._slice_buffers(batch_arrays, shard)
                in_shard = _is_in_slice(slots, rows)
                if in_shard.any():
                    snapshot_and_slots = b"".join(records[in_shard]), slots[in_shard] - rows.start
                    steps.append(
                        shard.restore(
                            *snapshot_and_slots, **reset_options.model_dump(), out=shard_buffers
                        )
                    )
                else:
                    # The state is unchanged; this only writes the shard's rows of the batch.
                    steps.append(shard.restore(previous_snapshots[shard], out=shard_buffers))
        except SnapshotError:
            for shard, previous_snapshot in previous_snapshots.items():
                shard.restore(previous_snapshot)
            self._started = bool(previous_snapshots)
            raise
        return self._merge_steps(batch_arrays, steps)

    def _draw(self, slot: int | None) -> bytes:
        shard, rows = next(
            item for item in self._shard_slices.items() if (slot or 0) < item[1].stop
        )
        return shard.draw(None if slot is None else slot - rows.start)

    def _close(self) -> None:
        for shard in self._shard_slices:
            shard.close()

    def select_final_frames(self, flags: bytes) -> None:
        """Keep the final frames of the envs whose byte in `flags` is not 0."""
        for shard, rows in self._shard_slices.items():
            shard.select_final_frames(flags[rows])
        super().select_final_frames(flags)

    def get_final_frames(self) -> Mapping[int, bytes]:
        """Return, by slot, the selected final frames of the last step."""
        frames = {}
        for shard, rows in self._shard_slices.items():
            for slot, drawing in shard.get_final_frames().items():
                frames[rows.start + slot] = drawing
        return frames

    def _create_factory(self) -> Callable[[], "ShardedEnv"]:
        shard_factories = [shard._create_factory() for shard in self._shard_slices]
        return partial(_create_sharded_env, shard_factories, self._pool_options)

    @contextmanager
    def _mark_lost_on_error(self) -> Iterator[None]:
        """Mark the env as lost if a shard rejects a step, since others may have applied it."""
        try:
            yield
        except UnreachableError:
            raise
        except SimyardError as error:
            lost_error = EnvLostError(f"part of the batch could not step: {error}")
            self._record_error(lost_error)
            raise lost_error from None

    def _send_to_idle_shards(self) -> None:
        for shard, rows in self._shard_slices.items():
            if not shard._in_flight and shard not in self._shard_steps:
                actions = self.spec.group_by_head([head[rows] for head in self._actions])
                paused = np.frombuffer(self._paused[rows], np.bool_) if self._paused else None
                shard.send(
                    actions, paused=paused, out=self._slice_buffers(self._batch_arrays, shard)
                )

    def _slice_buffers(self, batch_arrays: list[Array], shard: CopyableEnv) -> Buffers:
        rows = self._shard_slices[shard]
        return {
            field.name: array[rows]
            for field, array in zip(self.spec.step_fields, batch_arrays, strict=True)
        }

    def _merge_steps(self, batch_arrays: list[Array], steps: Sequence[Step]) -> list[Array]:
        self._discrete_validator.store_masks(batch_arrays[self.spec.mask_fields])
        self._started = True
        final_arrays = zip(*(step.get_arrays()[len(batch_arrays) :] for step in steps), strict=True)
        return [*batch_arrays, *map(np.concatenate, final_arrays)]


def _create_sharded_env(
    shard_factories: Sequence[Callable[[], CopyableEnv]], pool: PoolOptions
) -> ShardedEnv:
    with ExitStack() as stack:
        env = ShardedEnv([stack.enter_context(factory()) for factory in shard_factories], pool)
        stack.pop_all()
    return env


def _is_in_slice(slots: Array, rows: slice) -> Array:
    is_in_range: Array = (rows.start <= slots) & (slots < rows.stop)
    return is_in_range
