"""Plays greedy test episodes during training, and records their means as the run's test curve.

The point at step S holds the result of the policy that is in effect at that step: the one after
all the updates that end at or before S. Runs therefore have points at the same steps, whatever
their rollout sizes.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from simyard.envs.local import build_env_spec
from simyard.errors import OptionError
from simyard.evaluation import EvalConfig, make_eval_env, run_actor
from simyard.policies.actor import PolicyActor
from simyard.runs import CurvePoint, Run
from simyard.specs import Array
from simyard.targets import EvalTarget
from simyard_learner.training.trainer import Trainer

# The index of the first test episode, far from those that select or score a checkpoint.
TEST_EPISODES = 1 << 33


class EpisodeRunner:
    """Runs test episodes in its own envs, with a CPU copy of the trainer's policy."""

    def __init__(self, trainer: Trainer, resources: ExitStack) -> None:
        """Open the envs, which `resources` will close. They have no training options."""
        self._trainer = trainer
        recipe = trainer.recipe
        spec = build_env_spec(recipe.env, recipe.env_options)
        with torch.random.fork_rng(devices=[]):
            self._policy = recipe.policy.build(spec).eval()
        try:
            self._policy.load_state_dict(trainer.policy.state_dict())
        except RuntimeError:
            raise OptionError(
                "evaluation.interval_steps: the policy cannot play the test episodes, because"
                " training_options change the shapes of its inputs or outputs"
            ) from None
        self._create_actor = partial(PolicyActor, self._policy, spec)
        self._target = EvalTarget("policy", spec, self._create_actor)
        config = EvalConfig(episodes=recipe.evaluation.episodes, first_episode=TEST_EPISODES)
        self._env = resources.enter_context(make_eval_env(self._target, config))

    def compute_mean_metrics(self, is_cancelled: Callable[[], bool]) -> dict[str, float] | None:
        """Run one episode in each env. Return None as soon as `is_cancelled` returns True.

        The episodes depend only on the run's seed and update, so each test has new ones.
        """
        trainer = self._trainer
        self._policy.load_state_dict(trainer.policy.state_dict())
        (seed,) = np.random.SeedSequence([trainer.recipe.seed, trainer.update]).generate_state(1)
        self._env.reset(seed=int(seed))
        actor = self._create_actor(self._env.num_envs, int(seed), True)
        parts: defaultdict[str, list[Array]] = defaultdict(list)
        for step, finished_slots, _ in run_actor(self._env, self._target, actor):
            if is_cancelled():
                return None
            if len(finished_slots):
                rows = step.get_final_row_indices(finished_slots)
                for name, values in step.episodes.items():
                    parts[name].append(values[rows])
        means = {}
        for name, arrays in parts.items():
            values = np.concatenate(arrays, dtype=np.float64)
            if not np.isnan(values).all():
                means[name] = float(np.nanmean(values))
        return means


class CurveRecorder:
    """Adds the points of the test curve as they become due, and passes each to `log_point`."""

    def __init__(
        self,
        run: Run,
        trainer: Trainer,
        episode_runner: EpisodeRunner,
        log_point: Callable[[CurvePoint], None],
    ) -> None:
        """Restore the stored points, except those that are newer than the trainer's update."""
        self._run, self._trainer = run, trainer
        self._episode_runner, self._log_point = episode_runner, log_point
        points = run.read_test_curve()
        self._points = [point for point in points if point.update < trainer.update]
        current_points = [point for point in points if point.update == trainer.update]
        # They differ if the test was cancelled, or if the budget has changed since.
        if [point.steps for point in current_points] == list(self._list_due_steps()):
            self._points += current_points
        # A logger discards the values after the step at which a run resumes, and all at step 0.
        self._logged_count = self._count_reached_points() if trainer.steps else 0

    def record_due_points(self, is_stopping: Callable[[], bool]) -> None:
        """Test the current policy if a point is due, and log the points that training has reached.

        `is_stopping` cancels a test, unless it is the run's last. Resuming repeats that test.
        """
        trainer, due_steps = self._trainer, self._list_due_steps()
        if due_steps and not (self._points and self._points[-1].update == trainer.update):
            metrics = self._episode_runner.compute_mean_metrics(
                lambda: trainer.progress < 1 and is_stopping()
            )
            if metrics is not None:
                create_point = partial(
                    CurvePoint, update=trainer.update, seconds=trainer.seconds, metrics=metrics
                )
                self._points += [create_point(steps=steps) for steps in due_steps]
        reached_count = self._count_reached_points()
        for point in self._points[self._logged_count : reached_count]:
            self._log_point(point)
        self._logged_count = reached_count

    def save(self) -> None:
        """Write the curve to the run store."""
        self._run.write_test_curve(self._points)

    def _list_due_steps(self) -> range:
        """Return the steps of the points that the trainer's current policy provides."""
        steps, recipe = self._trainer.steps, self._trainer.recipe
        if self._trainer.progress >= 1:
            return range(steps, steps + 1)
        interval = recipe.evaluation.interval_steps
        assert interval is not None
        return range(steps + -steps % interval, steps + recipe.rollout_size, interval)

    def _count_reached_points(self) -> int:
        return bisect.bisect_right(self._points, self._trainer.steps, key=lambda point: point.steps)
