"""Finds and summarizes the runs, the studies and the jobs of a store, for its index page."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from simyard import simulators
from simyard.errors import LimitError, SimyardError, StoreError
from simyard.metrics import Metric
from simyard.runs import RUN_ENTRIES, Row, Run
from simyard.statistics.intervals import Evaluation
from simyard.store import StorePath
from simyard.store.records import describe_damage
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import Job
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.reports.estimate_tables import MetricEstimate, list_metric_estimates
from simyard_evaluator.reports.line_charts import LineChart
from simyard_evaluator.reports.run_curves import EPISODE_PREFIX, RunCurves
from simyard_evaluator.studies.analysis import StudyResults
from simyard_evaluator.studies.results import ARCHIVE_DIRECTORY, PAPER_DIRECTORY
from simyard_evaluator.studies.run_links import find_condition_name

MAX_DIRECTORIES = 20_000
MAX_JOBS = 200
MAX_CURVE_POINTS = 40
FINDINGS_NAME = "findings.json"


class RunEntry(NamedTuple):
    """A run, with the latest value and the curve of its main metric."""

    directory: StorePath
    condition_name: str | None  # if a study trained it
    env_id: str
    seed: int
    progress: Row  # the history's last row, which is empty without a history
    metric: Metric
    value: float | None
    is_test_value: bool  # False if `value` is from training episodes.
    chart: LineChart


class StudyEntry(NamedTuple):
    """A study or a search that has results."""

    directory: StorePath
    results: StudyResults
    metric: Metric  # the first that the study shows
    means: list[float]  # of that metric, in each condition that has it


class JobEntry(NamedTuple):
    """A job of the store's evaluator. Only a job that is done has `estimates`."""

    job: Job
    submitted_text: str
    result: Evaluation | None
    estimates: list[MetricEstimate]  # The main metric is first.


@dataclass
class StoreContents:
    """The entries of one store. `errors` has a message for each that could not be read."""

    runs: list[RunEntry] = field(default_factory=list)
    studies: list[StudyEntry] = field(default_factory=list)
    jobs: list[JobEntry] = field(default_factory=list)  # the newest, at most MAX_JOBS
    errors: list[str] = field(default_factory=list)


def read_store_contents(store: StorePath) -> StoreContents:
    """Read `store` without loading any checkpoint. A damaged entry does not hide the others."""
    contents = StoreContents()
    for directory, names in _walk_directories(store, contents.errors):
        try:
            if "run.json" in names:
                contents.runs.append(_read_run(Run(directory)))
            elif FINDINGS_NAME in names:
                contents.studies.append(_read_study(directory))
        except SimyardError as error:
            contents.errors.append(str(error))
    try:
        contents.jobs = [_summarize_job(job) for job in _read_jobs(store)]
    except SimyardError as error:
        contents.errors.append(f"cannot list the jobs: {error}")
    return contents


def _walk_directories(store: StorePath, errors: list[str]) -> Iterator[tuple[StorePath, list[str]]]:
    """Yield each directory with its entries' names, in sorted order, and each only once.

    It skips the directories that belong to a run or a study, and symbolic links into the store.
    """
    pending, visited_paths = [store], set[str]()
    real_root = os.path.realpath(store.path)
    while pending:
        directory = pending.pop()
        real_path = os.path.realpath(directory.path) if directory.local else directory.path
        is_inner_link = (
            directory is not store
            and directory.local is not None
            and directory.local.is_symlink()
            and posixpath.commonpath([real_root, real_path]) in (real_root, real_path)
        )
        if is_inner_link or real_path in visited_paths:
            continue
        visited_paths.add(real_path)
        if len(visited_paths) > MAX_DIRECTORIES:
            raise LimitError(
                f"{store} has over {MAX_DIRECTORIES:,} directories; name a directory inside it"
            )
        try:
            names = directory.list_names()
        except StoreError as error:
            if directory is store:
                raise
            errors.append(str(error))
            continue
        yield directory, names
        skipped_names = {*RUN_ENTRIES} if "run.json" in names else set()
        if FINDINGS_NAME in names:
            skipped_names |= {ARCHIVE_DIRECTORY, PAPER_DIRECTORY}
        children = [directory / name for name in reversed(names) if name not in skipped_names]
        pending += [child for child in children if not child.is_file()]


def _read_run(run: Run) -> RunEntry:
    recipe = run.read_metadata()["recipe"]
    curves = RunCurves(run, recipe["env"])
    catalog = curves.episode_catalog
    test_means = curves.test_curve[-1].metrics if curves.test_curve else {}
    training_means = {
        key.removeprefix(EPISODE_PREFIX): value
        for row in curves.history
        for key, value in row.items()
        if key.startswith(EPISODE_PREFIX)
    }
    latest_means = training_means | test_means
    name = catalog.select_main_name(latest_means, recipe["checkpoints"]["metric"])
    return RunEntry(
        run.directory,
        find_condition_name(run.directory),
        recipe["env"],
        recipe["seed"],
        curves.history[-1] if curves.history else {},
        catalog.get_metric(name),
        latest_means.get(name),
        name in test_means,
        curves.build_chart(EPISODE_PREFIX + name, MAX_CURVE_POINTS),
    )


def _read_study(directory: StorePath) -> StudyEntry:
    file = directory / FINDINGS_NAME
    try:
        results = StudyResults.model_validate(file.read_json())
    except ValidationError as error:
        raise StoreError(describe_damage(file, error)) from None
    name = results.shown[0]
    means = [row.metrics[name].mean for row in results.conditions if name in row.metrics]
    return StudyEntry(directory, results, results.get_metric(name), means)


def _read_jobs(store: StorePath) -> list[Job]:
    """Return the newest jobs, or none if no evaluator has served `store`."""
    backend_config = BackendConfig.from_environment(store)
    if not (backend_config.database or (store.local and backend_config.local_directory.is_dir())):
        return []
    database = Database(backend_config)
    try:
        database.migrate()
        return JobRepository(database).list_jobs(MAX_JOBS)
    finally:
        database.engine.dispose()


def _summarize_job(job: Job) -> JobEntry:
    submitted_text = f"{datetime.fromtimestamp(job.submitted_at, UTC):%Y-%m-%d %H:%M} UTC"
    if not job.result:
        return JobEntry(job, submitted_text, None, [])
    result = Evaluation.model_validate_json(job.result)
    catalog = simulators.get_metric_catalog(result.env, result.options)
    return JobEntry(job, submitted_text, result, list_metric_estimates(result, catalog))
