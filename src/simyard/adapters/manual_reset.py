"""A batch whose envs stay on their final step until they are reset, as most libraries expect.

The VectorEnv resets a slot automatically in the step that ends its episode. This class pauses the
slot there, and exposes the new episode at the slot's next explicit reset.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simyard.adapters.managed import ManagedEnv, normalize_seed
from simyard.errors import OptionError, SnapshotError
from simyard.specs import Array, Step

_TRANSITION_FIELDS = ("reward", "elapsed")  # zero for a paused slot; the others describe a state


class ManualResetEnv(ManagedEnv):
    """A batch with explicit resets. `needs_reset`, bool [envs], marks the slots that have ended."""

    def __init__(
        self, env_id: str, num_envs: int, render_mode: str | None, options: Mapping[str, Any]
    ) -> None:
        super().__init__(env_id, num_envs, render_mode, options)
        self.needs_reset = np.zeros(self.num_envs, bool)
        self._current: Step | None = None  # the VectorEnv's own step, unless it was overwritten
        self._visible: Step | None = None  # has the final rows of the ended slots

    def reset(self, seed: int | None, selected: Array) -> Step:
        """Reset the `selected` slots, bool [envs], or every slot if the env has not started.

        Only `obs`, `mask`, `alive` and `active` of the result are meaningful.
        """
        seed = self._prepare_reset(seed)
        if not self._started:
            selected = np.ones(self.num_envs, bool)
        preserved = ~selected | (self.needs_reset & (seed is None))
        if self._current is None or not preserved.all():
            self._current = self._reset_except(np.flatnonzero(preserved), seed, selected)
        self._record_reset(seed)
        self.needs_reset = self.needs_reset & ~selected
        return self._restore_final_rows(self._current)

    def reset_with_seeds(self, seeds: Sequence[int | None], selected: Array) -> Step:
        """Reset as `reset` does, but seed each slot as a single env with its entry of `seeds`."""
        if len(seeds) != self.num_envs:
            raise OptionError(f"seed must have num_envs={self.num_envs} entries, not {len(seeds)}")
        seeds = list(map(normalize_seed, seeds))
        slots = [slot for slot, seed in enumerate(seeds) if seed is not None and selected[slot]]
        if not slots:
            return self.reset(None, selected)
        snapshots = []
        with self._make_batch(1) as single_env:
            for slot in slots:
                single_env.reset(seed=seeds[slot])
                snapshots.append(single_env.snapshot())
        self.reset(None, selected)
        self._current = self.batch.restore(b"".join(snapshots), slots)
        return self._restore_final_rows(self._current)

    def step(self, actions: dict[str, Array], paused: Array | None = None) -> Step:
        """Step the slots that are not `paused`. Those that need a reset repeat their final step."""
        paused = self.needs_reset if paused is None else paused | self.needs_reset
        self._current = self.batch.step(actions, paused=paused)
        self._visible = self._restore_final_rows(self._current.with_final_rows())
        self.needs_reset = self._visible.ended
        return self._visible

    def step_with_next_step_reset(self, actions: dict[str, Array]) -> Step:
        """Step every slot. Those that need a reset are reset instead, and ignore their actions."""
        step = self.batch.step(actions, paused=self.needs_reset)
        self._current, self.needs_reset = None, step.ended  # no reset is due, so no copy is kept
        self._visible = step.with_final_rows(in_place=True)
        return self._visible

    def step_with_same_step_reset(self, actions: dict[str, Array]) -> Step:
        """Step every slot, and reset at once those that end."""
        self._current = self.batch.step(actions)
        return self._current

    def render(self, slot: int) -> Array | None:
        """Return the frame of the slot's visible step, or None without a `render_mode`."""
        return self._render_slot(slot, bool(self.needs_reset[slot]))

    def _reset_except(self, preserved_slots: Array, seed: int | None, selected: Array) -> Step:
        try:
            snapshot = self.batch.snapshot(preserved_slots) if len(preserved_slots) else b""
        except SnapshotError:
            if not selected.all():
                raise
            snapshot = b""  # only episodes that were never visible are skipped
        step = self.batch.reset(seed=seed)
        return self.batch.restore(snapshot, preserved_slots) if snapshot else step

    def _restore_final_rows(self, step: Step) -> Step:
        if self._visible is None or not self.needs_reset.any():
            return step
        arrays, visible_arrays = step.get_arrays(), self._visible.get_arrays()
        for index, field in enumerate(self.spec.step_fields):
            if field.name not in _TRANSITION_FIELDS:
                arrays[index] = arrays[index].copy()
                arrays[index][self.needs_reset] = visible_arrays[index][self.needs_reset]
        return self.spec.build_step(arrays)
