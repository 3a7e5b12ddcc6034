"""A batch of Python envs with auto-reset, a step limit and episode metrics."""

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from . import buffers, factories
from .adapters import TERMINATED, TRUNCATED, GymnasiumAdapter, create_adapter
from .info_metrics import MAX_DISCOVERED_KEYS, InfoMetrics, iterate_scalars
from .layout import AGENT_TERMINATED, AGENT_TRUNCATED, FieldLayout
from .log_once import log_warning_once
from .slots import EnvSlot
from .steppers import GymnasiumStepper, MultiAgentStepper

if TYPE_CHECKING:
    from .spaces import Array

UNLIMITED_STEPS = 1 << 60
DEFAULT_MAX_STEPS = 10_000  # for an env with no known time limit
# A probe plays one episode, but only its first steps if the env is slow.
MAX_PROBE_STEPS, MIN_PROBE_STEPS, SLOW_STEP_SECONDS = 1000, 11, 0.002
OUTCOME_FIELDS = ("reward", "elapsed", TERMINATED, TRUNCATED, AGENT_TERMINATED, AGENT_TRUNCATED)

log = logging.getLogger(__name__)


class RenderError(Exception):
    """An env has no RGB frames. Callers get simyard's UsageError, and the envs are unchanged."""


class SlotFactory:
    """Creates the envs of one definition, and describes their fields."""

    def __init__(
        self,
        definition: Mapping[str, Any],
        make_env: Callable[..., Any],
        on_progress: Callable[[], object],
    ) -> None:
        """Create the first env. `on_progress` is called before each call of an env."""
        self.definition, self.on_progress, self._make_env = definition, on_progress, make_env
        self._all_slots: list[EnvSlot] = []
        self.spare_slots: list[EnvSlot] = []
        self.spare_slots += self.take_slots(1)
        self.adapter = self.spare_slots[0].adapter
        self.set_info_metrics({})

    def set_info_metrics(self, kinds: Mapping[str, str]) -> None:
        """Declare the `info` keys that become episode metrics, which changes the description."""
        adapter = self.adapter
        self.info_metrics = InfoMetrics(kinds, self.definition["env_id"])
        self.layout = FieldLayout(adapter, self.info_metrics.dtypes)
        self.description = {
            "fields": self.layout.fields,
            "controls": self.layout.controls,
            "actions": self.layout.actions,
            "agents": list(map(str, adapter.agents)),
            "repeatable": adapter.repeatable,
            "version": factories.compute_version(adapter.env, self.definition),
            "module": type(getattr(adapter.env, "unwrapped", adapter.env)).__module__,
        }

    def take_slots(self, count: int) -> list[EnvSlot]:
        """Remove and return `count` spare slots, creating envs where there are too few."""
        while len(self.spare_slots) < count:
            self.on_progress()
            adapter = create_adapter(
                self._make_env, self.definition["ignore"], self.definition["masks"]
            )
            self._all_slots.append(EnvSlot(adapter))
            self.spare_slots.append(self._all_slots[-1])
        return [self.spare_slots.pop() for _ in range(count)]

    def probe_env(self) -> dict[str, Any]:
        """Play one episode with default actions. Return its `info` keys and a step's duration.

        The env is then closed, in case it keeps state between episodes. An exception only ends
        the probe, so that it is reported by the call that would have raised it without a probe.
        """
        kinds: dict[str, str] = {}
        durations: list[float] = []
        if self.adapter.has_info:
            batch = EnvBatch(self, self.take_slots(1), buffers.map_columns(self.description, 1))
            self.info_metrics.warns = False
            try:
                _play_probe_episode(batch, self.layout, kinds, durations)
            except Exception as error:
                log.debug("the probe of %s ended early: %r", self.definition["env_id"], error)
            self._all_slots.remove(batch.slots[0])
            with suppress(Exception):
                batch.slots[0].adapter.env.close()
        return {
            "info_metrics": dict(list(kinds.items())[:MAX_DISCOVERED_KEYS]),
            "step_seconds": statistics.median(durations or [0.0]),
        }

    def close(self) -> None:
        """Close every env that this factory created."""
        while self._all_slots:
            self.on_progress()
            self._all_slots.pop().adapter.env.close()


class EnvBatch:
    """Envs that read their actions from `columns`, and write their steps to it."""

    def __init__(
        self, factory: SlotFactory, slots: list[EnvSlot], columns: Mapping[str, Array]
    ) -> None:
        self.slots, self.columns = slots, columns
        self.final_frames: dict[int, Array] = {}  # by index, from the last step
        self._env_id, self._info_metrics = factory.definition["env_id"], factory.info_metrics
        is_gymnasium = isinstance(factory.adapter, GymnasiumAdapter)
        self.stepper = (GymnasiumStepper if is_gymnasium else MultiAgentStepper)(
            factory.layout, factory.info_metrics, slots, columns, factory.on_progress
        )
        max_steps = factory.definition["max_steps"]
        self._has_default_limit = not (max_steps or factory.adapter.has_time_limit)
        self._max_steps = DEFAULT_MAX_STEPS if self._has_default_limit else max_steps
        self._all_indices = list(range(len(slots)))
        self._outcome_columns = [columns[name] for name in OUTCOME_FIELDS if name in columns]
        self._has_stale_outcomes = True  # whether an env has a flag set, or 0 as its elapsed time
        float_names = [
            name
            for name, column in columns.items()
            if name.startswith("obs/") and column.dtype.kind == "f"
        ]
        self._float_obs = [(name, columns[name]) for name in float_names]
        self._final_float_obs = [(name, columns[f"final_{name}"]) for name in float_names]

    def reset(self, seed: int | None, first_slot: int) -> None:
        """Start each env's next episode or, with `seed`, its first one under that seed."""
        if seed is not None:
            for index, slot in enumerate(self.slots):
                slot.set_seed(seed, first_slot + index)
        self.start_episodes(self._all_indices)
        self.clear_outcomes()
        _require_finite_obs(self._float_obs)

    def step(self) -> None:
        """Step the envs that are not paused, and start new episodes in those that end."""
        columns, indices = self.columns, self._all_indices
        self.final_frames = {}
        if b"\1" in columns[buffers.PAUSED].tobytes():  # much faster than `any`
            indices = np.flatnonzero(~columns[buffers.PAUSED]).tolist()
            self.clear_outcomes()
            columns["elapsed"][indices] = 1
        elif self._has_stale_outcomes:
            self.clear_outcomes()
            columns["elapsed"].fill(1)
            self._has_stale_outcomes = False
        ended_indices = self.stepper.step_envs(indices) if indices else []
        if ended_indices:
            self._has_stale_outcomes = True
            for index in ended_indices:
                self._record_episode(index)
            self.start_episodes(ended_indices)
            _require_finite_obs(self._final_float_obs)
        _require_finite_obs(self._float_obs)

    def start_episodes(self, indices: list[int]) -> None:
        """Start the next episode of the envs at `indices`."""
        max_length = self._max_steps or UNLIMITED_STEPS
        seeds = [
            self.slots[index].begin_episode(max_length, self._info_metrics.create_totals())
            for index in indices
        ]
        self.stepper.reset_envs(indices, seeds)

    def clear_outcomes(self) -> None:
        """Zero every env's reward, elapsed time and flags."""
        for column in self._outcome_columns:
            column.fill(0)
        self._has_stale_outcomes = True

    def render_frame(self, index: int) -> Array:
        """Return the current frame of the env at `index`: uint8 [height, width, 3]."""
        env = self.slots[index].adapter.env
        render_mode = getattr(getattr(env, "unwrapped", env), "render_mode", None)
        frame: Array = np.asarray(env.render()) if render_mode == "rgb_array" else np.empty(0)
        if frame.ndim != 3 or frame.shape[-1] not in (3, 4) or not frame.size:
            raise RenderError(
                f"{self._env_id} gave no RGB frame; its factory must be given, and support,"
                ' render_mode = "rgb_array"'
            )
        return np.array(frame[..., :3], np.uint8, order="C")

    def _record_episode(self, index: int) -> None:
        slot, columns = self.slots[index], self.columns
        columns["episodes/return"][index] = slot.episode_return
        columns["episodes/length"][index] = slot.length
        if self._info_metrics.is_enabled:
            for name, value in self._info_metrics.compute_metrics(slot.info_totals):
                columns[f"episodes/{name}"][index] = value
        if columns[buffers.KEEPS_FINAL_FRAME][index]:
            self.final_frames[index] = self.render_frame(index)
        if self._has_default_limit and slot.length == DEFAULT_MAX_STEPS:
            log_warning_once(
                f"{self._env_id} has no known time limit, so its episodes are truncated after"
                f" {DEFAULT_MAX_STEPS} steps; set the option max_steps to change that"
            )


def _require_finite_obs(named_columns: list[tuple[str, Array]]) -> None:
    for name, column in named_columns:
        if b"\0" in np.isfinite(column).tobytes():  # much faster than `all`
            value = column[~np.isfinite(column)][0]
            raise ValueError(
                f"the env returned an observation that is not finite: {name} has {value}"
            )


def _play_probe_episode(
    batch: EnvBatch, layout: FieldLayout, kinds: dict[str, str], durations: list[float]
) -> None:
    """Add the episode's scalar `info` keys to `kinds`, and its step times to `durations`."""
    columns = batch.columns
    for name, leaf in layout.control_spaces.items():
        columns[buffers.ACTION_PREFIX + name][0] = np.clip(0, leaf.low, leaf.high)
    batch.reset(0, 0)
    for step_count in range(1, MAX_PROBE_STEPS + 1):
        for head in layout.choice_counts:
            columns[buffers.ACTION_PREFIX + head][...] = columns[f"mask/{head}"].argmax(axis=-1)
        start_time = time.perf_counter()
        has_ended = batch.stepper.step_envs([0])
        durations.append(time.perf_counter() - start_time)
        for info in batch.stepper.last_infos:
            kinds.update(iterate_scalars(info))
        is_slow = step_count == MIN_PROBE_STEPS and statistics.median(durations) > SLOW_STEP_SECONDS
        if has_ended or is_slow:
            return
