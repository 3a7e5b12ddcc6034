"""Assigns a study's runs to its learners, and reuses the stored runs that are up to date."""

import json
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from simyard.errors import LimitError, NotFoundError, SimyardError, StoreError, UnreachableError
from simyard.runs import LearningCurves
from simyard.v1 import learner_pb2 as pb
from simyard.v1.learner_pb2_grpc import LearnerServiceStub
from simyard.wire.client import Client
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.studies.config import RunSpec

MAX_STARTS_WITHOUT_PROGRESS = 3
# Before a full learner is tried again, unless one of the study's runs there ends sooner.
# Each attempt may cost the learner a dry run.
FULL_LEARNER_RETRY_SECONDS = 30.0
ACTIVE_STATES = (pb.RUN_STATE_RUNNING, pb.RUN_STATE_QUEUED)

LearnerClient = Client[LearnerServiceStub]


@dataclass
class RunProgress:
    """The state of one run that has not ended."""

    fraction: float = 0.0  # The fraction of the budget used, at the last poll.
    saved_fraction: float = 0.0  # The highest fraction that a checkpoint has reached.
    start_count: int = 0  # The number of starts since saved_fraction last increased.
    error: str = ""  # The error of the last start, if a learner rejected it.


class TrainingScheduler:
    """Trains `runs` in order, as many at once as the learners have cores and memory for.

    `recipes` maps each run's `group_path` to what a new run would be trained from.
    """

    def __init__(
        self,
        runs: Sequence[RunSpec],
        learners: Sequence[LearnerClient],
        recipes: Mapping[str, pb.CheckRunResponse],
    ) -> None:
        self._learners, self._recipes = learners, recipes
        self._queue = deque(runs)
        self._progress = {run: RunProgress() for run in runs}
        self._active: dict[RunSpec, LearnerClient] = {}
        self._ended: dict[RunSpec, str | None] = {}  # Runs that ended since the last poll.
        self._retry_times: dict[LearnerClient, float] = {}  # Of the full learners.

    def count_remaining_runs(self) -> float:
        """Return the number of runs left, with each active run as the fraction that it has left."""
        return len(self._queue) + sum(1 - self._progress[run].fraction for run in self._active)

    def has_remaining_runs(self) -> bool:
        """Return whether any run has neither finished nor failed."""
        return bool(self._queue or self._active)

    def check_stored_runs(self) -> list[RunSpec]:
        """Return the finished runs. Raises StoreError if any stored run has outdated inputs."""
        finished_runs = []
        for run in self._queue:
            status = call_with_retry(
                partial(_get_status, self._learners[0], run, include_inputs=True)
            )
            self._require_up_to_date(run, status)
            if status.state == pb.RUN_STATE_FINISHED:
                finished_runs.append(run)
        return finished_runs

    def poll_runs(self) -> dict[RunSpec, str | None]:
        """Start the runs that fit, and return those that ended, with any cause of failure."""
        for run, learner in list(self._active.items()):
            status = call_with_retry(partial(_get_status, learner, run))
            if status.state in ACTIVE_STATES:
                self._progress[run].fraction = status.progress
                continue
            del self._active[run]
            self._retry_times.pop(learner, None)
            if status.state == pb.RUN_STATE_FAILED:
                self._ended[run] = status.error
            else:  # _dispatch_next_run confirms that it has finished, or resumes it.
                self._queue.appendleft(run)
        self._dispatch_queued_runs()
        ended, self._ended = self._ended, {}
        return ended

    def _dispatch_queued_runs(self) -> None:
        """Offer each queued run to the learner with the fewest active runs, until all refuse."""
        now = time.monotonic()
        learners = [
            learner for learner in self._learners if self._retry_times.get(learner, now) <= now
        ]
        while self._queue and learners:
            active_counts = Counter(self._active.values())
            learner = min(learners, key=active_counts.__getitem__)
            if call_with_retry(partial(self._dispatch_next_run, learner)):
                self._queue.popleft()
                continue
            learners.remove(learner)
            if active_counts[learner]:
                self._retry_times[learner] = time.monotonic() + FULL_LEARNER_RETRY_SECONDS

    def _dispatch_next_run(self, learner: LearnerClient) -> bool:
        """Reuse, adopt, start or fail the first queued run. Return False if it must stay queued."""
        run = self._queue[0]
        statuses = {
            candidate: _get_status(candidate, run, candidate is learner)
            for candidate in self._learners
        }
        for candidate, status in statuses.items():
            if status.state in ACTIVE_STATES:
                # It was started before an interruption, or by another study.
                self._active[run] = candidate
                return True
        status, progress = statuses[learner], self._progress[run]
        self._require_up_to_date(run, status)
        progress.fraction = status.progress
        if status.progress > progress.saved_fraction:
            progress.saved_fraction, progress.start_count = status.progress, 0
        if status.state == pb.RUN_STATE_FINISHED:
            self._ended[run] = None
        elif progress.start_count >= MAX_STARTS_WITHOUT_PROGRESS:
            self._ended[run] = progress.error or (
                f"it stopped {progress.start_count} times without progress,"
                f" at {status.progress:.0%} of its budget"
            )
        else:
            return self._start_run(learner, run, resume=bool(status.recipe_digest))
        return True

    def _start_run(self, learner: LearnerClient, run: RunSpec, resume: bool) -> bool:
        """Return False if the learner is busy, or may accept the run at another attempt."""
        progress = self._progress[run]
        try:
            learner.call(learner.stub.StartRun, build_start_request(run, resume))
        except UnreachableError:
            raise
        except LimitError as error:
            # A run that has just ended may have held the resources, so it does not count then.
            if learner not in self._active.values() and not _is_busy(learner):
                progress.start_count += 1
                progress.error = str(error)
            return False
        except SimyardError as error:
            self._ended[run] = str(error)
            return True
        progress.start_count += 1
        progress.error = ""
        self._active[run] = learner
        return True

    def _require_up_to_date(self, run: RunSpec, status: pb.RunStatus) -> None:
        expected = self._recipes[run.group_path]
        stored = status.inputs if status.HasField("inputs") else expected.inputs
        if status.recipe_digest not in ("", expected.recipe_digest):
            change = f"the recipe {run.recipe or 'schema'} has changed"
        elif stored.env_version != expected.inputs.env_version:
            change = (
                f"the env's rules have changed from version {stored.env_version}"
                f" to {expected.inputs.env_version}"
            )
        elif stored.data_digest != expected.inputs.data_digest:
            change = "the file of demonstrations has changed"
        elif stored.plugin_digest != expected.inputs.plugin_digest:
            change = "the code of a plug-in that it uses has changed"
        elif stored.initial_weights_digest != expected.inputs.initial_weights_digest:
            change = "the weights that init_from names have changed"
        else:
            return
        raise StoreError(
            f"{run.path} cannot be reused: {change} since it was trained;"
            f" move {run.group_path} out of the run store to train it again, or use a new store"
        )


def build_start_request(run: RunSpec, resume: bool) -> pb.StartRunRequest:
    """Return the request that starts or resumes `run`."""
    settings = json.dumps(json.loads(run.settings) | {"seed": run.seed})
    return pb.StartRunRequest(
        run=run.path, recipe=run.recipe, settings_json=settings, resume=resume
    )


def fetch_curves(learner: LearnerClient, run: RunSpec, metrics: Sequence[str]) -> LearningCurves:
    """Return the stored learning curves of `run`, with the means of `metrics`."""
    status = learner.call(
        learner.stub.GetRun, pb.GetRunRequest(run=run.path, curve_metrics=metrics)
    )
    return LearningCurves(
        test={point.steps: dict(point.metrics) for point in status.test_curve},
        training={point.steps: dict(point.metrics) for point in status.training_curve},
    )


def _get_status(learner: LearnerClient, run: RunSpec, include_inputs: bool = False) -> pb.RunStatus:
    """Return the run's status, which is empty if the run does not exist."""
    request = pb.GetRunRequest(run=run.path, include_inputs=include_inputs)
    try:
        return learner.call(learner.stub.GetRun, request)
    except NotFoundError:
        return pb.RunStatus()


def _is_busy(learner: LearnerClient) -> bool:
    runs = learner.call(learner.stub.ListRuns, pb.ListRunsRequest()).runs
    return any(run.state in ACTIVE_STATES for run in runs)
