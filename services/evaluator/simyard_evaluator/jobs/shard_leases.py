"""Leases shards to workers, and stores their results.

Only the current lease holder can store a shard's result. Each episode therefore counts exactly
once, even if messages are lost or duplicated, or a worker crashes or freezes.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sql
from sqlalchemy.orm import Session

from simyard.specs import Array
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import Job, Now, Shard, State, Worker
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.repository import abort_job, load_job, store_shard_result

MAX_BACKOFF_SECONDS = 300
WORKER_RETENTION_SECONDS = 3600  # how long an unresponsive worker stays registered
CLAIM_CANDIDATE_COUNT = 16  # shards fetched per query, since other workers may claim some first

_READY_SHARDS_QUERY = (
    sql.select(Shard.job_id, Shard.episode_offset)
    .where(Shard.state == State.QUEUED, Shard.deadline <= Now())
    .order_by(Shard.rank, Shard.job_id, Shard.episode_offset)
)


@dataclass(frozen=True)
class ShardLease:
    """A claimed shard and its job. `shard.lease_token` identifies the attempt."""

    job: Job
    shard: Shard


class ShardLeaseManager:
    """The worker-facing operations on the job tables.

    Each method that takes a `lease` returns whether it was still valid, and changes nothing
    otherwise.
    """

    def __init__(self, database: Database, settings: QueueSettings) -> None:
        self._database, self._settings = database, settings

    def claim_shard(self, worker_name: str) -> ShardLease | None:
        """Lease the highest-priority ready shard of any job, or return None if there is none."""
        while True:
            with self._database.open_session() as session:
                candidates = session.execute(_READY_SHARDS_QUERY.limit(CLAIM_CANDIDATE_COUNT)).all()
            if not candidates:
                return None
            for job_id, episode_offset in candidates:
                with self._lock_shard(job_id, episode_offset) as (session, job, shard):
                    now = session.scalars(sql.select(Now())).one()
                    if shard.state != State.QUEUED or shard.deadline > now:
                        continue
                    shard.state = State.RUNNING
                    shard.worker = worker_name
                    shard.lease_token = uuid.uuid4().hex
                    shard.attempts += 1
                    shard.deadline = now + self._settings.lease_seconds
                    job.state = State.RUNNING
                    job.started_at = job.started_at or now
                    job.attempts = max(job.attempts, shard.attempts)
                    return ShardLease(job, shard)

    def renew_lease(self, lease: ShardLease) -> bool:
        """Extend `lease` to `lease_seconds` from now."""

        def extend_lease(_: Session, __: Job, shard: Shard) -> None:
            shard.deadline = Now() + self._settings.lease_seconds

        return self._update_if_leased(lease.shard, extend_lease)

    def complete_shard(
        self,
        lease: ShardLease,
        episode_metrics: dict[str, Array],
        replay: str | None,
        format_result: Callable[[dict[str, Array]], str],
        env_version: int,
    ) -> bool:
        """Store a shard's episodes. The last shard's transaction also stores the job's result.

        Shards finished under another `env_version` are queued again, so no result mixes two.
        """

        def store_result(session: Session, job: Job, shard: Shard) -> None:
            if job.shards_done and job.env_version != env_version:
                outdated_shards = sql.update(Shard).filter_by(job_id=job.id, state=State.DONE)
                session.execute(
                    outdated_shards.values(
                        state=State.QUEUED, attempts=0, deadline=0, last_published_at=0
                    )
                )
                job.shards_done = 0
            job.env_version = env_version
            store_shard_result(session, job, shard, episode_metrics, replay, format_result)

        return self._update_if_leased(lease.shard, store_result)

    def fail_job(self, lease: ShardLease, cause: str) -> bool:
        """Mark the job as failed, for an error that a retry would not fix."""

        def mark_failed(session: Session, job: Job, _: Shard) -> None:
            abort_job(session, job, State.FAILED, cause)

        return self._update_if_leased(lease.shard, mark_failed)

    def schedule_retry(self, lease: ShardLease, cause: str) -> bool:
        """Requeue the shard with exponential backoff, or mark its job dead at the attempt limit."""
        return self._update_if_leased(lease.shard, partial(self._requeue_with_backoff, cause=cause))

    def requeue_expired_leases(self) -> None:
        """Schedule a retry for every running shard whose lease has expired."""

        def requeue_if_expired(session: Session, job: Job, shard: Shard) -> None:
            now = session.scalars(sql.select(Now())).one()
            if shard.deadline < now:  # the lease may have been renewed since the query
                self._requeue_with_backoff(
                    session, job, shard, f"worker {shard.worker} exited or stopped responding"
                )

        for shard in self._list_running_shards(Shard.deadline < Now()):
            self._update_if_leased(shard, requeue_if_expired)

    def unregister_worker(self, worker_name: str, graceful: bool) -> None:
        """Remove a worker that has exited, and release its leases.

        If `graceful`, its shards are requeued immediately and the interrupted attempts do not
        count.
        """

        def release_lease(_: Session, __: Job, shard: Shard) -> None:
            shard.deadline = 0  # expires the lease
            if graceful:
                shard.state, shard.lease_token, shard.last_published_at = State.QUEUED, None, 0
                shard.attempts -= 1

        for shard in self._list_running_shards(Shard.worker == worker_name):
            self._update_if_leased(shard, release_lease)
        with self._database.begin_transaction() as session:
            session.execute(sql.delete(Worker).where(Worker.name == worker_name))

    def record_heartbeat(self, worker_name: str, slot_count: int) -> None:
        """Register or refresh a worker, and delete workers past the retention period."""
        with self._database.begin_transaction() as session:
            session.merge(
                Worker(
                    name=worker_name,
                    concurrency=slot_count,
                    heartbeat_deadline=Now() + self._settings.lease_seconds,
                )
            )
            session.execute(
                sql.delete(Worker).where(
                    Worker.heartbeat_deadline < Now() - WORKER_RETENTION_SECONDS
                )
            )

    def select_jobs_to_publish(self, resend_seconds: float) -> list[int]:
        """Return the job id of each shard that needs a task message, and mark it as published.

        Only one shard per free worker slot is read, so the cost does not grow with the queue.
        Shards published within the last `resend_seconds` are skipped.
        """
        slots_query = sql.select(sql.func.sum(Worker.concurrency)).where(
            Worker.heartbeat_deadline > Now()
        )
        running_query = sql.select(sql.func.count()).where(Shard.state == State.RUNNING)
        with self._database.open_session() as session:
            slot_count = session.scalar(slots_query)
            if not slot_count:
                return []
            # Use at least 1, because a replaced process's shard may still be marked as running.
            free_slot_count = max(1, slot_count - session.scalars(running_query).one())
            query = _READY_SHARDS_QUERY.limit(free_slot_count)
            rows = session.execute(
                query.add_columns(Shard.last_published_at < Now() - resend_seconds)
            )
            shard_keys = [
                (job_id, episode_offset) for job_id, episode_offset, is_stale in rows if is_stale
            ]
        for job_id, episode_offset in shard_keys:
            with self._lock_shard(job_id, episode_offset) as (_, __, shard):
                shard.last_published_at = Now()
        return [job_id for job_id, _ in shard_keys]

    def _requeue_with_backoff(self, session: Session, job: Job, shard: Shard, cause: str) -> None:
        if shard.attempts >= self._settings.attempts:
            abort_job(
                session,
                job,
                State.DEAD,
                f"{cause} (attempt {shard.attempts} of {self._settings.attempts})",
            )
            return
        delay_seconds = self._settings.backoff_seconds * 2 ** (shard.attempts - 1)
        shard.state, shard.lease_token, shard.last_published_at = State.QUEUED, None, 0
        shard.deadline = Now() + min(delay_seconds, MAX_BACKOFF_SECONDS)

    def _list_running_shards(self, condition: sql.ColumnElement[bool]) -> list[Shard]:
        query = sql.select(Shard).where(Shard.state == State.RUNNING, condition)
        with self._database.open_session() as session:
            return list(session.scalars(query))

    def _update_if_leased(
        self, leased_shard: Shard, update: Callable[[Session, Job, Shard], None]
    ) -> bool:
        """Apply `update` if the token of `leased_shard` is current, and return whether it was."""
        with self._lock_shard(leased_shard.job_id, leased_shard.episode_offset) as (
            session,
            job,
            shard,
        ):
            is_valid = shard.lease_token == leased_shard.lease_token
            if is_valid:
                update(session, job, shard)
            return is_valid

    @contextmanager
    def _lock_shard(self, job_id: int, episode_offset: int) -> Iterator[tuple[Session, Job, Shard]]:
        with self._database.begin_transaction() as session:
            job = load_job(session, job_id, lock=True)
            yield session, job, session.get_one(Shard, (job_id, episode_offset))
