"""Runs whole episodes and summarizes their metrics, for the command line and the evaluator."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from simyard import simulators
from simyard.actors.base import Actor, Planner
from simyard.config.settings import Seed, Settings
from simyard.envs.base import PoolOptions, VectorEnv
from simyard.envs.local import open_env
from simyard.simulators.python_envs import is_python_env
from simyard.specs import Array, Step
from simyard.statistics.intervals import Evaluation, estimate_metric_mean
from simyard.statistics.metric_ranges import MetricModel
from simyard.targets import EvalTarget

MAX_EPISODES = 1_000_000
EPISODES_PER_BLOCK = 512  # the number of episodes that run in one batch
# Each needs its own instance of a Python env, which may be large. This divides EPISODES_PER_BLOCK,
# so that a job's shards have the blocks of an evaluation in one process.
PYTHON_EPISODES_PER_BLOCK = 64

# Episode i is the first episode of slot FIRST_SLOT + i, so that no training run has seen it, and
# short episodes are not overrepresented.
FIRST_SLOT = 1 << 40
# The episodes that choose a run's best checkpoint start here, far from any that report its score.
SELECTION_EPISODES = 1 << 32


class EvalConfig(Settings):
    """Selects the episodes of an evaluation, and whether actions are greedy or sampled."""

    episodes: int = Field(100, ge=1, le=MAX_EPISODES)
    seed: Seed = 0
    first_episode: int = Field(0, ge=0, le=1 << 60)
    greedy: bool = True

    def select_shard(self, offset: int, episode_count: int) -> Self:
        """Return the config of `episode_count` of these episodes, from the index `offset`."""
        update = {"first_episode": self.first_episode + offset, "episodes": episode_count}
        return self.model_copy(update=update)


def get_block_size(env_id: str) -> int:
    """Return the number of episodes of `env_id` that run in one batch."""
    return PYTHON_EPISODES_PER_BLOCK if is_python_env(env_id) else EPISODES_PER_BLOCK


def evaluate(
    target: EvalTarget, config: EvalConfig, on_step: Callable[[int], object] = lambda _: None
) -> Evaluation:
    """Run the episodes of `config`, and return each metric's mean and confidence interval."""
    return summarize_episodes(target, config, collect_episode_metrics(target, config, on_step))


def collect_episode_metrics(
    target: EvalTarget, config: EvalConfig, on_step: Callable[[int], object] = lambda _: None
) -> dict[str, Array]:
    """Run the episodes of `config`, and return each metric's values, shaped [episodes].

    `on_step` is called after each step with the number of episodes that ended in it.
    """
    fields = target.spec.episode_metrics
    episode_metrics = {
        name: np.empty(config.episodes, field.dtype) for name, field in fields.items()
    }
    block_size = get_block_size(target.spec.env_id)
    for start in range(0, config.episodes, block_size):
        block = config.select_shard(start, min(block_size, config.episodes - start))
        with make_eval_env(target, block) as env:
            for step, finished_slots in run_episodes(env, target, block):
                if len(finished_slots):
                    rows = step.get_final_row_indices(finished_slots)
                    for name, values in episode_metrics.items():
                        values[start + finished_slots] = step.episodes[name][rows]
                on_step(len(finished_slots))
    return episode_metrics


def summarize_episodes(
    target: EvalTarget, config: EvalConfig, episode_metrics: Mapping[str, Array]
) -> Evaluation:
    """Estimate the mean of each metric in `episode_metrics`, with its confidence interval.

    A metric is NaN in an episode where it is undefined. Its mean omits those episodes.
    """
    spec = target.spec
    model = describe_metrics(spec.env_id, spec.options)
    return Evaluation(
        metrics={
            name: estimate_metric_mean(
                episode_metrics[name], model.get_range(name), model.instance_count
            )
            for name in spec.episode_metrics
            if not np.isnan(episode_metrics[name]).all()
        },
        instances=model.instance_count and min(model.instance_count, config.episodes),
        player=target.name,
        env=spec.env_id,
        env_version=spec.version,
        options={**spec.options, **target.eval_overrides},
        **config.model_dump(),
    )


def describe_metrics(env_id: str, options: Mapping[str, Any]) -> MetricModel:
    """Return what the env's simulator declares about its metrics under `options`.

    `options` may be those of an `Evaluation`: keys that override policy settings are ignored.
    """
    simulator, (_, variant) = simulators.get_simulator(env_id), simulators.parse_env_id(env_id)
    option_names = simulators.get_options_class(env_id).model_fields
    parsed_options = simulators.parse_options(
        env_id, {key: value for key, value in options.items() if key in option_names}
    )
    return MetricModel(
        instance_count=simulator.count_instances(parsed_options),
        ranges=simulator.get_measure_ranges(variant, parsed_options),
        max_steps=parsed_options.max_steps,
    )


def make_eval_env(target: EvalTarget, config: EvalConfig) -> VectorEnv:
    """Create an env with one slot for each episode of `config`."""
    first_slot = FIRST_SLOT + config.first_episode
    pool = PoolOptions(num_envs=config.episodes, seed=config.seed, first_slot=first_slot)
    return open_env(target.spec.env_id, target.spec.options, pool)


def create_actor(target: EvalTarget, config: EvalConfig, slot_count: int) -> Actor | None:
    """Create the actor of `target`, seeded by `config`. None means uniformly random actions."""
    if target.make_actor is None:
        return None
    (seed,) = np.random.SeedSequence([config.seed, config.first_episode]).generate_state(1)
    return target.make_actor(slot_count, int(seed), config.greedy)


def run_episodes(
    env: VectorEnv, target: EvalTarget, config: EvalConfig
) -> Iterator[tuple[Step, Array]]:
    """Run one episode in each slot of `env`.

    Yields the reset and then each step, with the slots whose episode ended at that step.
    """
    actor = create_actor(target, config, env.num_envs)
    for step, finished_slots, _ in run_actor(env, target, actor):
        yield step, finished_slots


def run_actor(
    env: VectorEnv,
    target: EvalTarget,
    actor: Actor | None,
    on_actions: Callable[[Any], object] = lambda _: None,
) -> Iterator[tuple[Step, Array, Array]]:
    """Run one episode in each slot of `env` with `actor`, which the caller may inspect.

    Yields the reset and then each step, with the slots that ended at it and those still running.
    `actor` has not yet acted on a yielded step, so its hidden state is the one for that step.
    `on_actions` is called with the argument of each `env.step`.
    """
    if isinstance(actor, Planner):
        actor.set_snapshot_function(env.snapshot)
    running_slots = np.arange(env.num_envs)
    step = env.reset()
    returns = np.zeros(env.num_envs)
    done = np.zeros(env.num_envs, np.bool_)
    yield step, running_slots[:0], running_slots
    while len(running_slots):
        actions: Any = env.sample_actions()
        if actor:
            heads = actions.values() if isinstance(actions, dict) else [actions]
            for head, selected_actions in zip(heads, actor.act(step, running_slots), strict=True):
                head[running_slots] = selected_actions
        on_actions(actions)
        step = env.step(actions, paused=done)
        target_step = step  # the actor needs both teams' rewards, so `step` keeps them
        if target.first_team_size:  # the env's return is the mean of both teams'
            target_step = replace(step, reward=step.reward[:, : target.first_team_size])
            returns += target_step.reward.mean(axis=1, dtype=np.float64)
            step.episodes["return"] = returns[step.ended]
        ended = step.ended[running_slots]
        finished_slots, running_slots = running_slots[ended], running_slots[~ended]
        yield target_step, finished_slots, running_slots
        done = done | step.ended
