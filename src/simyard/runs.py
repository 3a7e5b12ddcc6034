"""A run's directory: its recipe, checkpoints, checkpoint scores, metric history and test curve."""

import math
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
from pydantic import BaseModel, StrictFloat, TypeAdapter, ValidationError, field_validator

from simyard.errors import NotFoundError, OptionError, StoreError, StoreUnreachableError
from simyard.metrics import Metric
from simyard.statistics.intervals import Evaluation
from simyard.store import StorePath
from simyard.store.migrations import FORMAT
from simyard.store.records import (
    CHECKSUM_KEY,
    compute_checksum,
    describe_damage,
    read_record,
    verify_checksum,
    write_record,
)

PROGRESS_KEYS = ("update", "steps", "seconds")
LEARNER_DIRECTORY, EVALUATOR_DIRECTORY = ".learners", ".evaluator"  # in a run store
# The files and directories that simyard writes in a run's directory.
RUN_ENTRIES = (
    *("run.json", "history.json", "ratings.json", "report.html", "comparison.html"),
    *("test_curve.json", "metrics.json", "checkpoints", "evaluations", "tensorboard", "tracking"),
)

type Row = dict[str, float]
"""One row of the metric history. It always has "update", "steps" and "seconds"."""

_HISTORY = TypeAdapter(list[dict[str, StrictFloat]])


class _RunRecord(BaseModel):
    """The content of run.json."""

    format: int
    origin: str
    recipe: dict[str, Any]

    @field_validator("recipe")
    @classmethod
    def _require_shared_keys(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        """Check the keys that are read outside the learner, which parses the whole recipe."""
        for key in ("env", "env_options", "training_options", "seed", "checkpoints"):
            if key not in recipe:
                raise ValueError(f"the key {key!r} is missing")
        if not isinstance(recipe["checkpoints"], dict) or "metric" not in recipe["checkpoints"]:
            raise ValueError("the key 'checkpoints.metric' is missing")
        return recipe


class CheckpointScore(BaseModel, frozen=True):
    """A checkpoint's result on the selection episodes.

    These episodes choose the best checkpoint, so the score is biased and must not be reported.
    """

    format: int = FORMAT
    update: int
    steps: int
    selection_score: float  # the recipe's selection metric, signed so that higher is better
    evaluation: Evaluation

    @property
    def rank_key(self) -> tuple[float, float, int]:
        """The key that sorts the best last: by selection score, mean return, then update."""
        episode_return = self.evaluation.metrics.get("return")
        mean_return = episode_return.mean if episode_return else -math.inf
        return self.selection_score, mean_return, self.update


class CurvePoint(BaseModel, frozen=True):
    """The mean metrics of greedy test episodes, played by the policy in effect at `steps`."""

    steps: int  # env steps; a multiple of `evaluation.interval_steps`, or the end of the run
    update: int  # the number of updates that the tested policy had completed
    seconds: float  # the training time of those updates
    metrics: dict[str, float]  # omits a metric that is undefined in every episode


type Curve = dict[int, dict[str, float]]
"""The means of episode metrics, by env steps of training in increasing order, then by name."""


class LearningCurves(NamedTuple):
    """A run's curves from its greedy test episodes and from its training episodes."""

    test: Curve
    training: Curve


class _CurveRecord(BaseModel):
    """The content of test_curve.json."""

    format: int
    points: list[CurvePoint]


class MetricDefinitions(BaseModel, frozen=True):
    """The content of metrics.json, with which a report needs neither the learner nor a plug-in."""

    format: int = FORMAT
    episodes: dict[str, Metric] = {}  # by the episode metric's name
    training: dict[str, Metric] = {}  # by the key in the history, such as "loss/policy"


class Run:
    """Reads and writes the files of one training run, in `directory`."""

    def __init__(self, directory: StorePath) -> None:
        self.directory = directory
        self.metadata_file = directory / "run.json"

    @classmethod
    def open(cls, directory: StorePath) -> Self:
        """Return the existing run in `directory`, after validating its run.json."""
        if not (directory / "run.json").is_file():
            raise NotFoundError(f"there is no run at {directory}")
        run = cls(directory)
        run.read_metadata()
        return run

    def require_unused(self) -> None:
        """Raise unless the directory is new or empty, and is none of another run's entries."""
        self._require_outside_service_directories()
        self._require_outside_other_runs()
        if self.metadata_file.is_file():
            raise StoreError(
                f"{self.directory} holds a run already; resume it, or choose a new directory"
            )
        if self.directory.is_file() or self.directory.list_names():
            raise StoreError(f"{self.directory} is not an empty directory; choose a new one")

    def require_not_store(self, *service_directories: str) -> None:
        """Raise OptionError if any of these services keeps its files in the run's directory."""
        for name in service_directories:
            if (self.directory / name).list_names():
                raise OptionError(
                    f"{self.directory} is a run store (it holds {name}), so it cannot be a run;"
                    " choose a directory inside it"
                )

    @contextmanager
    def lock_for_training(self) -> Iterator[Callable[[], None]]:
        """Restrict the run to one trainer, and yield a check to call before each write.

        On a local disk, a file lock excludes other trainers. S3 has no locks, so there the newest
        trainer takes over the run, and the check raises StoreError in the previous trainer.
        """
        self.directory.create_directory()
        local_directory = self.directory.local
        if local_directory is None:
            claim_file = self.directory / ".claim"
            token = secrets.token_hex(16).encode()
            claim_file.write(token)

            def check_ownership() -> None:
                if claim_file.read() != token:
                    raise StoreError(
                        f"another process has taken over the training of {self.directory}"
                    )

            yield check_ownership
            return
        try:
            lock = filelock.FileLock(local_directory / ".lock").acquire(0)
        except filelock.Timeout:
            raise StoreError(f"{self.directory} is being trained by another process") from None
        except OSError as error:
            raise StoreError(f"cannot write to {self.directory}: {error.strerror}") from None
        with lock:
            yield lambda: None

    def read_metadata(self) -> dict[str, Any]:
        """Return run.json, with "recipe" (every setting) and "origin" (the recipe's source)."""
        return read_record(self.metadata_file, _RunRecord, kind="run").model_dump()

    def write_metadata(self, origin: str, recipe: dict[str, Any]) -> None:
        """Write run.json with the complete `recipe` and its source, `origin`."""
        write_record(self.metadata_file, {"format": FORMAT, "origin": origin, "recipe": recipe})

    def read_history(self) -> list[Row]:
        """Return the metric history, oldest row first, or [] if history.json is missing."""
        file = self.directory / "history.json"
        try:
            return _read_history(file)
        except NotFoundError:
            return []
        except StoreUnreachableError:
            raise
        except StoreError as error:
            raise StoreError(f"{error}; deleting it loses only the run's curves") from None

    def read_latest_row(self) -> Row:
        """Return the newest checkpoint's progress, or {} if the run has no checkpoint.

        "update", "steps" and "seconds" come from the checkpoint's metadata. The history adds its
        row for that update, if it has one.
        """
        updates = self.list_updates()
        if not updates:
            return {}
        progress = self.read_progress(updates[-1])
        rows = {row["update"]: row for row in self.read_history()}
        return rows.get(progress["update"], {}) | progress

    def read_progress(self, update: int) -> Row:
        """Return "update", "steps" and "seconds" from that checkpoint's verified metadata."""
        from simyard.checkpoints import Checkpoint  # imports torch, which takes seconds

        metadata = Checkpoint.load(self.get_checkpoint_path(update)).metadata
        return metadata.model_dump(include=set(PROGRESS_KEYS))

    def write_history(self, rows: list[Row]) -> None:
        """Write the rows as a JSON array. The last row also carries the checksum of them all."""
        stored_rows: list[dict[str, Any]] = list(rows)
        if rows:
            stored_rows[-1] = {**rows[-1], CHECKSUM_KEY: compute_checksum(rows)}
        (self.directory / "history.json").write_json(stored_rows)

    def read_test_curve(self) -> list[CurvePoint]:
        """Return the results of the test episodes in order of steps, or [] if there are none."""
        try:
            return read_record(self.directory / "test_curve.json", _CurveRecord, FORMAT).points
        except NotFoundError:
            return []

    def write_test_curve(self, points: list[CurvePoint]) -> None:
        """Replace the stored test curve with `points`."""
        content = _CurveRecord(format=FORMAT, points=points).model_dump()
        write_record(self.directory / "test_curve.json", content)

    def read_metric_definitions(self) -> MetricDefinitions:
        """Return the declarations of the run's metrics, or none if metrics.json is missing."""
        try:
            return read_record(self.directory / "metrics.json", MetricDefinitions, FORMAT)
        except NotFoundError:
            return MetricDefinitions()

    def write_metric_definitions(self, definitions: MetricDefinitions) -> None:
        """Replace the stored declarations of the run's metrics."""
        write_record(self.directory / "metrics.json", definitions.model_dump())

    def read_curves(self, metric_names: Collection[str]) -> LearningCurves:
        """Return the means of the episode metrics `metric_names` over the course of the run."""
        curves = LearningCurves({}, {})
        for point in self.read_test_curve():
            means = {name: point.metrics[name] for name in metric_names if name in point.metrics}
            curves.test[point.steps] = means
        keys = {name: f"episodes/{name}" for name in metric_names}
        for row in self.read_history():
            means = {name: row[key] for name, key in keys.items() if key in row}
            curves.training[int(row["steps"])] = means
        return curves

    def get_checkpoint_path(self, update: int) -> StorePath:
        """Return the path of the checkpoint for `update`, which need not exist."""
        return self.directory / "checkpoints" / f"{update:06}.safetensors"

    def list_updates(self) -> list[int]:
        """Return the updates that have a checkpoint, oldest first."""
        return self._list_file_updates("checkpoints", "safetensors")

    def read_scores(self) -> list[CheckpointScore]:
        """Return all checkpoint scores, oldest first, including those of pruned checkpoints."""
        scores = []
        for update in self._list_file_updates("evaluations", "json"):
            file = self._get_score_path(update)
            score = read_record(file, CheckpointScore, kind="score")
            if score.update != update:
                raise StoreError(f"{file} is damaged: it holds update {score.update}")
            scores.append(score)
        return scores

    def write_score(self, score: CheckpointScore) -> None:
        """Write `score` to the run's evaluations directory."""
        write_record(self._get_score_path(score.update), score.model_dump())

    def get_best_update(self) -> int:
        """Return the update whose checkpoint is used when the run is named as a target.

        That is the best scored checkpoint if the newest one has a score. Otherwise it is the
        newest, since no score shows an older one to be better.
        """
        updates = self.list_updates()
        if not updates:
            raise NotFoundError(f"the run at {self.directory} has no checkpoint yet")
        ranking = self._rank_scored(updates)
        return ranking[0] if updates[-1] in ranking else updates[-1]

    def list_unscored_candidates(self) -> list[int]:
        """Return the unscored checkpoints that are newer than the best scored one, oldest first."""
        updates = self.list_updates()
        ranking = self._rank_scored(updates)
        best_scored = ranking[0] if ranking else -1
        return [update for update in updates if update > best_scored and update not in ranking]

    def prune(
        self, recent_count: int, protected_updates: Collection[int], keep_best: bool = True
    ) -> None:
        """Delete all checkpoints but the `recent_count` newest, the best and the protected ones.

        The best scored one stays while the newest is unscored, since a score may still arrive.
        Without `keep_best`, it is deleted like any other.
        """
        updates = self.list_updates()
        best_updates = self._rank_scored(updates)[:1] if keep_best else []
        retained = {*updates[-recent_count:], *best_updates, *protected_updates}
        for update in updates:
            if update not in retained:
                self.get_checkpoint_path(update).remove()

    def delete_scores_after(self, update: int) -> None:
        """Delete the scores after `update`, whose update numbers a resumed run will reuse."""
        for scored_update in self._list_file_updates("evaluations", "json"):
            if scored_update > update:
                self._get_score_path(scored_update).remove()

    def _require_outside_service_directories(self) -> None:
        """Raise OptionError if the directory, or a symbolic link to it, is in a service's own."""
        local_directory = self.directory.local
        resolved_parts = Path(os.path.realpath(local_directory)).parts if local_directory else ()
        for name in (LEARNER_DIRECTORY, EVALUATOR_DIRECTORY):
            if name in (*self.directory.path.split("/"), *resolved_parts):
                raise OptionError(
                    f"{self.directory} cannot be a run: {name} is reserved for a service's"
                    " own files; choose a directory outside it"
                )

    def _require_outside_other_runs(self) -> None:
        parts = self.directory.path.split("/")
        for depth in range(1, len(parts)):
            outer = Run(replace(self.directory, path="/".join(parts[:depth]) or "/"))
            with suppress(StoreError):  # credentials for S3 may not cover the outer prefixes
                if parts[depth] in RUN_ENTRIES and outer.metadata_file.is_file():
                    raise OptionError(
                        f"{self.directory} is inside the run {outer.directory}, which uses the name"
                        f" {parts[depth]!r}; choose another directory"
                    )

    def _rank_scored(self, updates: Collection[int]) -> list[int]:
        """Return those of `updates` that have a score, best first."""
        ranked_scores = sorted(self.read_scores(), key=lambda score: score.rank_key, reverse=True)
        return [score.update for score in ranked_scores if score.update in updates]

    def _get_score_path(self, update: int) -> StorePath:
        return self.directory / "evaluations" / f"{update:06}.json"

    def _list_file_updates(self, directory: str, suffix: str) -> list[int]:
        """Return the sorted update numbers of the files in `directory` that end in `suffix`."""
        pattern = rf"([0-9]{{6,}})\.{suffix}"
        matches = (
            re.fullmatch(pattern, name) for name in (self.directory / directory).list_names()
        )
        return sorted(int(match[1]) for match in matches if match)


def _read_history(file: StorePath) -> list[Row]:
    rows: list[Any] = file.read_json()
    last_row = rows[-1] if isinstance(rows, list) and rows else None
    if isinstance(last_row, dict) and CHECKSUM_KEY in last_row:
        checksum = last_row.pop(CHECKSUM_KEY)
        verify_checksum(file, rows, checksum)
    try:
        _HISTORY.validate_python(rows)
    except ValidationError as error:
        raise StoreError(describe_damage(file, error)) from None
    for index, row in enumerate(rows):
        for key in PROGRESS_KEYS:
            if key not in row:
                raise StoreError(f"{file} is damaged: row {index} has no {key!r}")
    return rows
