"""TorchRL's EnvBase interface for any env, local or remote."""

from typing import Any

import numpy as np

from simyard.adapters.extras import require_extra

with require_extra("torchrl", __name__):
    import torch
    from tensordict import TensorDict, TensorDictBase
    from torchrl.data import Composite, TensorSpec, Unbounded
    from torchrl.envs import EnvBase

from simyard.adapters.actions import convert_action
from simyard.adapters.managed import IndependentCopy, normalize_seed
from simyard.adapters.manual_reset import ManualResetEnv
from simyard.adapters.torchrl_specs import (
    ActionSampler,
    LegalCategorical,
    create_control_spec,
    create_flag_spec,
    create_observation_spec,
)
from simyard.errors import ActionError
from simyard.specs import Array, Field, Step

Key = tuple[str, ...]
CPU = torch.device("cpu")
DONE_KEYS = ("done", "terminated", "truncated")


class Env(IndependentCopy, EnvBase):  # type: ignore[misc]
    """A TorchRL env with the batch size [num_envs]. `options` are keywords of `simyard.make`.

    The keys are the observations' names, "action", "action_mask" and "reward". With several heads,
    "action" and "action_mask" are nested by head. In a multi-agent env, the per-agent entries,
    "alive" and "active" are in the group "agents", whose batch size is [num_envs, agents]. An env
    that has ended repeats its final step, with reward 0, until it is reset.
    """

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        *,
        render_mode: str | None = None,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        env = ManualResetEnv(env_id, num_envs, render_mode, options)
        super().__init__(device=CPU if device is None else device, batch_size=[env.num_envs])
        self._env, self.render_mode = env, render_mode
        self._next_seed: list[int | None] = []  # at most one; a Module's attributes are slow to set
        spec = env.spec
        self._group: Key = ("agents",) if spec.agents > 1 else ()
        self._agent_shape = torch.Size(
            [*self.batch_size, spec.agents] if self._group else self.batch_size
        )
        self._samplers = {head: ActionSampler() for head in spec.heads}
        self.full_observation_spec = self._create_composite(self._create_observation_specs())
        self.full_action_spec = self._create_composite(self._create_action_specs())
        reward = Unbounded((*self._agent_shape, 1), dtype=torch.float32)
        self.full_reward_spec = self._create_composite({(*self._group, "reward"): reward})
        self.full_done_spec = Composite(
            {name: create_flag_spec(*self.batch_size, 1) for name in DONE_KEYS},
            shape=self.batch_size,
        )
        self._env_keys = {*self.full_observation_spec.keys(True, True), *DONE_KEYS}

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Reset the envs that are done. Only keys that the env does not own need a masked merge."""
        if not self._env.needs_reset.any() or "_reset" in tensordict:
            return super().maybe_reset(tensordict)
        done = tensordict.get("done")
        reset_data = self._reset_slots(done.numpy(force=True)[:, 0])
        if self._env_keys.issuperset(tensordict.keys(True, True)):
            return reset_data
        other_entries = tensordict.exclude(*self._env_keys).filter_empty_()
        return reset_data.update(
            other_entries.where(~done[:, 0], other_entries.empty(recurse=True), pad=0)
        )

    def render(self) -> Array | None:
        """Return each env's frame, uint8 [envs, height, width, 3], if there is a `render_mode`."""
        frames: list[Any] = [self._env.render(slot) for slot in range(self._env.num_envs)]
        return np.stack(frames) if self.render_mode else None

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Release the simulators. `reset` reopens them."""
        self._env.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed[:] = [normalize_seed(seed)]

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        selected = None if tensordict is None else self._read_flags(tensordict, "_reset")
        return self._reset_slots(
            np.ones(self._env.num_envs, bool) if selected is None else selected
        )

    def _reset_slots(self, selected: Array) -> TensorDictBase:
        seed = self._env.resolve_seed(self._next_seed[0] if self._next_seed else None)
        step = self._env.reset(seed, selected)
        self._next_seed.clear()
        if seed is not None:
            for index, sampler in enumerate(self._samplers.values()):
                sampler.generator = np.random.default_rng([seed, index])
        done_flags: dict[Key, Array] = {
            (name,): np.zeros((len(selected), 1), bool) for name in DONE_KEYS
        }
        for name in step.agent_flags:
            done_flags[*self._group, f"agent_{name}"] = np.zeros((*self._agent_shape, 1), bool)
        return self._create_tensordict(self._publish_observations(step) | done_flags)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = {
            head: self._read_action(tensordict, head) for head in self._env.spec.action_names
        }
        step_mask = self._read_flags(tensordict, "_step")
        step = self._env.step(actions, None if step_mask is None else ~step_mask)
        done_flags = zip(DONE_KEYS, (step.ended, step.terminated, step.truncated), strict=True)
        outputs: dict[Key, Array] = {(name,): flags[:, None] for name, flags in done_flags}
        outputs[*self._group, "reward"] = self._squeeze_agent_axis(step.reward)[..., None]
        for name, flags in step.agent_flags.items():
            outputs[*self._group, f"agent_{name}"] = self._squeeze_agent_axis(flags)[..., None]
        return self._create_tensordict(self._publish_observations(step) | outputs)

    def _read_flags(self, tensordict: TensorDictBase, key: str) -> Array | None:
        flags = tensordict.get(key, None)
        return None if flags is None else flags.numpy(force=True).reshape(self._env.num_envs)

    def _read_action(self, tensordict: TensorDictBase, head: str) -> Array:
        key = self._get_head_key("action", head)
        tensor = tensordict.get(key, None)
        if tensor is None:
            raise ActionError(f"the tensordict has no action under the key {key}")
        name = f"the action under the key {key}"
        action = convert_action(tensor.numpy(force=True), self._action_shapes[head], name)
        return action if self._group else action[:, None]

    def _publish_observations(self, step: Step) -> dict[Key, Array]:
        """Return the step's observations by key, and pass its masks to the action specs."""
        spec = self._env.spec
        arrays = {
            self._get_obs_key(name): self._squeeze_agent_axis(rows)
            if spec.obs[name].per_agent
            else rows
            for name, rows in step.obs.items()
        }
        for head, mask in spec.get_masks(step).items():
            arrays[self._get_head_key("action_mask", head)] = self._squeeze_agent_axis(mask)
            self._samplers[head].mask = self._squeeze_agent_axis(mask)
        if self._group:
            arrays[*self._group, "alive"] = step.alive[..., None]
            arrays[*self._group, "active"] = step.active[..., None]
        return arrays

    def _squeeze_agent_axis(self, rows: Array) -> Array:
        """Remove the agent axis of `rows` if the env has a single agent."""
        return rows if self._group else rows[:, 0]

    def _get_obs_key(self, name: str) -> Key:
        return (*self._group, name) if self._env.spec.obs[name].per_agent else (name,)

    def _get_head_key(self, kind: str, head: str) -> Key:
        has_several_heads = len(self._env.spec.action_names) > 1
        return (*self._group, kind, head) if has_several_heads else (*self._group, kind)

    def _create_observation_specs(self) -> dict[Key, TensorSpec]:
        spec = self._env.spec
        specs = {
            self._get_obs_key(name): create_observation_spec(field, self._get_batch_shape(field))
            for name, field in spec.obs.items()
        }
        for head, choice_count in spec.heads.items():
            specs[self._get_head_key("action_mask", head)] = create_flag_spec(
                *self._agent_shape, choice_count
            )
        for name in ("alive", "active") if self._group else ():
            specs[*self._group, name] = create_flag_spec(*self._agent_shape, 1)
        for name in spec.agent_flags:
            specs[*self._group, f"agent_{name}"] = create_flag_spec(*self._agent_shape, 1)
        return specs

    def _create_action_specs(self) -> dict[Key, TensorSpec]:
        spec, specs = self._env.spec, {}
        for head, choice_count in spec.heads.items():
            specs[head] = LegalCategorical(
                choice_count, self._agent_shape, sampler=self._samplers[head]
            )
        for control in spec.controls:
            specs[control.name] = create_control_spec(control, self._get_batch_shape(control))
        self._action_shapes = {head: tuple(head_spec.shape) for head, head_spec in specs.items()}
        return {self._get_head_key("action", head): head_spec for head, head_spec in specs.items()}

    def _get_batch_shape(self, field: Field) -> tuple[int, ...]:
        if field.per_agent:
            return (*self._agent_shape, *field.shape[1:])
        return (*self.batch_size, *field.shape)

    def _create_composite(self, specs: dict[Key, TensorSpec]) -> Composite:
        composite = Composite(shape=self.batch_size)
        for group in self._group:
            composite[group] = Composite(shape=self._agent_shape)
        for key, spec in specs.items():
            composite[key] = spec  # `update` would deep-copy the spec, and with it the sampler
        return composite

    def _create_tensordict(self, arrays: dict[Key, Array]) -> TensorDictBase:
        tree: dict[str, Any] = {}
        for (*path, name), array in arrays.items():
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[name] = torch.from_numpy(array)
        for group in self._group:
            tree[group] = TensorDict(tree[group], self._agent_shape, self.device)
        return TensorDict(tree, self.batch_size, self.device)
