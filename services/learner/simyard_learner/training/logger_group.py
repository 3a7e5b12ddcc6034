"""Sends a run's curves to TensorBoard and to the trackers. No failure of one stops training."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pydantic import BaseModel, Field

from simyard.config.documents import flatten_tables
from simyard.errors import StoreError
from simyard.runs import Run
from simyard.store.records import read_record, write_record
from simyard_learner.config.recipe import Recipe
from simyard_learner.training.tensorboard_writer import TensorBoardWriter
from simyard_learner.training.tracking.base import Logger, RunOutcome, TrackedRun
from simyard_learner.training.tracking.process import TrackerProcess

log = logging.getLogger(__name__)


class _TrackingRecord(BaseModel):
    """The content of a run's tracking/id.json."""

    id: str = Field(pattern="^[0-9a-f]{32}$")


class LoggerGroup:
    """A `Logger` that forwards to all of a run's loggers, and warns once about each that fails."""

    def __init__(
        self, run: Run, recipe: Recipe, first_step: int, tracker_names: Sequence[str]
    ) -> None:
        """TensorBoard discards the events that an earlier process wrote from `first_step` on."""
        self._loggers: dict[str, Logger] = {}
        self._failed_names: set[str] = set()
        with self._warn_on_failure("tensorboard"):
            directory = run.directory / "tensorboard"
            self._loggers["tensorboard"] = TensorBoardWriter(directory, first_step)
        for name in tracker_names:
            with self._warn_on_failure(name):
                self._loggers[name] = TrackerProcess(name, _describe_run(run, recipe))

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Record `scalars` at the env step count `step`."""
        for name, logger in self._loggers.items():
            with self._warn_on_failure(name):
                logger.add_scalars(scalars, step)

    def save(self) -> None:
        """Deliver whatever each logger has buffered."""
        for name, logger in self._loggers.items():
            with self._warn_on_failure(name):
                logger.save()

    def close(self, outcome: RunOutcome) -> None:
        """End each log."""
        for name, logger in self._loggers.items():
            with self._warn_on_failure(name):
                logger.close(outcome)

    @contextmanager
    def _warn_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (StoreError, OSError) as error:
            if name not in self._failed_names:
                self._failed_names.add(name)
                log.warning("%s: failed, and training is unaffected: %s", name, error)


def _describe_run(run: Run, recipe: Recipe) -> TrackedRun:
    """Return the description of `run` for a tracker. The first call stores a new id in the run."""
    directory = run.directory / "tracking"
    file = directory / "id.json"
    if not file.is_file():
        write_record(file, {"id": secrets.token_hex(16)})
    return TrackedRun(
        id=read_record(file, _TrackingRecord).id,
        name="/".join(run.directory.path.split("/")[-2:]),
        recipe=flatten_tables(recipe.model_dump(mode="json")),
        directory=directory.path if directory.local else None,
    )
