"""Steps envs, and converts between their values and the columns of a batch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import spaces
from .action_decoders import create_action_decoder
from .adapters import TERMINATED, TRUNCATED, GymnasiumAdapter, MultiAgentAdapter, TimeStep
from .info_metrics import InfoMetrics
from .layout import AGENT_TERMINATED, AGENT_TRUNCATED, STATE, FieldLayout
from .slots import EnvSlot

if TYPE_CHECKING:
    from .spaces import Array, KeyPath

FINAL_PREFIX = "final_"


class Stepper(ABC):
    """Resets and steps `slots`, each of which has the row of the same index in `columns`."""

    def __init__(
        self,
        layout: FieldLayout,
        info_metrics: InfoMetrics,
        slots: Sequence[EnvSlot],
        columns: Mapping[str, Array],
        on_progress: Callable[[], object],
    ) -> None:
        """`on_progress` is called before each call of an env."""
        self._layout, self._info_metrics, self._on_progress = layout, info_metrics, on_progress
        self._slots, self._columns = slots, columns
        self._action_decoders = [
            create_action_decoder(space, columns, agent_index)
            for agent_index, space in enumerate(layout.action_spaces)
        ]
        # By prefix and agent: a view of each head's mask, [envs, the agent's own choices].
        self._mask_views = {
            prefix: [
                _slice_masks(layout, columns, prefix, index) for index in range(len(layout.agents))
            ]
            for prefix in ("", FINAL_PREFIX)
        }
        self.has_masks = False  # whether a Gymnasium env's reset has returned a mask
        self.last_infos: list[Any] = []  # of the last step, for the discovery of their keys

    @abstractmethod
    def reset_envs(self, indices: list[int], seeds: Sequence[int]) -> None:
        """Reset the envs at `indices`, and write their obs, masks, `alive` and `active`."""

    @abstractmethod
    def step_envs(self, indices: list[int]) -> list[int]:
        """Step the envs at `indices`, write their rows, and return the indices that ended.

        For those it also writes the final obs, masks, `alive` and `active`. The flags
        `terminated` and `truncated` must be clear beforehand.
        """

    def _write_mask(self, prefix: str, index: int, agent_index: int, env_mask: Any) -> bool:
        """Write an agent's masks, from its env's mask or None. Return whether it has a choice."""
        views = self._mask_views[prefix][agent_index]
        if env_mask is None or not views:
            for view in views:
                view[index] = True
            return True
        head_masks = _split_mask(env_mask, [view.shape[1] for view in views])
        if not all(mask.any() for mask in head_masks):
            self._write_idle_mask(prefix, index, agent_index)
            return False
        for view, mask in zip(views, head_masks):
            view[index] = mask
        return True

    def _write_idle_mask(self, prefix: str, index: int, agent_index: int) -> None:
        """Leave an agent that does not act only the choice 0."""
        for view in self._mask_views[prefix][agent_index]:
            view[index], view[index, 0] = False, True


class GymnasiumStepper(Stepper):
    """Steps single-agent envs. It converts whole batches, so the work per env is minimal."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        columns = self._columns
        self._obs_leaves = [
            (name, path, leaf.low.shape, columns[f"obs/{name}"][:, 0], columns[f"final_obs/{name}"])
            for name, (path, leaf) in self._layout.observation_leaves[0].items()
        ]
        self._rewards = columns["reward"][:, 0]
        for prefix in ("", FINAL_PREFIX):
            mask_names = [f"mask/{head}" for head in self._layout.choice_counts]
            for name in ("alive", "active", *mask_names):
                columns[prefix + name][...] = True

    def reset_envs(self, indices: list[int], seeds: Sequence[int]) -> None:
        """Reset the envs at `indices`, and write their obs, masks, `alive` and `active`."""
        for index, seed in zip(indices, seeds):
            self._on_progress()
            adapter: GymnasiumAdapter = self._slots[index].adapter  # type: ignore[assignment]
            result = adapter.env.reset(seed=seed)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError(f"reset() must return (obs, info), not {result!r:.80}")
            obs, info = result
            for name, path, shape, column, _ in self._obs_leaves:
                column[index] = _check_shape(spaces.get_by_path(obs, path), shape, name)
            env_mask = adapter.find_mask(obs, info) if self._layout.choice_counts else None
            self.has_masks = self.has_masks or env_mask is not None
            if self.has_masks:
                self._columns["active"][index] = self._write_mask("", index, 0, env_mask)

    def step_envs(self, indices: list[int]) -> list[int]:
        """Step the envs at `indices`, write their rows, and return the indices that ended."""
        on_progress, slots, actions = self._on_progress, self._slots, self._action_decoders[0]()
        rows: Any = ...
        if len(indices) < len(slots):
            rows, slots = np.array(indices), [slots[index] for index in indices]
            actions = [actions[index] for index in indices]
        results = []
        for slot, action in zip(slots, actions):
            on_progress()
            results.append(slot.step_env(action))
        observations, rewards, terminations, truncations, infos = _transpose_results(results)
        for name, path, shape, column, _ in self._obs_leaves:
            values = (
                [spaces.get_by_path(obs, path) for obs in observations] if path else observations
            )
            column[rows] = _stack_values(values, shape, column.dtype, name)
        try:
            self._rewards[rows] = rewards
        except ValueError:  # some rewards are arrays
            self._rewards[rows] = _stack_values(rewards, (), np.float32, "reward")
        rewards = _require_finite_rewards(self._rewards[rows].tolist())
        self.last_infos = infos
        if self._info_metrics.is_enabled:
            add_info = self._info_metrics.add_info
            for slot, info in zip(slots, infos):
                if info:
                    add_info(slot.info_totals, info)
        if self.has_masks:
            self._write_step_masks(indices, rows, observations, infos)
        ended_indices = []
        for index, slot, reward, terminated, truncated, info in zip(
            indices, slots, rewards, terminations, truncations, infos
        ):
            slot.episode_return += reward
            slot.length += 1
            if terminated or truncated or slot.length >= slot.max_length:
                ended_indices.append(index)
                self._write_final_row(index, terminated)
                self._info_metrics.warn_about_new_keys(info)
        return ended_indices

    def _write_step_masks(
        self, indices: list[int], rows: Any, observations: Sequence[Any], infos: Sequence[Any]
    ) -> None:
        adapter: GymnasiumAdapter = self._slots[0].adapter  # type: ignore[assignment]
        env_masks = list(map(adapter.find_mask, observations, infos))
        if len(self._layout.choice_counts) == 1 and all(mask is not None for mask in env_masks):
            ((head, counts),) = self._layout.choice_counts.items()
            masks = _stack_values(env_masks, (counts[0],), np.bool_, "action_mask")
            self._columns["active"][:, 0][rows] = has_choice = masks.any(axis=1)
            masks[:, 0] |= ~has_choice
            self._columns[f"mask/{head}"][:, 0][rows] = masks
        else:
            for index, env_mask in zip(indices, env_masks):
                self._columns["active"][index] = self._write_mask("", index, 0, env_mask)

    def _write_final_row(self, index: int, terminated: bool) -> None:
        columns = self._columns
        columns[TERMINATED if terminated else TRUNCATED][index] = True
        for _, _, _, column, final_column in self._obs_leaves:
            final_column[index] = column[index]
        if self.has_masks:
            for name in ("active", *(f"mask/{head}" for head in self._layout.choice_counts)):
                columns[FINAL_PREFIX + name][index] = columns[name][index]


class MultiAgentStepper(Stepper):
    """Steps PettingZoo and SMAC envs, whose agents may differ, leave, or take turns."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._obs_views = {
            prefix: [self._slice_obs(prefix, index) for index in range(len(self._layout.agents))]
            for prefix in ("", FINAL_PREFIX)
        }

    def reset_envs(self, indices: list[int], seeds: Sequence[int]) -> None:
        """Reset the envs at `indices`, and write their obs, masks, `alive` and `active`."""
        for index, seed in zip(indices, seeds):
            self._on_progress()
            self._write_step_row(index, self._get_adapter(index).reset(seed))

    def step_envs(self, indices: list[int]) -> list[int]:
        """Step the envs at `indices`, write their rows, and return the indices that ended."""
        agents, columns = self._layout.agents, self._columns
        env_actions = list(zip(*(decode_actions() for decode_actions in self._action_decoders)))
        ended_indices, self.last_infos = [], []
        for index in indices:
            actions = env_actions[index]
            self._on_progress()
            slot, alive_flags = self._slots[index], columns["alive"][index].tolist()
            time_step = self._get_adapter(index).step(
                {
                    agent: action
                    for agent, action, alive in zip(agents, actions, alive_flags)
                    if alive
                }
            )
            rewards = [time_step.rewards.get(agent, 0) for agent in agents]
            columns["reward"][index] = stacked = _stack_values(rewards, (), np.float32, "reward")
            slot.episode_return += sum(_require_finite_rewards(stacked.tolist())) / len(agents)
            slot.length += 1
            self.last_infos += time_step.infos
            if time_step.infos and self._info_metrics.is_enabled:
                self._info_metrics.add_agent_infos(slot.info_totals, time_step.infos)
            at_step_limit = slot.length >= slot.max_length
            end_reason = time_step.end_reason or (TRUNCATED if at_step_limit else None)
            if slot.adapter.has_agent_flags:
                self._write_agent_flags(index, time_step, at_step_limit)
            if end_reason:
                columns[end_reason][index] = True
                ended_indices.append(index)
                self._write_final_row(index, time_step)
            else:
                self._write_step_row(index, time_step)
        return ended_indices

    def _slice_obs(self, prefix: str, agent_index: int) -> list[tuple[str, KeyPath, Array]]:
        """Return the name, key path and unpadded view, [envs, ...], of an agent's observations."""
        views = []
        for name, (path, leaf) in self._layout.observation_leaves[agent_index].items():
            column = self._columns[f"{prefix}obs/{name}"]
            views.append((name, path, column[(..., *spaces.get_agent_slice(agent_index, leaf))]))
        return views

    def _get_adapter(self, index: int) -> MultiAgentAdapter:
        return self._slots[index].adapter  # type: ignore[return-value]

    def _write_step_row(self, index: int, time_step: TimeStep) -> None:
        """An agent that was truncated in this step keeps its obs and mask, for bootstrapping."""
        observing = [agent for agent in time_step.list_survivors() if agent in time_step.obs]
        self._write_agent_fields("", index, time_step, time_step.alive_agents, observing)

    def _write_final_row(self, index: int, time_step: TimeStep) -> None:
        """The agents that are present in the episode's last step get final observations."""
        survivors = time_step.list_survivors()
        observing = [agent for agent in time_step.obs if time_step.end_reason or agent in survivors]
        self._write_agent_fields(FINAL_PREFIX, index, time_step, survivors, observing)
        for name, value in time_step.episode_metrics.items():
            self._columns[f"episodes/{name}"][index] = value
        for info in time_step.infos:
            self._info_metrics.warn_about_new_keys(info)

    def _write_agent_flags(self, index: int, time_step: TimeStep, at_step_limit: bool) -> None:
        """Write the env's per-agent flags. `at_step_limit` also truncates all living agents."""
        truncated = [
            *time_step.truncated_agents,
            *(time_step.alive_agents if at_step_limit else ()),
        ]
        flagged_agents = {AGENT_TERMINATED: time_step.terminated_agents, AGENT_TRUNCATED: truncated}
        for name, flagged in flagged_agents.items():
            self._columns[name][index] = (
                [agent in flagged for agent in self._layout.agents] if flagged else False
            )

    def _write_agent_fields(
        self,
        prefix: str,
        index: int,
        time_step: TimeStep,
        alive: Container[Any],
        observing: Container[Any],
    ) -> None:
        """Write obs, masks, `alive` and `active`. Only `observing` agents get obs and choices."""
        columns, acting = self._columns, time_step.acting_agents
        alive_column, active_column = columns[f"{prefix}alive"], columns[f"{prefix}active"]
        for agent_index, agent in enumerate(self._layout.agents):
            for name, path, view in self._obs_views[prefix][agent_index]:
                if agent in observing:
                    value = spaces.get_by_path(time_step.obs[agent], path)
                    view[index] = _check_shape(value, view.shape[1:], name)
                else:
                    view[index] = 0
            has_choice = agent in observing and (acting is None or agent in acting)
            if has_choice:
                has_choice = self._write_mask(
                    prefix, index, agent_index, time_step.masks.get(agent)
                )
            else:
                self._write_idle_mask(prefix, index, agent_index)
            alive_column[index, agent_index] = agent in alive
            active_column[index, agent_index] = agent in alive and has_choice
        for name, (path, leaf) in self._layout.state_leaves.items():
            value = spaces.get_by_path({STATE: time_step.state}, path)
            columns[f"{prefix}obs/{name}"][index] = _check_shape(value, leaf.low.shape, name)


def _transpose_results(results: list[Any]) -> list[Any]:
    """Return the obs, rewards, `terminated`, `truncated` and infos of Gymnasium `step` results."""
    values = list(zip(*results))
    if len(values) != 5:
        raise TypeError(
            "step() must return (obs, reward, terminated, truncated, info),"
            f" not {len(values)} values"
        )
    return values


def _require_finite_rewards(rewards: list[float]) -> list[float]:
    if not math.isfinite(sum(rewards)):  # a sum of float32 values cannot overflow
        value = next(reward for reward in rewards if not math.isfinite(reward))
        raise ValueError(f"the env returned a reward that is not finite: {value}")
    return rewards


def _slice_masks(
    layout: FieldLayout, columns: Mapping[str, Array], prefix: str, agent_index: int
) -> list[Array]:
    return [
        columns[f"{prefix}mask/{head}"][:, agent_index, : counts[agent_index]]
        for head, counts in layout.choice_counts.items()
    ]


def _split_mask(env_mask: Any, counts: list[int]) -> list[Array]:
    """Return a boolean array for each head, whose numbers of choices are `counts`.

    A mask for several heads is a sequence of their masks, as in Gymnasium's `Space.sample`, or the
    concatenation of their masks.
    """
    if len(counts) == 1:
        return [np.asarray(_check_shape(env_mask, (counts[0],), "action_mask"), np.bool_)]
    flat_mask = np.concatenate([np.ravel(part) for part in env_mask]).astype(np.bool_)
    _check_shape(flat_mask, (sum(counts),), "action_mask")
    return np.split(flat_mask, np.cumsum(counts[:-1]))


def _stack_values(values: Sequence[Any], shape: tuple[int, ...], dtype: Any, name: str) -> Array:
    """Stack `values`, each of which must have `shape`, to a new array."""
    try:
        array = np.array(values, dtype)
        if array.shape[1:] == shape:
            return array
    except ValueError:  # the shapes differ, and the check below reports the wrong one
        pass
    return np.array([_check_shape(value, shape, name) for value in values], dtype)


def _check_shape(value: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return `value` if it has `shape`. An array of one element is accepted as a scalar."""
    if getattr(value, "shape", None) == shape or np.shape(value) == shape:  # the first is faster
        return value
    if not shape and np.size(value) == 1:
        return np.reshape(value, ())
    raise ValueError(f"{name!r} has the shape {np.shape(value)}, not its space's {shape}")
