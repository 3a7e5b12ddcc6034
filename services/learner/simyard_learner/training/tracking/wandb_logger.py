"""Logs a run to Weights & Biases, which the WANDB_* environment variables configure."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import wandb
from pydantic import JsonValue

from simyard_learner.training.tracking.base import DEFAULT_PROJECT, RunOutcome, TrackedRun

STEP_METRIC = "env_steps"
ARTIFACT_SCHEME = "wandb-artifact://"


class WandbLogger:
    """One W&B run, whose id stays the same when training resumes."""

    def __init__(self, run: TrackedRun, report: Callable[[str], None]) -> None:
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            name=os.environ.get("WANDB_NAME", run.name),
            dir=os.environ.get("WANDB_DIR") or run.directory or tempfile.gettempdir(),
            id=run.id,
            resume="allow",
            config={key: _escape_value(value) for key, value in run.recipe.items()},
            allow_val_change=True,  # a resumed run may have a new budget
            settings=wandb.Settings(console="off", silent=True, show_warnings=False),
        )
        # W&B's own step must increase, but a checkpoint's score arrives after later rows.
        self._run.define_metric("*", step_metric=STEP_METRIC)
        location = Path(self._run.dir).parent if self._run.offline else self._run.url
        report(f"logging to {location}")

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Log one row."""
        self._run.log({**scalars, STEP_METRIC: step})

    def save(self) -> None:
        """Do nothing, because W&B uploads in the background."""

    def close(self, outcome: RunOutcome) -> None:
        """Finish the W&B run, which waits for its uploads."""
        self._run.finish(exit_code=int(outcome == "failed"))


def _escape_value(value: JsonValue) -> JsonValue:
    """Return `value`, or its JSON text if W&B could take it for an artifact and request that."""
    is_reference = isinstance(value, str) and value.startswith(ARTIFACT_SCHEME)
    return json.dumps(value) if is_reference or isinstance(value, list | dict) else value
