"""One env that stops at its episode's end and waits for `reset`, as most libraries expect."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simyard.adapters.managed import ManagedEnv
from simyard.errors import OptionError, UsageError
from simyard.specs import Array, Step


class SingleEnv(ManagedEnv):
    """A batch of one env. While `ended` is true, `last_step` is the episode's final step."""

    def __init__(self, env_id: str, render_mode: str | None, options: Mapping[str, Any]) -> None:
        if "num_envs" in options:
            raise OptionError(f"num_envs={options['num_envs']!r} is invalid for a single env")
        super().__init__(env_id, 1, render_mode, options)
        self.ended = False
        self._last_step: Step | None = None
        self._next_start: Step | None = None  # the episode that the batch has already begun

    @property
    def last_step(self) -> Step:
        """The result of the last reset or step."""
        if self._last_step is None:
            raise UsageError("the env has no episode yet; call reset() first")
        return self._last_step

    def reset(self, seed: int | None) -> Step:
        """Start the next episode or, with `seed`, the first one under that seed."""
        seed = self._prepare_reset(seed)
        step = self._next_start
        if seed is not None or step is None:
            step = self.batch.reset(seed=seed)
        self._record_reset(seed)
        self._last_step, self._next_start, self.ended = step, None, False
        return step

    def step(self, actions: Mapping[str, Any]) -> Step:
        """Apply `actions`, which holds each agent's action by head."""
        step = self.batch.step({head: [values] for head, values in actions.items()})
        if len(step.episodes["length"]):
            self._next_start, self.ended = step, True
            step = replace(  # a batch of one needs no merging of rows
                step,
                obs=step.final_obs,
                mask=step.final_mask,
                alive=step.final_alive,
                active=step.final_active,
            )
        self._last_step = step
        return step

    def get_observation(self, name: str, agent: int | slice) -> Array:
        """Return the latest observation `name`. `agent` is ignored if the agents share it."""
        rows = self.last_step.obs[name]
        observation: Array = rows[0, agent] if self.spec.obs[name].per_agent else rows[0]
        return observation

    def get_episode_metrics(self) -> dict[str, Any]:
        """Return the episode's metrics, which are empty until it has ended."""
        return {name: rows.item() for name, rows in self.last_step.episodes.items() if self.ended}

    def render(self) -> Array | None:
        """Return the latest step's frame, or None without a `render_mode`."""
        return self._render_slot(0, self.ended)
