"""The job database's tables. Timestamps are Unix times in seconds, from the database's clock.

Where `mapped_column` gives a name, that is the SQL column's, which stored databases have.
"""

import enum
from typing import Any

import sqlalchemy as sql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class State(enum.StrEnum):
    """The state of a job or a shard."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"  # another attempt would also fail, or its agent failed
    DEAD = "dead"  # a shard reached its attempt limit
    CANCELLED = "cancelled"


UNFINISHED_STATES = (State.QUEUED, State.RUNNING)
RETRYABLE_STATES = (State.FAILED, State.DEAD, State.CANCELLED)


class Now(sql.FunctionElement[float]):
    """The database's current time, which makes leases independent of the workers' clocks."""

    type = sql.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _compile_sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Now, "postgresql")
def _compile_postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Base(DeclarativeBase):
    """The declarative base, which maps Python types to column types."""

    type_annotation_map = {float: sql.Double, str: sql.Text, dict[str, Any]: sql.JSON}  # noqa: RUF012


class Job(Base):
    """An evaluation request, its progress and its result."""

    __tablename__ = "jobs"
    __table_args__ = (sql.Index("ix_jobs_state_id", "state", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(sql.String(16))
    request: Mapped[dict[str, Any]]
    key: Mapped[str | None] = mapped_column(index=True, unique=True)
    # The digest of the unresolved request, which is compared when `key` is reused.
    request_digest: Mapped[str | None] = mapped_column("asked")
    # The file names of the content-addressed copies of both sides' checkpoints.
    pin_name: Mapped[str | None] = mapped_column("pin")
    opponent_pin_name: Mapped[str | None] = mapped_column("rival_pin")
    script_digest: Mapped[str | None]  # digest of the code of any script and of the plug-ins
    env_version: Mapped[int | None]  # the rules version of its finished shards
    run: Mapped[str | None]  # the run, if evaluated with its training options; a metric label
    # The name of the connected agent that plays it, instead of workers. Such a job has rows only
    # for its finished shards, so no worker can claim one.
    agent: Mapped[str | None]
    shard_count: Mapped[int] = mapped_column("shards")
    shards_done: Mapped[int]
    attempts: Mapped[int]  # the maximum over its shards
    submitted_at: Mapped[float] = mapped_column("submitted")
    started_at: Mapped[float | None] = mapped_column("started")
    ended_at: Mapped[float | None] = mapped_column("ended")
    result: Mapped[str | None]
    error: Mapped[str | None]


class Shard(Base):
    """A range of a job's episodes, which is the unit of leasing and retrying."""

    __tablename__ = "shards"
    __table_args__ = (sql.Index("ix_shards_turn", "state", "rank", "job_id", "first"),)

    job_id: Mapped[int] = mapped_column(sql.ForeignKey("jobs.id"), primary_key=True)
    episode_offset: Mapped[int] = mapped_column("first", primary_key=True, autoincrement=False)
    episode_count: Mapped[int] = mapped_column("episodes")
    state: Mapped[str] = mapped_column(sql.String(16))
    rank: Mapped[int]  # negated priority: the lowest rank is claimed first
    attempts: Mapped[int]  # attempts counted toward the limit
    # The token is unique to an attempt, and is required to store a result.
    lease_token: Mapped[str | None] = mapped_column("holder")
    worker: Mapped[str | None]
    # The end of the retry backoff if queued, or of the lease if running.
    deadline: Mapped[float] = mapped_column("due")
    last_published_at: Mapped[float] = mapped_column("announced")  # of a task message
    # Each metric's value in each episode, in the safetensors format.
    episode_metrics: Mapped[bytes | None] = mapped_column("measures", deferred=True)
    replay: Mapped[str | None] = mapped_column(deferred=True)


class Worker(Base):
    """A registered worker and its heartbeat deadline."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    concurrency: Mapped[int] = mapped_column("slots")  # the number of shards it runs at once
    heartbeat_deadline: Mapped[float] = mapped_column("due")


class PendingReply(Base):
    """An AMQP reply to send when its job ends."""

    __tablename__ = "answers"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(sql.ForeignKey("jobs.id"), index=True)
    reply_to: Mapped[str]
    correlation_id: Mapped[str | None]


class DatabaseIdentity(Base):
    """One row with a random name, which distinguishes databases that share a run store."""

    __tablename__ = "identity"

    name: Mapped[str] = mapped_column(primary_key=True)
