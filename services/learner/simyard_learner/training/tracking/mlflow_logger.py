"""Logs a run to MLflow, which the MLFLOW_* environment variables configure."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

from simyard_learner.training.tracking.base import DEFAULT_PROJECT, RunOutcome, TrackedRun

ID_TAG = "simyard.run_id"
MAX_VALUE_LENGTH = 5000  # under MLflow's limits for parameters and tags
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class MlflowLogger:
    """One MLflow run, which is found again by its tag ID_TAG when training resumes."""

    def __init__(self, run: TrackedRun, report: Callable[[str], None]) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self._client = client = MlflowClient()
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        experiment_id = self._open_experiment(experiment_name)
        matches = client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{run.id}'")
        if matches:
            mlflow_run = matches[0]
            client.update_run(mlflow_run.info.run_id, status="RUNNING")
        else:
            mlflow_run = client.create_run(experiment_id, tags={ID_TAG: run.id}, run_name=run.name)
        self._run_id: str = mlflow_run.info.run_id
        self._metrics: list[Metric] = []
        self._log_recipe(run, mlflow_run.data.params)
        report(f"logging to the run {self._run_id} of the experiment {experiment_name!r}")

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Buffer one row."""
        timestamp = round(time.time() * 1000)
        self._metrics += [
            Metric(_clean_key(name), value, timestamp, step) for name, value in scalars.items()
        ]

    def save(self) -> None:
        """Send the buffered rows. If that fails, they stay buffered for the next call."""
        self._client.log_batch(self._run_id, metrics=self._metrics, synchronous=True)
        self._metrics = []

    def close(self, outcome: RunOutcome) -> None:
        """Send the buffered rows, and set the MLflow run's final status."""
        try:
            self.save()
        finally:
            self._client.set_terminated(self._run_id, _STATUSES[outcome])

    def _open_experiment(self, name: str) -> str:
        """Return the id of the experiment `name`, which is created if it does not exist."""
        if self._client.get_experiment_by_name(name) is None:
            with suppress(MlflowException):  # a concurrent run may create it first
                return self._client.create_experiment(name)
        experiment = self._client.get_experiment_by_name(name)
        return experiment.experiment_id if experiment else self._client.create_experiment(name)

    def _log_recipe(self, run: TrackedRun, stored_values: Mapping[str, str]) -> None:
        """Log the settings as parameters. Those are immutable, so a changed one becomes a tag."""
        parameters, tags = [], []
        for setting_name, value in run.recipe.items():
            key = _clean_key(setting_name)
            text = (value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE_LENGTH]
            if key not in stored_values:
                parameters.append(Param(key, text))
            elif text != stored_values[key]:
                tags.append(RunTag(f"resumed.{key}", text))
        self._client.log_batch(self._run_id, params=parameters, tags=tags, synchronous=True)


def _clean_key(name: str) -> str:
    """Replace the characters that MLflow refuses in a key."""
    return re.sub(r"[^\w\-. /]", "_", name)
