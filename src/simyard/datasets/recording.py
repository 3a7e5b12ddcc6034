"""Plays a target's episodes, and records them as a dataset."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic import Field as SettingsField

from simyard.datasets import ACTION_PREFIX, FORMAT
from simyard.datasets.writer import EpisodeWriter, create_file
from simyard.envs.base import VectorEnv
from simyard.envs.local import build_env_spec
from simyard.evaluation import EvalConfig, get_block_size, make_eval_env, run_episodes
from simyard.specs import Array, EnvSpec, Field, Step
from simyard.store import StorePath
from simyard.targets import EvalTarget

MAX_EPISODES = 1 << 30
MAX_BLOCK_EPISODES = 256
TYPICAL_EPISODE_STEPS = 64  # A block's episodes of this length fit the writer's buffer.
# The episodes start here, far from those of an evaluation, so that a score is never on seen data.
FIRST_EPISODE = 1 << 33
# These describe the state in which an action is taken, and the other fields its result.
STATE_PREFIXES, STATE_NAMES = ("obs/", "mask/"), ("alive", "active")


class DatasetConfig(EvalConfig):
    """Selects the episodes of a dataset, and how they are stored."""

    episodes: int = SettingsField(100, ge=1, le=MAX_EPISODES)
    first_episode: int = SettingsField(FIRST_EPISODE, ge=0, le=1 << 60)
    compress: bool = False


class DatasetSummary(NamedTuple):
    """The totals of a recorded dataset."""

    step_count: int
    byte_count: int
    mean_return: float


class StepRecorder:
    """Forwards every call to `env`, and adds each step of an unfinished episode to `writer`."""

    def __init__(self, env: VectorEnv, writer: EpisodeWriter) -> None:
        self._env, self._writer = env, writer
        self._names = [field.name for field in env.spec.fields]
        self._state_names = [
            name for name in self._names if name.startswith(STATE_PREFIXES) or name in STATE_NAMES
        ]
        self._action_names = [ACTION_PREFIX + name for name in env.spec.action_names]
        self._state: dict[str, Array] = {}

    def reset(self) -> Step:
        """Reset the env, and keep its first state."""
        step = self._env.reset()
        self._state = self._select_state(self.get_arrays(step))
        return step

    def step(self, actions: Any, paused: Array) -> Step:
        """Step the env, and record the transitions of the slots that are not `paused`."""
        step = self._env.step(actions, paused=paused)
        arrays = self.get_arrays(step)
        heads = actions.values() if isinstance(actions, dict) else [actions]
        named_actions = dict(zip(self._action_names, heads, strict=True))
        self._writer.add_steps(arrays | self._state | named_actions, np.flatnonzero(~paused))
        self._state = self._select_state(arrays)
        return step

    def get_arrays(self, step: Step) -> dict[str, Array]:
        """Return the arrays of `step` by field name."""
        return dict(zip(self._names, step.get_arrays(), strict=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def _select_state(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return {name: arrays[name] for name in self._state_names}


def list_fields(spec: EnvSpec) -> list[Field]:
    """Return the fields of a dataset of the env in `spec`: the env's own, and the actions."""
    discrete = [
        Field(ACTION_PREFIX + head, np.dtype(np.int64), (spec.agents,)) for head in spec.heads
    ]
    continuous = [
        Field(ACTION_PREFIX + each.name, each.dtype, each.shape) for each in spec.controls
    ]
    return [*spec.fields, *discrete, *continuous]


def record_dataset(
    target: EvalTarget,
    config: DatasetConfig,
    path: StorePath,
    on_step: Callable[[int], object] = lambda _: None,
) -> DatasetSummary:
    """Play the episodes of `config`, and write them atomically to `path`.

    Each slot plays one episode to its end, so short episodes are not overrepresented. `on_step` is
    called after each step with the number of episodes that ended in it.
    """
    spec = target.spec
    if target.required_options:  # They add the observations from which a script reads its actions.
        options = {
            key: spec.options[key] for key in spec.options.keys() - target.required_options.keys()
        }
        spec = build_env_spec(spec.env_id, options)
    attributes = {
        "format": FORMAT,
        "env": spec.env_id,
        "env_version": spec.version,
        "env_options": json.dumps(dict(spec.options)),
        "agent_names": json.dumps(spec.agent_names),
        "target": target.name,
        "target_options": json.dumps(dict(target.eval_overrides)),
        "seed": np.uint64(config.seed),
        "greedy": config.greedy,
    }
    return_sum = 0.0
    with create_file(path, attributes) as file:
        writer = EpisodeWriter(file, list_fields(spec), config.compress)
        buffered_episodes = max(1, writer.capacity // TYPICAL_EPISODE_STEPS)
        block_size = min(MAX_BLOCK_EPISODES, get_block_size(spec.env_id), buffered_episodes)
        for start in range(0, config.episodes, block_size):
            block = config.select_shard(start, min(block_size, config.episodes - start))
            with make_eval_env(target, block) as env, writer.record_block(block.episodes):
                recorder = StepRecorder(env, writer)
                for step, finished_slots in run_episodes(cast(VectorEnv, recorder), target, block):
                    if len(finished_slots):
                        rows = step.get_final_row_indices(finished_slots)
                        writer.add_final_rows(recorder.get_arrays(step), finished_slots, rows)
                        return_sum += float(step.episodes["return"][rows].sum())
                    on_step(len(finished_slots))
        byte_count = file.id.get_filesize()
    return DatasetSummary(writer.step_count, byte_count, return_sum / config.episodes)
