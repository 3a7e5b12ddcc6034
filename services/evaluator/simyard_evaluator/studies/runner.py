"""Runs a study. It stores no state: runs are named by their settings, and jobs have keys."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from simyard.errors import SimyardError, UnreachableError
from simyard.evaluation import EvalConfig, describe_metrics
from simyard.evaluation.replays import Replay
from simyard.runs import LearningCurves
from simyard.specs import Array
from simyard.v1 import evaluator_pb2
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.service.client import (
    UNFINISHED_STATES,
    EvaluatorClient,
    get_state_name,
)
from simyard_evaluator.studies.analysis import ConditionEpisodes
from simyard_evaluator.studies.checks import CheckedStudy, StudyChecker
from simyard_evaluator.studies.config import Cell, RunSpec, StudyConfig, format_condition
from simyard_evaluator.studies.scheduler import LearnerClient, TrainingScheduler, fetch_curves
from simyard_evaluator.studies.stored_targets import TargetLocator

POLL_SECONDS = 0.3
MAX_REPLAYS = 12


@dataclass(frozen=True)
class StudyProgress:
    """The numbers of ended and total training runs and cells of a study."""

    runs_done: float  # Includes the trained fraction of each active run.
    run_count: int
    cells_done: int
    cell_count: int


@dataclass
class StudyOutcome:
    """The episodes and replays of the completed conditions, and the errors of the others."""

    condition_episodes: list[ConditionEpisodes] = field(default_factory=list)
    replays: dict[str, Replay] = field(default_factory=dict)  # By condition label.
    errors: list[str] = field(default_factory=list)  # Error messages for the report.
    failure_causes: dict[str, list[str]] = field(default_factory=dict)  # By condition label.
    unfinished_count: int = 0  # The cells that have neither been evaluated nor failed.


class _CellResult(NamedTuple):
    episode_metrics: dict[str, Array]
    replay_json: str  # Empty if no replay was recorded.
    curves: LearningCurves | None


class StudyRunner:
    """Trains a study's runs, and evaluates each cell as soon as its runs have finished."""

    def __init__(
        self,
        config: StudyConfig,
        learners: Sequence[LearnerClient],
        evaluator: EvaluatorClient,
        locator: TargetLocator | None = None,
    ) -> None:
        """Without a `locator`, every path target must be in the evaluator's run store."""
        self._config, self._learners, self._evaluator = config, learners, evaluator
        self._locator = locator
        self._cells = config.list_cells()
        self._target_names = [cell.target for cell in self._cells]  # As the study file has them.
        if locator:
            self._cells = [locator.import_targets(cell, evaluator) for cell in self._cells]
        self._cell_indices: dict[RunSpec, list[int]] = defaultdict(list)
        for index, cell in enumerate(self._cells):
            for run in dict.fromkeys(cell.runs):
                self._cell_indices[run].append(index)
        self._finished_runs: set[RunSpec] = set()
        # These four are keyed by the cell's index.
        self._pending_job_ids: dict[int, int] = {}
        self._done_jobs: dict[int, evaluator_pb2.Job] = {}
        self._failure_causes: dict[int, str] = {}
        self._results: dict[int, _CellResult] = {}
        self._recorded_labels = {
            format_condition(condition) for condition in config.list_conditions()[:MAX_REPLAYS]
        }

    def validate(self) -> CheckedStudy:
        """Check every recipe, target, option and metric, without training or evaluating."""
        checker = StudyChecker(self._config, self._learners, self._evaluator)
        locator = self._locator
        has_local_runs = bool(locator and any(map(locator.find_run, self._target_names)))
        return checker.check_cells(self._cells, has_local_runs)

    def run(
        self, on_progress: Callable[[StudyProgress], object], should_train: bool = True
    ) -> StudyOutcome:
        """Run the study. A failed condition is omitted and its error recorded; others continue.

        Without `should_train`, only the runs that have already finished are evaluated.
        """
        checked = self.validate()
        # Order the runs by seed, so that a failure in any condition is detected early.
        seed_order = {seed: index for index, seed in enumerate(self._config.seeds)}
        runs = sorted(self._cell_indices, key=lambda run: seed_order[run.seed])
        scheduler = TrainingScheduler(runs, self._learners, checked.recipes)
        finished_runs = scheduler.check_stored_runs()
        for index, cell in enumerate(self._cells):
            if cell.training is None:
                self._submit_job(
                    index, last=cell.use_last_checkpoint and cell.target in checked.run_targets
                )
        for run in finished_runs:
            self._handle_ended_run(run, None)
        missing_runs = [run for run in runs if run not in self._finished_runs]
        scheduled_runs = missing_runs if should_train else []
        scheduler = TrainingScheduler(scheduled_runs, self._learners, checked.recipes)
        while True:
            for run, cause in scheduler.poll_runs().items():
                self._handle_ended_run(run, cause)
            self._poll_jobs()
            runs_done = len(finished_runs) + len(scheduled_runs) - scheduler.count_remaining_runs()
            cells_done = len(self._done_jobs) + len(self._failure_causes)
            on_progress(StudyProgress(runs_done, len(runs), cells_done, len(self._cells)))
            if not (scheduler.has_remaining_runs() or self._pending_job_ids):
                return self.collect_outcome()
            time.sleep(POLL_SECONDS)

    def _handle_ended_run(self, run: RunSpec, failure_cause: str | None) -> None:
        if failure_cause is None:
            self._finished_runs.add(run)
        for index in self._cell_indices[run]:
            cell = self._cells[index]
            if failure_cause is not None:
                self._failure_causes[index] = (
                    f"seed {run.seed} ({run.path}) failed: {failure_cause}"
                )
            elif self._finished_runs.issuperset(cell.runs):
                self._submit_job(index, cell.use_last_checkpoint)

    def _submit_job(self, index: int, last: bool) -> None:
        request = self._build_request(self._cells[index], last)
        try:
            job = call_with_retry(partial(self._evaluator.submit_job, request))
            if job.state not in (*UNFINISHED_STATES, evaluator_pb2.JOB_STATE_DONE):
                self._evaluator.retry_job(job.id)  # It failed in an earlier invocation.
            self._pending_job_ids[index] = job.id
        except UnreachableError:
            raise
        except SimyardError as error:
            self._failure_causes[index] = str(error)

    def _build_request(self, cell: Cell, last: bool) -> Request:
        config = self._config
        is_first_seed = cell.seed == config.seeds[0] if cell.training else not cell.seed
        request = Request(
            target=cell.target,
            env=None if cell.training else cell.settings.env,
            options=cell.options,
            trial=EvalConfig(episodes=config.episodes, seed=config.episode_seed),
            last=last,
            record=is_first_seed and format_condition(cell.condition) in self._recorded_labels,
        )
        # The evaluator reuses a key's job only while the weights and the rules version are equal.
        return request.model_copy(update={"key": f"study:{request.compute_digest()}"})

    def _poll_jobs(self) -> None:
        """Poll up to the first queued job, since jobs start in the order of their submission."""
        ended_indices = []
        for index, job_id in self._pending_job_ids.items():
            job = call_with_retry(partial(self._evaluator.get_job, job_id))
            if job.state == evaluator_pb2.JOB_STATE_QUEUED:
                break
            if job.state in UNFINISHED_STATES:
                continue
            if job.state == evaluator_pb2.JOB_STATE_DONE:
                self._done_jobs[index] = job
            else:
                self._failure_causes[index] = f"job {job_id} is {get_state_name(job)}: {job.error}"
            ended_indices.append(index)
        for index in ended_indices:
            del self._pending_job_ids[index]

    def collect_outcome(self) -> StudyOutcome:
        """Return the results so far. An unfinished condition has the seeds that were evaluated."""
        outcome, indices_by_label = StudyOutcome(), defaultdict(list)
        for index, cell in enumerate(self._cells):
            indices_by_label[format_condition(cell.condition)].append(index)
        for name, indices in indices_by_label.items():
            causes = [self._failure_causes[i] for i in indices if i in self._failure_causes]
            if causes:
                outcome.failure_causes[name] = causes
                outcome.errors += [f"{name}: {cause}" for cause in dict.fromkeys(causes)]
                continue
            done_indices = [index for index in indices if index in self._done_jobs]
            outcome.unfinished_count += len(indices) - len(done_indices)
            if not done_indices:
                continue
            outcome.condition_episodes.append(self._combine_results(done_indices))
            replay_json = self._fetch_result(done_indices[0]).replay_json
            if replay_json:
                outcome.replays[name] = Replay.from_json(replay_json)
        return outcome

    def _combine_results(self, indices: Sequence[int]) -> ConditionEpisodes:
        """Stack the results of the evaluated cells `indices`, which have the same condition."""
        cells = [self._cells[index] for index in indices]
        rows, _, curves = zip(*map(self._fetch_result, indices), strict=True)
        evaluation = json.loads(self._done_jobs[indices[0]].result_json)
        metric_names = [name for name in evaluation["metrics"] if all(name in row for row in rows)]
        return ConditionEpisodes(
            cells[0].condition,
            [cell.seed for cell in cells if cell.seed is not None],
            {name: np.stack([row[name] for row in rows]) for name in metric_names},
            describe_metrics(evaluation["env"], evaluation["options"]),
            evaluation["env"],
            [self._target_names[index] for index in indices],
            () if None in curves else curves,
        )

    def _fetch_result(self, index: int) -> _CellResult:
        if index not in self._results:
            run, metrics = self._cells[index].training, self._config.metrics
            curves = None
            if run:
                curves = call_with_retry(partial(fetch_curves, self._learners[0], run, metrics))
            elif self._locator:
                curves = self._locator.read_curves(self._target_names[index], metrics)
            job_id = self._done_jobs[index].id
            episodes = call_with_retry(partial(self._evaluator.get_episodes, job_id))
            self._results[index] = _CellResult(*episodes, curves)
        return self._results[index]
