"""Submits checkpoints to the evaluator during training. Their scores select the best one."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from simyard.errors import NotFoundError, SimyardError, UnreachableError
from simyard.evaluation import SELECTION_EPISODES
from simyard.runs import CheckpointScore, Run
from simyard.statistics.intervals import Evaluation
from simyard.v1 import evaluator_pb2, evaluator_pb2_grpc
from simyard.wire.client import Client
from simyard_learner.config.recipe import CheckpointSettings

MAX_PENDING_JOBS = 2  # Checkpoints are skipped while the evaluator is this far behind.
RPC_TIMEOUT_SECONDS = 5.0
JOB_PRIORITY = 10  # Above ordinary jobs, because a checkpoint is kept until it is scored.
UNFINISHED_STATES = (evaluator_pb2.JOB_STATE_QUEUED, evaluator_pb2.JOB_STATE_RUNNING)

log = logging.getLogger(__name__)


class PendingJob(NamedTuple):
    """A submitted job whose result has not been stored yet."""

    job_id: int
    target: str  # The checkpoint's path, as resolved by the evaluator.
    steps: int  # Env steps of training at that checkpoint.


class CheckpointEvaluator:
    """Tracks the evaluation jobs of one run's checkpoints and stores their scores.

    After construction, evaluator errors are logged and never stop training.
    """

    def __init__(self, address: str, run: Run, settings: CheckpointSettings) -> None:
        self._client = Client(evaluator_pb2_grpc.EvaluatorServiceStub, "evaluator", address)
        self._run, self._settings = run, settings
        self.pending_jobs: dict[int, PendingJob] = {}  # Keyed by the checkpoint's update.
        # Fail before training starts if the evaluator is unreachable or uses another run store.
        request = evaluator_pb2.CheckPathRequest(path=str(run.directory))
        self._client.call(self._client.stub.CheckPath, request)

    def submit_newest(self, update: int, steps: int) -> None:
        """Submit a checkpoint that was just saved, unless MAX_PENDING_JOBS jobs are pending."""
        if len(self.pending_jobs) < MAX_PENDING_JOBS:
            self._submit_job(update, steps)

    def submit_candidates(self) -> None:
        """Submit every stored checkpoint that has no score and is newer than the best scored."""
        for update in self._run.list_unscored_candidates():
            if update not in self.pending_jobs and not self._submit_job(update):
                return

    def collect_scores(self, on_score: Callable[[CheckpointScore], None]) -> bool:
        """Store the score of each finished job, and pass it to `on_score`.

        Returns False if a request to the evaluator failed.
        """
        for update, pending in list(self.pending_jobs.items()):
            try:
                job = self._fetch_job(pending)
            except SimyardError as error:
                log.warning("cannot get the job of checkpoint %d: %s", update, error)
                return False
            if job is None:
                log.warning("checkpoint %d is unscored: the evaluator lost its job", update)
            elif job.state == evaluator_pb2.JOB_STATE_DONE:
                evaluation = Evaluation.model_validate_json(job.result_json)
                # A metric that is NaN in every episode is absent.
                if self._settings.metric in evaluation.metrics:
                    score = self._build_score(update, pending.steps, evaluation)
                    self._run.write_score(score)
                    on_score(score)
            elif job.state not in UNFINISHED_STATES:
                log.warning("checkpoint %d is unscored: %s", update, job.error or "cancelled")
            else:
                continue
            del self.pending_jobs[update]
        return True

    def close(self) -> None:
        """Close the connection to the evaluator."""
        self._client.close()

    def _submit_job(self, update: int, steps: int | None = None) -> bool:
        """Return False if the evaluator is unreachable. `steps` defaults to the checkpoint's."""
        request = evaluator_pb2.SubmitJobRequest(
            target=str(self._run.get_checkpoint_path(update)),
            episodes=self._settings.episodes,
            first_episode=SELECTION_EPISODES,
            priority=JOB_PRIORITY,
        )
        try:
            if steps is None:
                steps = int(self._run.read_progress(update)["steps"])
            job = self._client.call(self._client.stub.SubmitJob, request, RPC_TIMEOUT_SECONDS)
        except SimyardError as error:
            log.warning("checkpoint %d is unscored: %s", update, error)
            return not isinstance(error, UnreachableError)
        self.pending_jobs[update] = PendingJob(job.id, job.request.target, steps)
        return True

    def _fetch_job(self, pending: PendingJob) -> evaluator_pb2.Job | None:
        """Return None if the job database was replaced, so that the id is unknown or reused."""
        request = evaluator_pb2.GetJobRequest(id=pending.job_id)
        try:
            job: evaluator_pb2.Job = self._client.call(
                self._client.stub.GetJob, request, RPC_TIMEOUT_SECONDS
            )
        except NotFoundError:
            return None
        return job if job.request.target == pending.target else None

    def _build_score(self, update: int, steps: int, evaluation: Evaluation) -> CheckpointScore:
        mean = evaluation.metrics[self._settings.metric].mean
        selection_score = mean if self._settings.maximise else -mean
        return CheckpointScore(
            update=update, steps=steps, selection_score=selection_score, evaluation=evaluation
        )
