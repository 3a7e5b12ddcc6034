"""Converts rows of the job table to protobuf messages."""

from simyard.v1 import evaluator_pb2 as pb
from simyard_evaluator.db.tables import Job
from simyard_evaluator.jobs.requests import Request


def convert_job_to_proto(job: Job) -> pb.Job:
    """Convert a row of the job table to its protobuf message."""
    return pb.Job(
        id=job.id,
        state=pb.JobState.Value(f"JOB_STATE_{job.state.upper()}"),
        request=Request.model_validate(job.request).to_proto(),
        attempts=job.attempts,
        result_json=job.result or "",
        error=job.error or "",
        shards=job.shard_count,
        shards_done=job.shards_done,
        sha256=(job.pin_name or "").partition(".")[0],
        agent=job.agent or "",
    )
