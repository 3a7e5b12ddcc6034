"""The gRPC client of the evaluator, which commands and studies use."""

from collections.abc import Iterator

import numpy as np

from simyard.specs import Array
from simyard.v1 import evaluator_pb2 as pb
from simyard.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from simyard.wire.client import Client
from simyard_evaluator.jobs.requests import Request

UNFINISHED_STATES = (pb.JOB_STATE_QUEUED, pb.JOB_STATE_RUNNING)


def get_state_name(job: pb.Job) -> str:
    """Return the state of `job` in lowercase, such as "queued"."""
    return pb.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()


class EvaluatorClient(Client[EvaluatorServiceStub]):
    """A client of the EvaluatorService at `address`."""

    def __init__(self, address: str) -> None:
        super().__init__(EvaluatorServiceStub, "evaluator", address)

    def submit_job(self, request: Request) -> pb.Job:
        """Queue a job for `request`, or return the existing job of its key."""
        return self.call(self.stub.SubmitJob, request.to_proto())

    def check_request(self, request: Request) -> pb.CheckJobResponse:
        """Validate the target, env and options as `submit_job` would, and store nothing."""
        return self.call(self.stub.CheckJob, pb.CheckJobRequest(job=request.to_proto()))

    def get_job(self, job_id: int) -> pb.Job:
        """Return the current state of the job `job_id`."""
        return self.call(self.stub.GetJob, pb.GetJobRequest(id=job_id))

    def list_jobs(self, limit: int, state: str | None = None) -> list[pb.Job]:
        """Return up to `limit` jobs, newest first, optionally only those in `state`."""
        state_value = pb.JobState.Value(f"JOB_STATE_{(state or 'unspecified').upper()}")
        request = pb.ListJobsRequest(limit=limit, state=state_value)
        return list(self.call(self.stub.ListJobs, request).jobs)

    def watch_job(self, job_id: int) -> Iterator[pb.Job]:
        """Yield the job now and after each change, until it ends."""
        return self.call_streaming(self.stub.WatchJob, pb.WatchJobRequest(id=job_id))

    def cancel_job(self, job_id: int) -> pb.Job:
        """Cancel the job if it is queued or running, and return it."""
        return self.call(self.stub.CancelJob, pb.CancelJobRequest(id=job_id))

    def retry_job(self, job_id: int) -> pb.Job:
        """Requeue the job if it is failed, dead or cancelled, and return it."""
        return self.call(self.stub.RetryJob, pb.RetryJobRequest(id=job_id))

    def get_episodes(self, job_id: int) -> tuple[dict[str, Array], str]:
        """Return the job's per-episode metrics, and its replay JSON or "" if it has none."""
        reply = self.call(self.stub.GetEpisodes, pb.GetEpisodesRequest(id=job_id))
        episode_metrics = {
            name: np.array(metric.values, np.bool_ if metric.is_rate else np.float64)
            for name, metric in reply.measures.items()
        }
        return episode_metrics, reply.replay_json
