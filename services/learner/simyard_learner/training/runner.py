"""Executes a training run: updates, metric logging, checkpoints and their evaluation."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self

from simyard.checkpoints import Checkpoint, CheckpointMetadata
from simyard.errors import StoreError
from simyard.evaluation import health
from simyard.runs import PROGRESS_KEYS, CheckpointScore, Row
from simyard.store import StorePath
from simyard_learner.config.recipe import Recipe
from simyard_learner.config.run_config import RunConfig, require_same_recipe
from simyard_learner.training.checkpoint_evaluator import CheckpointEvaluator
from simyard_learner.training.curve_recorder import CurveRecorder, EpisodeRunner
from simyard_learner.training.initial_weights import read_initial_weights
from simyard_learner.training.metrics_logger import MetricsLogger
from simyard_learner.training.trainer import Trainer

POLL_INTERVAL_SECONDS = 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServiceAddresses:
    """The services that a run uses, and how it resolves the file paths in its recipe."""

    env_server: str | None = None  # If None, the envs run in this process.
    evaluator: str | None = None  # If None, no checkpoint is scored and the last one is used.
    resolve_path: Callable[[str], StorePath] = (
        StorePath.from_location
    )  # Resolves a file path in a recipe.
    tracker_names: tuple[str, ...] = ()  # The user's or operator's choice, never a client's.


class Runner:
    """Runs the training loop for one run. As a context manager, it releases the envs and the lock.

    The constructor validates the configuration before it writes anything to the run directory.
    """

    def __init__(
        self, config: RunConfig, addresses: ServiceAddresses, trainer_class: type[Trainer] = Trainer
    ) -> None:
        self._run = config.run
        recipe = config.recipe
        self._settings = recipe.checkpoints
        with ExitStack() as resources:
            self.trainer = trainer_class(
                recipe,
                addresses.env_server,
                resources,
                resolve_path=addresses.resolve_path,
                initial_weights=read_initial_weights(recipe, addresses.resolve_path, self._run),
            )
            episode_runner = None
            if recipe.evaluation.interval_steps:
                episode_runner = EpisodeRunner(self.trainer, resources)
            self._evaluator = None
            if addresses.evaluator:
                evaluator = CheckpointEvaluator(addresses.evaluator, self._run, self._settings)
                self._evaluator = resources.enter_context(closing(evaluator))
            self._check_run_lock = resources.enter_context(self._run.lock_for_training())
            self._saved_metadata: CheckpointMetadata | None = None
            self._has_warned = False
            if not config.resume:
                self._run.require_unused()
            elif updates := self._run.list_updates():
                checkpoint = Checkpoint.load(self._run.get_checkpoint_path(updates[-1]))
                require_same_recipe(config, checkpoint.metadata)
                self.trainer.load_checkpoint(checkpoint)
                self._saved_metadata = checkpoint.metadata
            history = self._run.read_history()
            self._run.delete_scores_after(self.trainer.update)
            self.selection_scores = [score.selection_score for score in self._run.read_scores()]
            self._run.write_metadata(config.origin, recipe.model_dump())
            self._run.write_metric_definitions(self.trainer.metric_definitions)
            self._metrics_logger = resources.enter_context(
                MetricsLogger(self._run, self.trainer, history, addresses.tracker_names)
            )
            self._curve_recorder = episode_runner and CurveRecorder(
                self._run, self.trainer, episode_runner, self._metrics_logger.log_test_point
            )
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._resources.__exit__(*exception_info)

    @property
    def latest_metrics(self) -> Row:
        """The newest history row. Without one, the progress that the trainer restored."""
        if self._metrics_logger.rows:
            return self._metrics_logger.rows[-1]
        if self._saved_metadata:
            return self._saved_metadata.model_dump(include=set(PROGRESS_KEYS))
        return {}

    def run(
        self, stop_event: threading.Event, on_update: Callable[[], object] = lambda: None
    ) -> None:
        """Train until the budget is used or `stop_event` is set, then save a checkpoint.

        `on_update` is called after every update.
        """
        try:
            self._run_training_loop(stop_event, on_update)
        except StoreError as error:
            message = str(error)
            if self._saved_metadata:
                message += f"; the checkpoint of update {self._saved_metadata.update} is whole"
            raise type(error)(message) from None

    def _run_training_loop(
        self, stop_event: threading.Event, on_update: Callable[[], object]
    ) -> None:
        _log_rounded_budget(self.trainer.recipe)
        if self.trainer.plan.use_compiler and self.trainer.progress < 1:
            log.warning("compiling the policy, which takes up to a few minutes unless it is cached")
        trainer, last_save_seconds = self.trainer, self.trainer.seconds
        # Submit the checkpoints that an earlier process left unscored before pruning deletes them.
        if self._evaluator:
            self._evaluator.submit_candidates()
        self._record_test_points(stop_event)
        while trainer.progress < 1 and not stop_event.is_set():
            metrics, episodes = trainer.run_update()
            # The test points come first, so that loggers receive steps in increasing order.
            self._record_test_points(stop_event)
            self._metrics_logger.log_update(metrics, episodes)
            on_update()
            if trainer.seconds - last_save_seconds >= self._settings.every_seconds:
                self._save_checkpoint()
                if self._evaluator:
                    self._evaluator.submit_newest(trainer.update, trainer.steps)
                last_save_seconds = trainer.seconds
        self._save_checkpoint()
        if self._evaluator and not stop_event.is_set():
            self._evaluator.submit_candidates()
            while (
                self._collect_scores()
                and self._evaluator.pending_jobs
                and not stop_event.wait(POLL_INTERVAL_SECONDS)
            ):
                pass
            self._check_run_lock()
            self._metrics_logger.save()
            self._prune_checkpoints()

    def _record_test_points(self, stop_event: threading.Event) -> None:
        if self._curve_recorder:
            self._curve_recorder.record_due_points(stop_event.is_set)

    def _save_checkpoint(self) -> None:
        """Save the curves and a checkpoint, unless the current update is already saved."""
        if self._curve_recorder:  # Resuming can change the points of a saved update.
            self._check_run_lock()
            self._curve_recorder.save()
        if self._saved_metadata and self._saved_metadata.update == self.trainer.update:
            return
        self._check_run_lock()
        self._metrics_logger.save()
        self._log_health_warnings()
        checkpoint = self.trainer.create_checkpoint()
        checkpoint.save(self._run.get_checkpoint_path(self.trainer.update))
        self._saved_metadata = checkpoint.metadata
        self._collect_scores()
        self._prune_checkpoints()

    def _log_health_warnings(self) -> None:
        """Log the run's health warnings, but only when it changes from healthy to unhealthy."""
        warnings = health.find_warnings(self._metrics_logger.rows)
        if not self._has_warned:
            for warning in warnings:
                log.warning("%s", warning)
        self._has_warned = bool(warnings)

    def _collect_scores(self) -> bool:
        """Store the finished scores. Return False if there is no evaluator or a request failed."""
        return bool(self._evaluator and self._evaluator.collect_scores(self._record_score))

    def _record_score(self, score: CheckpointScore) -> None:
        self._metrics_logger.log_score(score)
        self.selection_scores.append(score.selection_score)

    def _prune_checkpoints(self) -> None:
        pending_updates = self._evaluator.pending_jobs if self._evaluator else ()
        self._run.prune(self._settings.keep, pending_updates, self._settings.keep_best)


def _log_rounded_budget(recipe: Recipe) -> None:
    """Say so if a budget in steps is not a whole number of updates."""
    if recipe.steps and recipe.steps % recipe.rollout_size:
        update_count = math.ceil(recipe.steps / recipe.rollout_size)
        log.warning(
            "steps = %s is rounded up to %s, a multiple of num_envs x rollout_steps = %s",
            *(
                f"{count:,}"
                for count in (recipe.steps, update_count * recipe.rollout_size, recipe.rollout_size)
            ),
        )
