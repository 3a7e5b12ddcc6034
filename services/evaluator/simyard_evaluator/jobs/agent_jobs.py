"""Stores the jobs that connected agents play. They have no key, so none is ever reused."""

from collections.abc import Callable

import sqlalchemy as sql

from simyard.errors import UsageError
from simyard.specs import Array
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import Job, Now, Shard, State
from simyard_evaluator.jobs.repository import abort_job, load_job, store_shard_result
from simyard_evaluator.jobs.requests import Request


class AgentJobRepository:
    """The operations on agents' jobs. Such a job starts as running, and has one attempt."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_job(self, agent_name: str, request: Request, env_version: int) -> int:
        """Store a running job, and return its id."""
        job = Job(
            state=State.RUNNING,
            request=request.model_dump(),
            agent=agent_name,
            env_version=env_version,
            shard_count=len(request.split_into_shards()),
            shards_done=0,
            attempts=1,
            submitted_at=Now(),
            started_at=Now(),
        )
        with self._database.begin_transaction() as session:
            session.add(job)
        return job.id

    def add_shard(
        self,
        job_id: int,
        episode_offset: int,
        episode_metrics: dict[str, Array],
        replay: str | None,
        format_result: Callable[[dict[str, Array]], str],
    ) -> Job:
        """Store a finished shard unless it is stored already, and return the job.

        The last shard's transaction also stores the result. Raise UsageError if the job has been
        cancelled or has failed.
        """
        with self._database.begin_transaction() as session:
            job = load_job(session, job_id, lock=True)
            if session.get(Shard, (job_id, episode_offset)):
                return job
            if job.state != State.RUNNING:
                raise UsageError(f"it is {job.state}")
            shard = Shard(
                job_id=job_id,
                episode_offset=episode_offset,
                episode_count=len(episode_metrics["length"]),
                rank=0,
                attempts=1,
                deadline=0,
                last_published_at=0,
            )
            session.add(shard)
            store_shard_result(session, job, shard, episode_metrics, replay, format_result)
            session.flush()
            session.refresh(job)
            return job

    def fail_job(self, job_id: int, cause: str) -> Job:
        """Fail the job with `cause` if it is running, and return it."""
        with self._database.begin_transaction() as session:
            job = load_job(session, job_id, lock=True)
            if job.state == State.RUNNING:
                abort_job(session, job, State.FAILED, cause)
            return job

    def list_running_job_ids(self) -> set[int]:
        """Return the ids of the agents' jobs that are running."""
        query = sql.select(Job.id).where(Job.state == State.RUNNING, Job.agent.is_not(None))
        with self._database.open_session() as session:
            return set(session.scalars(query))

    def list_cancelled_job_ids(self, job_ids: list[int]) -> list[int]:
        """Return those of `job_ids` that have been cancelled."""
        query = sql.select(Job.id).where(Job.id.in_(job_ids), Job.state == State.CANCELLED)
        with self._database.open_session() as session:
            return list(session.scalars(query))
