"""Starts some slots' episodes from snapshots of earlier episodes, such as just before a failure.

This uses only `snapshot` and `restore`, so it supports any env, local or remote.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from simyard import _native
from simyard.config.settings import Settings
from simyard.envs import VectorEnv
from simyard.errors import OptionError, format_unknown_name
from simyard.metrics import PERCENT, Metric
from simyard.specs import Array, Buffers, EnvSpec, Step
from simyard.store.migrations import get_renamed_recipe_keys

FAILURE, WIN, LATE = "failure", "win", "late"  # the kinds of start state, each with its own pool

# The rows of `StartStateSampler._counters`, which describe each slot's current episode.
_EPISODE_STEPS = 0
_REWARDED_STEPS = 1  # steps with a positive reward
_NEW_REWARDED_STEPS = 2  # such steps since the last snapshot
_IS_REPLAY = 3  # 1 if the episode started from a pool
_COUNTER_COUNT = 4

METRICS = {
    "share": Metric(
        "Replayed steps", PERCENT, "The share of env steps in episodes from a stored start state."
    ),
    "*_pool": Metric(
        "Start states: *", "states", "The number of stored start states of the kind *."
    ),
}


class StartStateSettings(Settings):
    """The `[start_states]` table of a recipe."""

    RENAMED_KEYS: ClassVar[Mapping[str, str]] = get_renamed_recipe_keys("start_states")

    failure_fraction: float = Field(0, ge=0, le=1)
    """The fraction of the envs that start their episodes shortly before a past failure."""
    win_fraction: float = Field(0, ge=0, le=1)
    """The fraction of the envs that start their episodes shortly before a past win."""
    late_fraction: float = Field(0, ge=0, le=1)
    """The fraction of the envs that start late in a past episode. max_steps does not apply."""
    late_after: int = Field(1, ge=1)
    """The number of positive rewards in an episode after which its states count as late."""
    opening_fraction: float = Field(0, ge=0, le=1)
    """The fraction of the envs that run only the first max_steps steps of new episodes."""
    success_metric: str = "won"
    """The episode metric that distinguishes a win from a failure. A truncation is neither."""
    snapshot_interval: int = Field(5, ge=1, le=1000)
    """The number of steps between snapshots."""
    min_steps_before_end: int = Field(20, ge=1, le=1000)
    """The minimum number of steps from a start state to the end of its episode."""
    max_steps_before_end: int = Field(50, ge=1, le=1000)
    """The maximum number of steps from a start state to the end of its episode."""
    max_steps: int = Field(200, ge=1)
    """The step limit of the episodes of failure_fraction, win_fraction and opening_fraction."""
    pool_size: int = Field(5000, ge=1, le=1_000_000)
    """The number of most recent start states that are stored for each kind."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        total_fraction = sum(self.pool_fractions.values()) + self.opening_fraction
        if total_fraction > 1 + 1e-9:
            raise ValueError(
                "failure_fraction, win_fraction, late_fraction and opening_fraction add up to"
                f" {total_fraction:g}, which is over 1"
            )
        if self.max_steps_before_end - self.min_steps_before_end + 1 < self.snapshot_interval:
            raise ValueError(
                f"with a snapshot every {self.snapshot_interval} steps, there may be none from"
                f" min_steps_before_end = {self.min_steps_before_end} to"
                f" max_steps_before_end = {self.max_steps_before_end}"
            )
        return self

    @property
    def is_enabled(self) -> bool:
        """Whether any slots are reserved for replays or openings."""
        return bool(self.pool_fractions or self.opening_fraction)

    @property
    def pool_fractions(self) -> dict[str, float]:
        """The fraction of the slots for each kind of start state that is enabled."""
        fractions = {
            FAILURE: self.failure_fraction,
            WIN: self.win_fraction,
            LATE: self.late_fraction,
        }
        return {kind: fraction for kind, fraction in fractions.items() if fraction}


@dataclass
class _GroupState:
    """One env group's private state during a rollout, so that results do not depend on threads."""

    rng: np.random.Generator
    new_start_states: list[tuple[str, bytes]] = field(default_factory=list)  # (kind, snapshot)
    replayed_step_count: int = 0


class StartStateSampler:
    """Collects start states from running episodes, and restarts reserved slots from them."""

    def __init__(self, settings: StartStateSettings, spec: EnvSpec, env_count: int) -> None:
        if (
            settings.pool_fractions.keys() - {LATE}
            and settings.success_metric not in spec.episode_metrics
        ):
            raise OptionError(
                "start_states.success_metric: "
                + format_unknown_name("metric", settings.success_metric, spec.episode_metrics)
            )
        self._settings = settings
        self._slot_masks, self._opening_mask = _reserve_slots(settings, env_count)
        self._pools = {kind: deque[bytes](maxlen=settings.pool_size) for kind in self._slot_masks}
        # A ring buffer: step t's snapshots are in row t // snapshot_interval, modulo the row count.
        row_count = settings.max_steps_before_end // settings.snapshot_interval + 1
        self._recent_snapshots = np.full((row_count, env_count), b"", object)
        self._counters = np.zeros((_COUNTER_COUNT, env_count), np.int64)
        self._step_count = 0  # per slot, before the current rollout
        self._group_states: dict[int, _GroupState] = {}  # by the group's first column

    def begin_rollout(self, columns: slice, seed: int) -> None:
        """Prepare the env group at `columns` for a rollout. Call this once for each group."""
        self._group_states[columns.start] = _GroupState(np.random.default_rng(seed))

    def process_step(
        self, env: VectorEnv, columns: slice, row: int, step: Step, out: Buffers
    ) -> Step:
        """Record the rollout's step `row` (from 1), and restart reserved slots that have ended.

        Returns `step` with the restarted slots' observations, which are also written to `out`.
        Replays and openings are removed from its `episodes`.
        """
        settings = self._settings
        group = self._group_states[columns.start]
        step_number = self._step_count + row
        counters = self._counters[:, columns]
        group.replayed_step_count += int(counters[_IS_REPLAY].sum())
        counters[_EPISODE_STEPS] += 1
        if LATE in self._pools:
            counters[[_REWARDED_STEPS, _NEW_REWARDED_STEPS]] += step.reward.max(axis=1) > 0

        ended_slots = np.flatnonzero(step.ended)
        if len(ended_slots):
            self._collect_final_start_states(
                group, columns.start + ended_slots, step_number, step, step.terminated[ended_slots]
            )
            step = self._restart_ended_slots(env, columns, ended_slots, step, group.rng, out)

        if self._pools and step_number % settings.snapshot_interval == 0:
            snapshot_row = step_number // settings.snapshot_interval % len(self._recent_snapshots)
            snapshots = self._recent_snapshots[snapshot_row, columns]
            snapshots[:] = np.fromiter(_native.split_snapshot(env.snapshot()), object)
            is_new_late_state = (
                (counters[_REWARDED_STEPS] >= settings.late_after)
                & (counters[_IS_REPLAY] == 0)
                & (counters[_NEW_REWARDED_STEPS] > 0)
            )
            group.new_start_states += [(LATE, state) for state in snapshots[is_new_late_state]]
            counters[_NEW_REWARDED_STEPS] = 0
        return step

    def end_rollout(self, rollout_steps: int) -> dict[str, float]:
        """Add new start states to the pools. Return the replayed fraction and the pool sizes."""
        self._step_count += rollout_steps
        groups = [self._group_states.pop(column) for column in sorted(self._group_states)]
        for group in groups:
            for kind, snapshot in group.new_start_states:
                self._pools[kind].append(snapshot)
        if not self._pools:
            return {}
        replayed_step_count = sum(group.replayed_step_count for group in groups)
        replayed_fraction = replayed_step_count / (rollout_steps * self._counters.shape[1])
        pool_sizes = {f"{kind}_pool": len(pool) for kind, pool in self._pools.items()}
        return {"share": replayed_fraction} | pool_sizes

    def state_dict(self) -> dict[str, Array]:
        """Return the pools, the recent snapshots and the counters."""
        if not self._pools:
            return {}
        snapshot_lists = {kind: list(pool) for kind, pool in self._pools.items()}
        snapshot_lists["recent"] = list(self._recent_snapshots.flat)
        state = {
            name: np.frombuffer(b"".join(snapshots), np.uint8)
            for name, snapshots in snapshot_lists.items()
        }
        return state | {"counters": self._counters, "step_count": np.array(self._step_count)}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Load the result of `state_dict` into a newly created sampler."""

        def read_snapshots(name: str) -> list[bytes]:
            return _native.split_snapshot(state[name].tobytes()) if state[name].size else []

        if not self._pools:
            return
        self._counters[...] = state["counters"]
        self._step_count = int(state["step_count"])
        for kind, pool in self._pools.items():
            pool.extend(read_snapshots(kind))
        row_count, env_count = self._recent_snapshots.shape
        stored_rows = np.fromiter(read_snapshots("recent"), object).reshape(-1, env_count)
        # Until the ring buffer has wrapped, row 0 and the last rows are empty, and are not stored.
        first_row = 1 if len(stored_rows) < row_count else 0
        self._recent_snapshots[first_row : first_row + len(stored_rows)] = stored_rows

    def _collect_final_start_states(
        self, group: _GroupState, slots: Array, step_number: int, step: Step, terminated: Array
    ) -> None:
        """Sample a snapshot from the configured range of steps before each termination."""
        settings, interval = self._settings, self._settings.snapshot_interval
        if not self._pools.keys() - {LATE}:
            return
        last_index = (step_number - settings.min_steps_before_end) // interval
        wins = step.episodes[settings.success_metric][terminated]
        for slot, won in zip(slots[terminated], wins, strict=True):
            episode_steps = int(self._counters[_EPISODE_STEPS, slot])
            first_step_number = step_number - min(episode_steps, settings.max_steps_before_end)
            first_index = max(1, -(-first_step_number // interval))  # rounded up
            kind = WIN if won else FAILURE
            if kind in self._pools and first_index <= last_index:
                index = group.rng.integers(first_index, last_index, endpoint=True)
                snapshot = self._recent_snapshots[index % len(self._recent_snapshots), slot]
                group.new_start_states.append((kind, snapshot))

    def _restart_ended_slots(
        self,
        env: VectorEnv,
        columns: slice,
        ended_slots: Array,
        step: Step,
        rng: np.random.Generator,
        out: Buffers,
    ) -> Step:
        """Start a replay or an opening in the reserved `ended_slots`, and update `step`."""
        counters = self._counters[:, columns]
        is_opening = self._opening_mask[columns][ended_slots]
        is_full_episode = (counters[_IS_REPLAY, ended_slots] == 0) & ~is_opening
        episodes = {name: values[is_full_episode] for name, values in step.episodes.items()}
        step = replace(step, episodes=episodes)
        counters[:, ended_slots] = 0

        opening_slots = ended_slots[is_opening]
        if len(opening_slots):  # restored to their own state, only to set the step limit
            snapshot = env.snapshot(opening_slots)
            env.restore(snapshot, opening_slots, max_steps=self._settings.max_steps)
        for kind, slot_mask in self._slot_masks.items():
            replay_slots = ended_slots[slot_mask[columns][ended_slots]]
            if self._pools[kind] and len(replay_slots):
                restored = self._restore_from_pool(env, replay_slots, kind, rng, out)
                step = replace(
                    step,
                    obs=restored.obs,
                    mask=restored.mask,
                    alive=restored.alive,
                    active=restored.active,
                )
                counters[_IS_REPLAY, replay_slots] = 1
        return step

    def _restore_from_pool(
        self, env: VectorEnv, slots: Array, kind: str, rng: np.random.Generator, out: Buffers
    ) -> Step:
        pool = self._pools[kind]
        snapshots = b"".join(pool[index] for index in rng.integers(len(pool), size=len(slots)))
        max_steps = None if kind == LATE else self._settings.max_steps
        seed = int(rng.integers(2**62))
        return env.restore(snapshots, slots, seed=seed, max_steps=max_steps, out=out)


def _reserve_slots(settings: StartStateSettings, env_count: int) -> tuple[dict[str, Array], Array]:
    """Return a bool mask [envs] for each kind of start state, and one for the openings.

    A fixed permutation scatters the slots, so that all env groups have a similar load.
    """
    permutation = np.random.default_rng(0).permutation(env_count)
    fractions = settings.pool_fractions
    boundaries = np.round(
        np.cumsum([0, *fractions.values(), settings.opening_fraction]) * env_count
    )
    *pool_masks, opening_mask = (
        (start <= permutation) & (permutation < end) for start, end in pairwise(boundaries)
    )
    for fraction, mask in zip(fractions.values(), pool_masks, strict=True):
        if not mask.any():
            raise OptionError(
                f"start_states: a fraction of {fraction:g} is not one slot of {env_count} envs"
            )
    return dict(zip(fractions, pool_masks, strict=True)), opening_mask
