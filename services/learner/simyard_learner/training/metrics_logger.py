"""Aggregates per-update metrics into rows of a run's history and of its loggers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from simyard.runs import CheckpointScore, CurvePoint, Row, Run
from simyard.specs import Array
from simyard_learner.training.logger_group import LoggerGroup
from simyard_learner.training.trainer import Trainer

# A row is logged after 1 / ROWS_PER_BUDGET of the budget or MAX_ROW_INTERVAL_SECONDS, if sooner.
ROWS_PER_BUDGET = 1000
MAX_ROW_INTERVAL_SECONDS = 10.0


class MetricsLogger:
    """Buffers the metrics of consecutive updates and logs their means as one row.

    Rows of `history` that are newer than the trainer's update are discarded. Leaving the context
    ends the run in each tracker of `tracker_names`.
    """

    def __init__(
        self, run: Run, trainer: Trainer, history: list[Row], tracker_names: Sequence[str] = ()
    ) -> None:
        self._run, self._trainer = run, trainer
        self.rows = [row for row in history if row["update"] <= trainer.update]
        first_step = trainer.steps + 1 if trainer.steps else 0  # Step 0 has a test point.
        self._loggers = LoggerGroup(run, trainer.recipe, first_step, tracker_names)
        self._buffer: defaultdict[str, list[Array]] = defaultdict(list)
        self._last_flush = trainer.steps, trainer.seconds, trainer.progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type and issubclass(error_type, Exception):
            self._loggers.close("failed")
        else:
            self._loggers.close("finished" if self._trainer.progress >= 1 else "stopped")

    def log_update(self, metrics: Mapping[str, float], episodes: Mapping[str, Array]) -> None:
        """Buffer one update's metrics and finished episodes, and flush a row if one is due."""
        for name, value in metrics.items():
            self._buffer[name].append(np.array([value]))
        for name, values in episodes.items():
            self._buffer[f"episodes/{name}"].append(values)
        _, last_seconds, last_progress = self._last_flush
        is_overdue = self._trainer.seconds - last_seconds >= MAX_ROW_INTERVAL_SECONDS
        if is_overdue or self._trainer.progress - last_progress >= 1 / ROWS_PER_BUDGET:
            self.flush_row()

    def flush_row(self) -> None:
        """Log the means of the buffered values, ignoring NaNs, as one row."""
        if not self._buffer:
            return
        trainer = self._trainer
        last_steps, last_seconds, _ = self._last_flush
        concatenated = {name: np.concatenate(parts) for name, parts in self._buffer.items()}
        non_nan_values = {name: values[~np.isnan(values)] for name, values in concatenated.items()}
        row: Row = {
            name: float(values.mean()) for name, values in non_nan_values.items() if len(values)
        }
        row["steps_per_second"] = (trainer.steps - last_steps) / (trainer.seconds - last_seconds)
        self._loggers.add_scalars(row, trainer.steps)
        self.rows.append(
            {"update": trainer.update, "steps": trainer.steps, "seconds": trainer.seconds} | row
        )
        self._buffer.clear()
        self._last_flush = trainer.steps, trainer.seconds, trainer.progress

    def log_score(self, score: CheckpointScore) -> None:
        """Log the mean evaluation metrics of a checkpoint."""
        means = {
            f"selection/{name}": estimate.mean
            for name, estimate in score.evaluation.metrics.items()
        }
        self._loggers.add_scalars(means, score.steps)

    def log_test_point(self, point: CurvePoint) -> None:
        """Log the mean metrics of the test episodes at one env step count."""
        means = {f"test/{name}": mean for name, mean in point.metrics.items()}
        self._loggers.add_scalars(means, point.steps)

    def save(self) -> None:
        """Flush the buffer, then write the history to the run store and save each logger."""
        self.flush_row()
        self._run.write_history(self.rows)
        self._loggers.save()
