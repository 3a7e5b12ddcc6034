"""Gymnasium's Env and VectorEnv interfaces for single-agent envs, local or remote."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, SupportsFloat

import numpy as np

from simyard.adapters.extras import require_extra

with require_extra("adapters", __name__):
    import gymnasium
    from gymnasium.envs.registration import EnvSpec
    from gymnasium.vector import AutoresetMode
    from gymnasium.vector.utils import batch_space

from simyard.adapters import spaces
from simyard.adapters.managed import RENDER_FPS, RENDER_MODES, IndependentCopy, ManagedEnv
from simyard.adapters.manual_reset import ManualResetEnv
from simyard.adapters.single_env import SingleEnv
from simyard.errors import (
    ActionError,
    OptionError,
    UnknownOptionError,
    UsageError,
    format_unknown_name,
)
from simyard.specs import Array, Step

_METADATA: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}
_ONLY_AGENT = (slice(None), 0)  # an index into [envs, agents, ...]


class _TokenlessSpec:
    """Omits `token` from the keywords that Gymnasium records in `spec`, and so from pickles."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that `gymnasium.make` or `gymnasium.make_vec` assigned, without the token."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None and "token" in spec.kwargs:
            spec = replace(spec, kwargs=dict(spec.kwargs))
            del spec.kwargs["token"]
        self._spec = spec


class Env(IndependentCopy, _TokenlessSpec, gymnasium.Env[Any, Any]):
    """A Gymnasium env that wraps a single-agent env. `options` are keywords of `simyard.make`.

    `info` has "action_mask" and, at the end of an episode, the episode metrics.
    """

    metadata = _METADATA

    def __init__(self, env_id: str, render_mode: str | None = None, **options: Any) -> None:
        try:
            self._env = SingleEnv(env_id, render_mode, options)
        except UnknownOptionError as error:
            # Libraries that probe for optional keywords search for Python's own wording.
            message = f"got an unexpected keyword argument {error.option_name!r} ({error})"
            raise UnknownOptionError(f"Env() {message}", error.option_name) from None
        self.render_mode = render_mode
        self.observation_space = _create_observation_space(self._env)
        self._heads = spaces.create_head_spaces(self._env.spec)
        self.action_space = spaces.combine_spaces(self._heads)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options` is ignored, since an env's options are fixed."""
        seed = self._env.resolve_seed(seed)
        super().reset(seed=seed)
        return self._build_observation(self._env.reset(seed))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Apply `action`. After an episode's end, warn and repeat its final step with reward 0."""
        env = self._env
        if env.ended:
            gymnasium.logger.warn("step() was called after the episode ended; call reset() first")
            step, reward = env.last_step, 0.0
        else:
            step = self._apply_action(action)
            reward = step.reward.item()
        obs, info = self._build_observation(step)
        return obs, reward, step.terminated.item(), step.truncated.item(), info

    def render(self) -> Any:
        """Return the frame of the last observation."""
        _warn_without_render_mode(self.render_mode)
        return self._env.render()

    def close(self) -> None:
        """Release the simulator. `reset` reopens it."""
        self._env.close()

    def _apply_action(self, action: Any) -> Step:
        spec = self._env.spec
        try:
            return self._env.step(
                {head: [value] for head, value in spaces.to_action_dict(spec, action).items()}
            )
        except ActionError:
            spaces.split_action(spec, self._heads, action, "the action")  # reports unbatched shapes
            raise

    def _build_observation(self, step: Step) -> tuple[Any, dict[str, Any]]:
        obs = spaces.unwrap_single({name: self._env.get_observation(name, 0) for name in step.obs})
        masks = spaces.select_masks(self._env.spec.get_masks(step), (0, 0))
        info = spaces.publish_masks(self._heads, masks)
        return obs, info | self._env.get_episode_metrics() if self._env.ended else info


class Batch(IndependentCopy, _TokenlessSpec, gymnasium.vector.VectorEnv[Any, Any, Any]):
    """A Gymnasium vector env that wraps one batch. `options` are keywords of `simyard.make`.

    Every autoreset mode plays the same episodes.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self.autoreset_mode = _parse_autoreset_mode(autoreset_mode)
        self.metadata = _METADATA | {"autoreset_mode": self.autoreset_mode}
        options = {"max_steps": max_episode_steps} | options
        self._env = env = ManualResetEnv(env_id, num_envs, render_mode, options)
        self.render_mode, self.num_envs = render_mode, env.num_envs
        self.single_observation_space = _create_observation_space(env)
        self.single_action_space = spaces.combine_spaces(spaces.create_head_spaces(env.spec))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._heads = spaces.create_batched_head_spaces(env.spec, self.num_envs)
        self.action_space = spaces.combine_spaces(self._heads)
        self._all_slots = np.ones(self.num_envs, bool)
        self._slot_attributes: dict[tuple[int, str], Any] = {}

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | Array | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every env, or those that `options["reset_mask"]` selects.

        One `seed` gives each env a stream of its own. With a list, each env plays the episodes of
        a single env with its entry as the seed, and an entry of None continues that env's stream.
        """
        selected = (options or {}).get("reset_mask", self._all_slots)
        selected = _parse_reset_mask(selected, self.num_envs)
        seed = seed.tolist() if isinstance(seed, np.ndarray) else seed
        if isinstance(seed, Sequence) and not isinstance(seed, str):
            step = self._env.reset_with_seeds(seed, selected)
        else:
            batch_seed = self._env.resolve_seed(seed)
            super().reset(seed=batch_seed)
            step = self._env.reset(batch_seed, selected)
        self.closed = False
        return self._build_observation(step, selected)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Apply `actions`, an element of `action_space`."""
        step, obs, info = self.apply_actions(actions)
        if len(step.final_alive):
            ended = step.ended
            slots = ended.nonzero()[0]
            episode_metrics = _scatter_rows(step.episodes, ended, slots)
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                episode_metrics = self._build_final_info(step, episode_metrics, ended, slots)
            info |= episode_metrics
        return obs, step.reward[:, 0], step.terminated, step.truncated, info

    def apply_actions(self, actions: Any) -> tuple[Step, Any, dict[str, Any]]:
        """Do as `step` does, but return the Step, the observations and an `info` of masks only."""
        if self.num_envs == 1 and np.isscalar(actions):
            actions = [actions]
        by_head = spaces.split_action(self._env.spec, self._heads, actions, "the actions")
        step = self._step_batch({head: rows[:, None] for head, rows in by_head.items()})
        obs, info = self._build_observation(step, self._all_slots.copy())
        return step, obs, info

    def select_final_rows(self, step: Step) -> tuple[Iterable[Any], dict[str, Array]]:
        """Return the final observation of each env that ended, and those envs' masks by head."""
        masks = spaces.select_masks(self._env.spec.get_final_masks(step), _ONLY_AGENT)
        return spaces.split_rows(self._remove_agent_axis(step.final_obs)), masks

    def render(self) -> Any:
        """Return the frame of each env's last observation."""
        _warn_without_render_mode(self.render_mode)
        return tuple(map(self._env.render, range(self.num_envs)))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each env's attribute `name` or, if that is callable, the result of calling it."""
        values = (self.get_slot_attribute(slot, name) for slot in range(self.num_envs))
        return tuple(value(*args, **kwargs) if callable(value) else value for value in values)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return each env's attribute `name`."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set each env's attribute `name`, from a list or tuple, or else to the one value."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise OptionError(f"values must have {self.num_envs} entries, not {len(values)}")
        for slot, value in enumerate(values):
            self.set_slot_attribute(slot, name, value)

    def get_slot_attribute(self, slot: int, name: str) -> Any:
        """Return one env's option, standard Gymnasium attribute or previously set attribute."""
        if (slot, name) in self._slot_attributes:
            return self._slot_attributes[slot, name]
        attributes = self._get_fixed_attributes(slot)
        if name not in attributes:
            raise AttributeError(format_unknown_name("attribute", name, attributes))
        return attributes[name]

    def set_slot_attribute(self, slot: int, name: str, value: Any) -> None:
        """Store an attribute for one env. Options and standard attributes are read-only."""
        if name in self._get_fixed_attributes(slot):
            raise UsageError(f"cannot set {name!r}: it is fixed when the env is made")
        self._slot_attributes[slot, name] = value

    def close_extras(self, **_: Any) -> None:
        """Release the simulators. `reset` reopens them."""
        self._env.close()

    def _get_fixed_attributes(self, slot: int) -> dict[str, Any]:
        return {
            **self._env.spec.options,
            "observation_space": self.single_observation_space,
            "action_space": self.single_action_space,
            "metadata": _METADATA,
            "spec": self.spec,
            "render_mode": self.render_mode,
            "render": partial(self._env.render, slot),
        }

    def _step_batch(self, actions: dict[str, Array]) -> Step:
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            return self._env.step_with_same_step_reset(actions)
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            return self._env.step_with_next_step_reset(actions)
        if self._env.needs_reset.any():
            raise UsageError(f"slot {self._env.needs_reset.argmax()} has ended; reset it first")
        return self._env.step(actions)

    def _build_observation(self, step: Step, present: Array) -> tuple[Any, dict[str, Any]]:
        masks = spaces.select_masks(self._env.spec.get_masks(step), _ONLY_AGENT)
        info = spaces.publish_masks(self._heads, masks)
        if info:
            info["_action_mask"] = present
        return spaces.unwrap_single(self._remove_agent_axis(step.obs)), info

    def _build_final_info(
        self, step: Step, final_info: dict[str, Any], ended: Array, slots: Array
    ) -> dict[str, Any]:
        final_rows, masks = self.select_final_rows(step)
        final_obs = np.empty(self.num_envs, object)  # filled with None
        final_obs[slots] = np.fromiter(final_rows, object, len(slots))
        if masks:
            padded = {head: _pad_rows(rows, slots, self.num_envs) for head, rows in masks.items()}
            final_info["action_mask"], final_info["_action_mask"] = (
                spaces.unwrap_single(padded),
                ended,
            )
        return {
            "final_obs": final_obs,
            "_final_obs": ended,
            "final_info": final_info,
            "_final_info": ended,
        }

    def _remove_agent_axis(self, obs: dict[str, Array]) -> dict[str, Array]:
        fields = self._env.spec.obs
        return {name: rows[:, 0] if fields[name].per_agent else rows for name, rows in obs.items()}


def _pad_rows(rows: Array, slots: Array, num_envs: int) -> Array:
    """Expand `rows`, one for each of `slots`, to the whole batch with zeros."""
    padded = np.zeros(num_envs if rows.ndim == 1 else (num_envs, *rows.shape[1:]), rows.dtype)
    padded[slots] = rows
    return padded


def _scatter_rows(columns: Mapping[str, Array], present: Array, slots: Array) -> dict[str, Any]:
    """Return `columns` as a vector env's `info`, where "_KEY" marks the envs that have "KEY".

    `slots` holds the indices of the true entries of `present`.
    """
    info = {}
    for name, rows in columns.items():
        info[name], info["_" + name] = _pad_rows(rows, slots, len(present)), present
    return info


def _parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        valid_names = [valid_mode.value for valid_mode in AutoresetMode]
        raise OptionError(format_unknown_name("autoreset_mode", mode, valid_names)) from None


def _parse_reset_mask(value: Any, num_envs: int) -> Array:
    try:
        mask = np.array(value)
    except ValueError:  # a ragged list
        mask = np.empty(0)
    if mask.dtype != bool or mask.shape != (num_envs,):
        raise OptionError(f"reset_mask must be {num_envs} booleans, not {value!r:.80}")
    return mask


def _warn_without_render_mode(render_mode: str | None) -> None:
    if render_mode is None:
        gymnasium.logger.warn("render() gives no frame unless render_mode='rgb_array' is passed")


def _create_observation_space(env: ManagedEnv) -> gymnasium.Space[Any]:
    if env.spec.agents != 1:
        env.close()
        raise OptionError(
            f"{env.spec.env_id} has {env.spec.agents} agents;"
            " use simyard.pettingzoo or simyard.torchrl"
        )
    return spaces.combine_spaces(
        {name: spaces.create_field_space(field) for name, field in env.spec.obs.items()}
    )
