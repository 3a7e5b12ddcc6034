"""Adds, reads, cancels and retries jobs, and stores their pending AMQP replies.

The database is the source of truth. Broker messages only signal that a job is queued.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import sqlalchemy as sql
from sqlalchemy.orm import Session

from simyard.errors import LimitError, NotFoundError, OptionError, UsageError
from simyard.specs import Array
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import (
    RETRYABLE_STATES,
    UNFINISHED_STATES,
    DatabaseIdentity,
    Job,
    Now,
    PendingReply,
    Shard,
    State,
)
from simyard_evaluator.jobs.requests import Request

MAX_QUEUED_JOBS = 100_000
MAX_JOB_ID = 2**31 - 1


@dataclass(frozen=True)
class ResolvedRequest:
    """A request whose checkpoints have been resolved and pinned."""

    request: Request
    request_digest: str = ""  # of the request before it was resolved
    pin_name: str | None = None
    run: str | None = None
    opponent_pin_name: str | None = None
    script_digest: str | None = None


class JobRepository:
    """The client-facing operations on the job tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_job(self, resolved: ResolvedRequest) -> Job:
        """Store a queued job and its shards. Its key is removed from any earlier job."""
        request = resolved.request
        shards = request.split_into_shards()
        job = Job(
            state=State.QUEUED,
            request=request.model_dump(),
            key=request.key,
            request_digest=resolved.request_digest,
            pin_name=resolved.pin_name,
            opponent_pin_name=resolved.opponent_pin_name,
            script_digest=resolved.script_digest,
            run=resolved.run,
            shard_count=len(shards),
            shards_done=0,
            attempts=0,
            submitted_at=Now(),
        )
        with self._database.begin_transaction() as session:
            _check_queue_capacity(session)
            if request.key is not None:
                session.execute(sql.update(Job).where(Job.key == request.key).values(key=None))
            session.add(job)
            session.flush()
            shared_values = {
                "job_id": job.id,
                "state": State.QUEUED,
                "rank": -request.priority,
                "attempts": 0,
                "deadline": 0,
                "last_published_at": 0,
            }
            rows = [
                shared_values | {"episode_offset": offset, "episode_count": count}
                for offset, count in shards
            ]
            session.execute(sql.insert(Shard), rows)
        return job

    def find_job_by_key(self, request: Request) -> Job | None:
        """Return the latest job with `request.key`. Raise OptionError if its request differs."""
        if request.key is None:
            return None
        with self._database.open_session() as session:
            job = session.scalar(sql.select(Job).where(Job.key == request.key))
        if job and job.request_digest != request.compute_digest():
            raise OptionError(
                f"the key {request.key!r} belongs to job {job.id}, which has a different request"
            )
        return job

    def get_job(self, job_id: int) -> Job:
        """Return the job `job_id`, or raise NotFoundError."""
        with self._database.open_session() as session:
            return load_job(session, job_id)

    def list_jobs(self, limit: int, before_id: int = 0, state: State | None = None) -> list[Job]:
        """Return up to `limit` jobs, newest first, optionally below `before_id` and in `state`."""
        query = sql.select(Job).where(Job.id < min(before_id or MAX_JOB_ID, MAX_JOB_ID))
        if state:
            query = query.where(Job.state == state)
        with self._database.open_session() as session:
            return list(session.scalars(query.order_by(Job.id.desc()).limit(limit)))

    def cancel_job(self, job_id: int) -> Job:
        """Cancel the job if it is queued or running, and return it."""
        with self._database.begin_transaction() as session:
            job = load_job(session, job_id, lock=True)
            if job.state in UNFINISHED_STATES:
                abort_job(session, job, State.CANCELLED, None)
            return job

    def retry_job(self, job_id: int) -> Job:
        """Requeue the unfinished shards of a failed, dead or cancelled job, and return the job."""
        with self._database.begin_transaction() as session:
            job = load_job(session, job_id, lock=True)
            if job.state in RETRYABLE_STATES:
                if job.agent is not None:
                    raise UsageError(
                        f"job {job_id} cannot be retried, because only its agent {job.agent!r} can"
                        " play it; run that agent again"
                    )
                _check_queue_capacity(session)
                job.state, job.error, job.started_at, job.ended_at = State.QUEUED, None, None, None
                update = sql.update(Shard).where(Shard.job_id == job.id, Shard.state != State.DONE)
                session.execute(
                    update.values(state=State.QUEUED, attempts=0, deadline=0, last_published_at=0)
                )
            return job

    def get_episodes(self, job_id: int) -> tuple[dict[str, Array], str | None]:
        """Return a done job's per-episode metrics, and its replay JSON if one was recorded."""
        with self._database.open_session() as session:
            job = load_job(session, job_id)
            if job.state != State.DONE:
                raise UsageError(f"job {job_id} is {job.state}, but only a done job has episodes")
            replay_query = sql.select(Shard.replay).where(
                Shard.job_id == job_id, Shard.episode_offset == 0
            )
            return load_episode_metrics(session, job), session.scalar(replay_query)

    def get_database_identity(self) -> str:
        """Return the random name that identifies this database in pin file names."""
        with self._database.open_session() as session:
            return session.scalars(sql.select(DatabaseIdentity.name)).one()

    def list_pins_in_use(self) -> set[str | None]:
        """Return the pins of all jobs that are unfinished or can be retried."""
        query = sql.select(Job.pin_name, Job.opponent_pin_name).where(
            Job.state.in_(UNFINISHED_STATES + RETRYABLE_STATES)
        )
        with self._database.open_session() as session:
            return {pin for pins in session.execute(query.distinct()) for pin in pins}

    def add_pending_reply(self, job_id: int, reply_to: str, correlation_id: str | None) -> None:
        """Record that the queue `reply_to` must receive a reply when the job ends."""
        with self._database.begin_transaction() as session:
            session.add(
                PendingReply(job_id=job_id, reply_to=reply_to, correlation_id=correlation_id)
            )

    def find_job_with_pending_reply(
        self, request: Request, reply_to: str, correlation_id: str | None
    ) -> Job | None:
        """Return a job of the keyed `request` whose reply to this recipient is still pending."""
        if request.key is None:
            return None
        query = (
            sql.select(Job).join(PendingReply).where(Job.request_digest == request.compute_digest())
        )
        query = query.where(
            PendingReply.reply_to == reply_to, PendingReply.correlation_id == correlation_id
        )
        with self._database.open_session() as session:
            return session.scalar(query.order_by(Job.id.desc()).limit(1))

    def list_ready_replies(self, limit: int) -> list[tuple[PendingReply, Job]]:
        """Return up to `limit` pending replies whose jobs have ended, each with its job."""
        query = (
            sql.select(PendingReply, Job)
            .join(Job)
            .where(Job.state.not_in(UNFINISHED_STATES))
            .limit(limit)
        )
        with self._database.open_session() as session:
            return [(reply, job) for reply, job in session.execute(query)]

    def delete_pending_reply(self, reply: PendingReply) -> None:
        """Delete `reply` after it has been sent."""
        with self._database.begin_transaction() as session:
            session.execute(sql.delete(PendingReply).where(PendingReply.id == reply.id))


def load_job(session: Session, job_id: int, lock: bool = False) -> Job:
    """Return the job `job_id`, with its row locked if `lock`, or raise NotFoundError."""
    if 0 < job_id <= MAX_JOB_ID:
        job = session.get(Job, job_id, with_for_update=lock or None)
        if job:
            return job
    raise NotFoundError(f"there is no job {job_id}")


def abort_job(session: Session, job: Job, state: State, error: str | None) -> None:
    """End the locked `job` in `state` without a result, and revoke its shards' leases."""
    error = error and error.replace("\0", "")  # PostgreSQL's text type rejects NUL
    job.state, job.error, job.ended_at = state, error, session.scalar(sql.select(Now()))
    update = sql.update(Shard).where(Shard.job_id == job.id, Shard.state.in_(UNFINISHED_STATES))
    session.execute(update.values(state=State.CANCELLED, lease_token=None))


def store_shard_result(
    session: Session,
    job: Job,
    shard: Shard,
    episode_metrics: dict[str, Array],
    replay: str | None,
    format_result: Callable[[dict[str, Array]], str],
) -> None:
    """Mark `shard` of the locked `job` as done. If it is the last, also store the job's result."""
    shard.state, shard.lease_token = State.DONE, None
    shard.episode_metrics, shard.replay = safetensors.numpy.save(episode_metrics), replay
    job.shards_done += 1
    if job.shards_done == job.shard_count:
        job.result = format_result(load_episode_metrics(session, job))
        job.state, job.ended_at = State.DONE, Now()


def load_episode_metrics(session: Session, job: Job) -> dict[str, Array]:
    """Return the per-episode metrics of `job`, concatenated across shards in episode order."""
    query = (
        sql.select(Shard.episode_metrics)
        .where(Shard.job_id == job.id)
        .order_by(Shard.episode_offset)
    )
    shard_metrics = [safetensors.numpy.load(data) for data in session.scalars(query) if data]
    if not shard_metrics:
        raise NotFoundError(f"job {job.id} has a result, but no per-episode data")
    return {
        name: np.concatenate([metrics[name] for metrics in shard_metrics])
        for name in shard_metrics[0]
    }


def _check_queue_capacity(session: Session) -> None:
    """Raise LimitError if `MAX_QUEUED_JOBS` jobs are queued.

    Counting needs a scan, so it is skipped if the range of queued ids is below the limit.
    """
    queued_ids = sql.select(Job.id).where(Job.state == State.QUEUED)
    max_id = queued_ids.order_by(Job.id.desc()).limit(1).scalar_subquery()
    min_id = queued_ids.order_by(Job.id).limit(1).scalar_subquery()
    id_span = session.scalar(sql.select(max_id - min_id + 1)) or 0
    count_query = sql.select(sql.func.count()).select_from(queued_ids.subquery())
    if id_span >= MAX_QUEUED_JOBS and session.scalars(count_query).one() >= MAX_QUEUED_JOBS:
        raise LimitError(f"the queue is at its limit of {MAX_QUEUED_JOBS:,} jobs")
