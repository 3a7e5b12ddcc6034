"""Stable-Baselines3's VecEnv interface for single-agent envs, local or remote."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from simyard.adapters.extras import require_extra

with require_extra("sb3", __name__):
    from gymnasium import Space, Wrapper, spaces
    from gymnasium.vector import AutoresetMode
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import base_vec_env
    from stable_baselines3.common.vec_env.base_vec_env import (
        VecEnvIndices,
        VecEnvObs,
        VecEnvStepReturn,
    )

from simyard.adapters.actions import convert_action
from simyard.adapters.managed import IndependentCopy
from simyard.adapters.spaces import split_rows
from simyard.errors import OptionError, UsageError
from simyard.gymnasium import Batch
from simyard.specs import Array, Step


class VecEnv(IndependentCopy, base_vec_env.VecEnv):
    """A Stable-Baselines3 vector env that wraps one batch of a single-agent env.

    `options` are `render_mode` and keywords of `simyard.make`. A final step's info has
    "terminal_observation", "action_mask" and "episode", so no Monitor is needed. Several discrete
    heads form one MultiDiscrete space. `action_masks` returns the masks for MaskablePPO.
    """

    def __init__(self, env_id: str, num_envs: int = 1, **options: Any) -> None:
        self._batch = batch = Batch(env_id, num_envs, AutoresetMode.SAME_STEP, **options)
        self._info: dict[str, Any] | None = None
        self._actions: Any = None
        self._start_time = time.time()
        heads = batch.single_action_space
        self._heads = list(heads) if isinstance(heads, spaces.Dict) else []
        try:
            action_space = _create_action_space(env_id, heads)
        except OptionError:
            batch.close()
            raise
        super().__init__(batch.num_envs, batch.single_observation_space, action_space)
        self.metadata = dict(self.get_attr("metadata", 0)[0])

    def reset(self) -> VecEnvObs:
        """Reset every env. The first seed of `seed()` gives each one a stream of its own."""
        obs, self._info = self._batch.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._create_reset_infos(self._info, np.arange(self.num_envs))
        return cast(VecEnvObs, obs)

    def step_async(self, actions: Array) -> None:
        """Store `actions` for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Apply the stored actions, and reset the envs that end."""
        step, obs, self._info = self._batch.apply_actions(self._split_actions())
        dones = step.ended
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in range(self.num_envs)]
        if len(step.final_alive):
            slots = dones.nonzero()[0]
            final_infos = self._create_final_infos(step, slots)
            reset_infos = self._create_reset_infos(self._info, slots)
            for index, slot in enumerate(slots.tolist()):
                infos[slot], self.reset_infos[slot] = final_infos[index], reset_infos[index]
        return obs, step.reward[:, 0], dones, infos

    def action_masks(self) -> Array:
        """Return bool [envs, choices], with several heads' choices concatenated."""
        if self._info is None:
            raise UsageError("the env has no episodes yet; call reset() first")
        if "action_mask" not in self._info:
            raise UsageError(f"the action space {self.action_space} has no action masks")
        masks = self._info["action_mask"]
        return np.hstack([masks[head] for head in self._heads] or [masks]).astype(bool)

    def close(self) -> None:
        """Release the simulators. `reset` reopens them."""
        self._batch.close()

    def get_images(self) -> Sequence[Array | None]:
        """Return each env's frame."""
        return list(self._batch.render())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return each env's option, standard Gymnasium attribute or previously set attribute."""
        slots = self._get_slots(indices)
        if attr_name == "action_masks":
            return [partial(self._get_action_mask, slot) for slot in slots]
        if attr_name == "action_space":
            return [self.action_space for _ in slots]
        return [self._batch.get_slot_attribute(slot, attr_name) for slot in slots]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Store an attribute for each env. Options and standard attributes are read-only."""
        for slot in self._get_slots(indices):
            self._batch.set_slot_attribute(slot, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call each env's method "action_masks" or "render", or one that `set_attr` stored."""
        if method_name == "action_masks":  # once for the batch: MaskablePPO asks on every step
            return list(self.action_masks()[self._get_slots(indices)])
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Report each env as wrapped in a Monitor, since its infos have an "episode" entry."""
        return [wrapper_class is Monitor for _ in self._get_slots(indices)]

    def _get_slots(self, indices: VecEnvIndices) -> list[int]:
        slots = range(self._batch.num_envs)
        return list(slots) if indices is None else [slots[i] for i in self._get_indices(indices)]

    def _get_action_mask(self, slot: int) -> Array:
        mask: Array = self.action_masks()[slot]
        return mask

    def _create_final_infos(self, step: Step, slots: Array) -> list[dict[str, Any]]:
        """Return the info of each of `slots`, which are the envs that ended in `step`."""
        final_obs, masks = self._batch.select_final_rows(step)
        seconds = round(time.time() - self._start_time, 6)
        columns: dict[str, Iterable[Any]] = {
            name: rows.tolist() for name, rows in step.episodes.items()
        }
        if masks:
            columns["action_mask"] = split_rows(masks)
        columns["terminal_observation"] = final_obs
        columns["TimeLimit.truncated"] = step.truncated[slots].tolist()
        infos = list(split_rows(columns))
        for info in infos:
            info["episode"] = {"r": info["return"], "l": info["length"], "t": seconds}
        return infos

    def _create_reset_infos(self, info: dict[str, Any], slots: Array) -> list[dict[str, Any]]:
        """Return a dict for each of `slots`, with its row of any masks in the batch's `info`."""
        if "action_mask" not in info:
            return [{} for _ in slots]
        masks = info["action_mask"]
        if isinstance(masks, dict):
            rows = split_rows({head: mask[slots] for head, mask in masks.items()})
        else:
            rows = masks[slots]
        return [{"action_mask": mask} for mask in rows]

    def _split_actions(self) -> Any:
        if not self._heads:
            return self._actions
        actions = convert_action(self._actions, (self.num_envs, len(self._heads)), "the actions")
        return dict(zip(self._heads, actions.T, strict=True))


def _create_action_space(env_id: str, heads: Space[Any]) -> Space[Any]:
    """Convert `heads` to a standard Gymnasium space, so that saved models load without simyard."""
    subspaces = list(heads.values()) if isinstance(heads, spaces.Dict) else [heads]
    counts = [subspace.n for subspace in subspaces if isinstance(subspace, spaces.Discrete)]
    if len(subspaces) == 1:
        return spaces.Discrete(counts[0]) if counts else heads
    if len(counts) < len(subspaces):
        raise OptionError(
            f"Stable-Baselines3 takes discrete heads or one Box, but {env_id} has {heads}"
        )
    return spaces.MultiDiscrete(np.array(counts))
