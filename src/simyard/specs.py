"""The description of an env's arrays (`EnvSpec`), and their values for one step (`Step`)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Actions = ArrayLike | Mapping[str, ArrayLike]
"""Integers [envs, agents], or a control's reals; a dict by head where there are several heads."""
type Buffers = dict[str, Array]
"""Arrays for an env to write a step into, by field name, such as "obs/board" or "reward"."""

STATUS = ("reward", "alive", "active", "elapsed", "terminated", "truncated")
AGENT_FLAGS = ("agent_flags/terminated", "agent_flags/truncated")
FINAL_STATUS = ("final_alive", "final_active")


@dataclass(frozen=True)
class Field:
    """The name, type, shape and bounds of one of an env's arrays."""

    name: str
    """The array's name, such as "obs/board" or "reward"."""
    dtype: np.dtype[Any]
    """The type of its values."""
    shape: tuple[int, ...]
    """The shape of one env's row."""
    low: float = -math.inf
    """The lower bound of all its values."""
    high: float = math.inf
    """The upper bound of all its values."""
    per_agent: bool = True
    """Whether the first axis of `shape` is the agent axis."""
    lows: tuple[float, ...] = ()
    """Each value's lower bound, in row-major order. It is empty if they all equal `low`."""
    highs: tuple[float, ...] = ()
    """Each value's upper bound, in row-major order. It is empty if they all equal `high`."""

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper bounds of each value in a row, with the field's dtype and shape."""
        lower_bounds = self._expand_bound(self.lows or self.low)
        return lower_bounds, self._expand_bound(self.highs or self.high)

    def _expand_bound(self, bound: tuple[float, ...] | float) -> Array:
        values = np.array(bound, object).ravel()  # Python's numbers, which clip without rounding
        if self.dtype.kind != "f":
            limits = np.iinfo(self.dtype) if self.dtype.kind in "iu" else None
            values = values.clip(limits.min, limits.max) if limits else values.clip(0, 1)
        typed_values = values.astype(self.dtype)
        return (
            typed_values.reshape(self.shape)
            if len(typed_values) > 1
            else np.full(self.shape, typed_values[0])
        )

    @property
    def row_bytes(self) -> int:
        """The size of one env's row in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


def sum_row_bytes(fields: Iterable[Field]) -> int:
    """Return the total size of one env's rows of `fields`, in bytes."""
    return sum(field.row_bytes for field in fields)


@dataclass(slots=True)
class Step:
    """A batch after a reset, a step or a restore. An env that ended has already been reset."""

    obs: dict[str, Array]
    """The observations by name: [envs, agents, ...], or [envs, ...] if the agents share one."""
    mask: Any
    """The legal actions, bool [envs, agents, choices]. With several heads, it is a dict by head."""
    reward: Array
    """Each agent's reward for the step, shaped [envs, agents]."""
    alive: Array
    """Whether each agent is alive, bool [envs, agents]."""
    active: Array
    """Whether each agent must choose an action for the next step, bool [envs, agents]."""
    elapsed: Array
    """The game time that the step took, shaped [envs]. Rewards are discounted by it."""
    terminated: Array
    """Whether the episode reached a terminal state, bool [envs]."""
    truncated: Array
    """Whether the episode reached its step limit without terminating, bool [envs]."""
    final_obs: dict[str, Array]
    """The last observations of the envs that ended, with one row for each, in slot order."""
    episodes: dict[str, Array]
    """The episode metrics by name, with the same rows as `final_obs`."""
    final_mask: Any
    """The value of `mask` before the reset, with the same rows as `final_obs`."""
    final_alive: Array
    """The value of `alive` before the reset, with the same rows as `final_obs`."""
    final_active: Array
    """The value of `active` before the reset, with the same rows as `final_obs`."""
    agent_flags: dict[str, Array]
    """A PettingZoo env's own flags for each agent, and otherwise empty. See `get_agent_flags`."""

    @property
    def ended(self) -> Array:
        """Whether each env terminated or was truncated, bool [envs]."""
        ended: Array = self.terminated | self.truncated
        return ended

    def get_final_row_indices(self, slots: Array) -> Array:
        """Return the row of each of `slots` in `episodes` and in the `final_*` arrays.

        Every env in `slots` must have ended at this step.
        """
        row_indices: Array = np.searchsorted(np.flatnonzero(self.ended), slots)
        return row_indices

    def get_agent_flags(self) -> tuple[Array, Array]:
        """Return each agent's `terminated` and `truncated` flags, both bool [envs, agents].

        They apply to the agents that were alive before this step. A PettingZoo env supplies
        its own. In other envs, an agent is terminated if it died or the episode terminated, and is
        truncated if it is alive at the episode's truncation.
        """
        if self.agent_flags:
            return self.agent_flags["terminated"], self.agent_flags["truncated"]
        alive = self.alive.copy()
        alive[self.ended] = self.final_alive
        return self.terminated[:, None] | ~alive, self.truncated[:, None] & alive

    def with_final_rows(self, *, in_place: bool = False) -> Self:
        """Return this step with the final obs, mask, alive and active for each env that ended.

        Those arrays are copied first, unless `in_place` is true or no env ended.
        """
        if not len(self.final_alive):
            return self
        slots = self.ended.nonzero()[0]  # indexing by integers is faster than by booleans

        def merge_rows(rows: Any, final_rows: Any) -> Any:
            if isinstance(rows, dict):
                return {name: merge_rows(rows[name], final_rows[name]) for name in rows}
            merged = rows if in_place else rows.copy()
            merged[slots] = final_rows
            return merged

        obs, mask = merge_rows(self.obs, self.final_obs), merge_rows(self.mask, self.final_mask)
        alive = merge_rows(self.alive, self.final_alive)
        active = merge_rows(self.active, self.final_active)
        return self if in_place else replace(self, obs=obs, mask=mask, alive=alive, active=active)

    def get_arrays(self) -> list[Array]:
        """Return every array, in the order of `EnvSpec.fields`."""
        return [
            *self.obs.values(),
            *(self.mask.values() if isinstance(self.mask, dict) else (self.mask,)),
            *(self.reward, self.alive, self.active, self.elapsed, self.terminated, self.truncated),
            *self.agent_flags.values(),
            *self.final_obs.values(),
            *self.episodes.values(),
            *(
                self.final_mask.values()
                if isinstance(self.final_mask, dict)
                else (self.final_mask,)
            ),
            *(self.final_alive, self.final_active),
        ]


@dataclass(frozen=True)
class EnvSpec:
    """An env's ID, options and array layout."""

    env_id: str
    """The env's id, such as "battle/3m"."""
    version: int
    """The version of the env's rules."""
    options: Mapping[str, Any]
    """The value of every option, including the defaults."""
    fields: tuple[Field, ...]
    """The arrays of a step, in the order of `Step.get_arrays`."""
    controls: tuple[Field, ...] = ()
    """The continuous action heads, which only Python envs have."""
    agent_names: tuple[str, ...] = ()
    """The agents' names. It is empty if the agents are only numbered."""
    rewards_dead_agents: bool = True
    """Whether a dead agent still receives its team's rewards, and so has its team's value."""

    @cached_property
    def obs(self) -> dict[str, Field]:
        """The fields of Step.obs."""
        return self._select_fields("obs/")

    @cached_property
    def heads(self) -> dict[str, int]:
        """The number of choices of each discrete action head."""
        return {name: field.shape[1] for name, field in self._select_fields("mask/").items()}

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        """The names of the discrete heads, followed by those of the continuous ones."""
        return (*self.heads, *(control.name for control in self.controls))

    @cached_property
    def episode_metrics(self) -> dict[str, Field]:
        """The fields of Step.episodes."""
        return self._select_fields("episodes/")

    @cached_property
    def agent_flags(self) -> dict[str, Field]:
        """The fields of Step.agent_flags."""
        return self._select_fields("agent_flags/")

    @cached_property
    def agents(self) -> int:
        """The number of agents in one env."""
        return self.fields[len(self.obs)].shape[0]

    @cached_property
    def step_fields(self) -> tuple[Field, ...]:
        """The fields that have a row for every env, and not only for those that ended."""
        return self.fields[: len(self.obs) + len(self.heads) + len(STATUS) + len(self.agent_flags)]

    @cached_property
    def mask_fields(self) -> slice:
        """The slice of `fields` that holds the action masks."""
        return slice(len(self.obs), len(self.obs) + len(self.heads))

    def group_by_head(self, arrays: Sequence[Array]) -> Any:
        """Return the only array of a single-head env, or else a dict of `arrays` by head name."""
        return arrays[0] if len(arrays) == 1 else dict(zip(self.action_names, arrays, strict=True))

    def get_masks(self, step: Step) -> dict[str, Array]:
        """Return `step.mask` by head, for any number of heads."""
        return step.mask if isinstance(step.mask, dict) else dict.fromkeys(self.heads, step.mask)

    def get_final_masks(self, step: Step) -> dict[str, Array]:
        """Return `step.final_mask` by head, for any number of heads."""
        mask = step.final_mask
        return mask if isinstance(mask, dict) else dict.fromkeys(self.heads, mask)

    def build_step(self, arrays: Sequence[Array]) -> Step:
        """Build a Step from `arrays` in the order of `fields`. This inverts `Step.get_arrays`."""
        values, obs_names, heads = iter(arrays), self.obs, self.heads
        single_head = len(heads) == 1
        obs = {name: next(values) for name in obs_names}
        mask = next(values) if single_head else {name: next(values) for name in heads}
        reward, alive, active = next(values), next(values), next(values)
        elapsed, terminated, truncated = next(values), next(values), next(values)
        agent_flags = {name: next(values) for name in self.agent_flags}
        final_obs = {name: next(values) for name in obs_names}
        episodes = {name: next(values) for name in self.episode_metrics}
        final_mask = next(values) if single_head else {name: next(values) for name in heads}
        final_alive, final_active = values
        return Step(
            obs, mask, reward, alive, active, elapsed, terminated, truncated,
            final_obs, episodes, final_mask, final_alive, final_active, agent_flags,
        )  # fmt: skip

    def _select_fields(self, prefix: str) -> dict[str, Field]:
        return {
            field.name.removeprefix(prefix): field
            for field in self.fields
            if field.name.startswith(prefix)
        }
