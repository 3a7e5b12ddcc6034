"""The host side of collection: a vector env that takes the actions that `Inference` selects."""

from typing import NamedTuple

import numpy as np

from simyard.envs import VectorEnv
from simyard.policies import Policy
from simyard.specs import Array, Buffers, Step
from simyard_learner.collection.inference import Inference
from simyard_learner.collection.start_states import StartStateSampler
from simyard_learner.collection.storage import EPISODE_START, FEATURE_PREFIX, TRANSITION_FIELDS


class FinalSteps(NamedTuple):
    """The final steps of truncated episodes. Every array has one row per episode."""

    step_indices: Array
    env_indices: Array
    obs: dict[str, Array]
    masks: dict[str, Array]
    alive: Array


class EnvGroup:
    """A vector env that fills the `columns` of each rollout."""

    def __init__(
        self,
        env: VectorEnv,
        columns: slice,
        policy: Policy,
        inference: Inference,
        start_states: StartStateSampler | None,
    ) -> None:
        self.env, self.columns, self.inference = env, columns, inference
        self._policy, self._start_states = policy, start_states
        env_fields = {field.name for field in env.spec.step_fields}
        self._output_names = [name for name in inference.get_buffers(0) if name in env_fields]
        self.episodes: list[dict[str, Array]] = []  # the metrics of the rollout's ended episodes
        self.final_steps: list[FinalSteps] = []

    def set_last_step(self, step: Step, episode_starts: Array | bool) -> None:
        """Make `step`, which a reset or a restore returned, the start of the next rollout."""
        buffers = self.inference.get_buffers(-1)
        for field, array in zip(self.env.spec.fields, step.get_arrays(), strict=True):
            if field.name in buffers:
                buffers[field.name][...] = array
        self._write_features(step, episode_starts, buffers)

    def begin_rollout(self, seed: int) -> None:
        """Discard the last rollout's records. `seed` selects this rollout's start states."""
        self.episodes.clear()
        self.final_steps.clear()
        self.inference.begin_rollout()
        if self._start_states:
            self._start_states.begin_rollout(self.columns, seed)

    def send_actions(self, row: int) -> None:
        """Select the actions of `row`, and start the step whose result is the next row."""
        actions, buffers = self.inference.select_actions(row), self.inference.get_buffers(row + 1)
        self.env.send(
            {name: actions[name] for name in self.env.spec.action_names},
            out={name: buffers[name] for name in self._output_names},
        )

    def receive_step(self, row: int) -> None:
        """Wait for the step that fills `row`, and record its ended episodes."""
        step, buffers = self.env.receive(), self.inference.get_buffers(row)
        if self._start_states:
            state_buffers = {
                name: buffers[name] for name in self._output_names if name not in TRANSITION_FIELDS
            }
            step = self._start_states.process_step(self.env, self.columns, row, step, state_buffers)
        self._write_features(step, step.ended, buffers)
        self.episodes.append(step.episodes)
        if len(step.final_alive) and step.truncated.any():
            self._record_final_steps(row - 1, step)

    def _write_features(self, step: Step, episode_starts: Array | bool, buffers: Buffers) -> None:
        buffers[EPISODE_START][...] = episode_starts
        for name, array in self._policy.preprocess_obs(step.obs).items():
            buffers[FEATURE_PREFIX + name][...] = array

    def _record_final_steps(self, step_index: int, step: Step) -> None:
        slots = np.flatnonzero(step.truncated)
        rows = step.get_final_row_indices(slots)
        final_steps = FinalSteps(
            np.full_like(slots, step_index),
            self.columns.start + slots,
            {name: obs[rows] for name, obs in step.final_obs.items()},
            {head: mask[rows] for head, mask in self.env.spec.get_final_masks(step).items()},
            step.final_alive[rows],
        )
        self.final_steps.append(final_steps)
