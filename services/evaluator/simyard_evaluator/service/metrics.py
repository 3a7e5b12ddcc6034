"""Prometheus metrics, computed from the job database so that they survive worker crashes."""

import json
from collections.abc import Iterator
from itertools import islice

import sqlalchemy as sql
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from sqlalchemy.orm import Session

from simyard.errors import SimyardError
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import Job, Now, Shard, State, Worker

JOB_DURATION_BUCKETS_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
MAX_RUNS = 20
MAX_METRICS_PER_RUN = 40
MAX_LABEL_LENGTH = 200
RECENT_JOB_COUNT = 1000  # the number of done jobs searched for each run's latest score


def _create_gauge(
    name: str, help_text: str, value: float | None = None, *labels: str
) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"simyard_evaluator_{name}", help_text, value, labels or None)


class JobMetrics(Collector):
    """A Prometheus collector that queries the job database on each scrape."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        """Yield all metrics, or only `database_up` if the database cannot be read."""
        try:
            with self._database.open_session() as session:
                metrics = [
                    *_collect_queue_metrics(session),
                    *_collect_worker_metrics(session),
                    *_collect_job_durations(session),
                    *_collect_run_scores(session),
                ]
        except SimyardError:
            metrics = []
        yield _create_gauge("database_up", "Whether the job database is reachable.", bool(metrics))
        yield from metrics


def _collect_queue_metrics(session: Session) -> Iterator[Metric]:
    count_query = sql.select(Job.state, sql.func.count()).group_by(Job.state)
    counts = dict.fromkeys(map(str, State), 0) | dict(session.execute(count_query).all())
    jobs_gauge = _create_gauge("jobs", "Jobs in each state.", None, "state")
    for state, count in counts.items():
        jobs_gauge.add_metric([state], count)
    yield jobs_gauge
    queued_shards = sql.select(Shard.job_id).where(Shard.state == State.QUEUED).subquery()
    depth, oldest_job_id = session.execute(
        sql.select(sql.func.count(), sql.func.min(queued_shards.c[0]))
    ).one()
    age_seconds = session.scalar(
        sql.select(Now() - Job.submitted_at).where(Job.id == oldest_job_id)
    )
    yield _create_gauge("queue_depth", "Shards that wait for a worker.", depth)
    yield _create_gauge(
        "queue_age_seconds", "How long ago the oldest queued shard was submitted.", age_seconds or 0
    )
    done_count = session.scalar(sql.select(sql.func.sum(Job.shards_done)))
    yield CounterMetricFamily("simyard_evaluator_shards_done", "Shards completed.", done_count or 0)


def _collect_worker_metrics(session: Session) -> Iterator[Metric]:
    workers = session.execute(
        sql.select(Worker.concurrency, Worker.heartbeat_deadline > Now())
    ).all()
    yield _create_gauge(
        "slots",
        "Shards that can run concurrently.",
        sum(concurrency for concurrency, is_alive in workers if is_alive),
    )
    silent_count = sum(not is_alive for _, is_alive in workers)
    yield _create_gauge(
        "silent_workers", "Workers that missed their heartbeat deadline.", silent_count
    )


def _collect_job_durations(session: Session) -> Iterator[Metric]:
    duration = Job.ended_at - Job.started_at
    bucket_counts = (
        sql.func.count().filter(duration <= bound) for bound in JOB_DURATION_BUCKETS_SECONDS
    )
    query = sql.select(sql.func.sum(duration), *bucket_counts, sql.func.count())
    total_seconds, *counts = session.execute(query.where(Job.state == State.DONE)).one()
    buckets = list(zip((*map(str, JOB_DURATION_BUCKETS_SECONDS), "+Inf"), counts, strict=True))
    help_text = "From a job's first attempt to its result."
    yield HistogramMetricFamily(
        "simyard_evaluator_job_seconds", help_text, buckets, total_seconds or 0
    )


def _collect_run_scores(session: Session) -> Iterator[Metric]:
    query = sql.select(Job.id, Job.run).where(Job.state == State.DONE)
    latest_job_ids: dict[str, int] = {}
    for job_id, run in session.execute(query.order_by(Job.id.desc()).limit(RECENT_JOB_COUNT)):
        if run:
            latest_job_ids.setdefault(run[-MAX_LABEL_LENGTH:], job_id)
    help_text = "Each metric's mean in the latest job of the runs that were scored last."
    scores = _create_gauge("run_score", help_text, None, "run", "metric")
    for run, job_id in islice(latest_job_ids.items(), MAX_RUNS):
        metrics = json.loads(session.get_one(Job, job_id).result or "")["metrics"]
        for name, estimate in islice(metrics.items(), MAX_METRICS_PER_RUN):
            scores.add_metric([run, name[:MAX_LABEL_LENGTH]], estimate["mean"])
    yield scores
