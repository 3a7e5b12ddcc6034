"""Implements EvaluatorService, which protos/simyard/v1/evaluator.proto documents."""

import asyncio
import importlib
from collections.abc import AsyncIterator

import filelock
import grpc
import numpy as np
from prometheus_client import Gauge

from simyard.errors import LimitError, OptionError, StoreError
from simyard.store import StorePath
from simyard.v1 import agent_pb2_grpc, evaluator_pb2_grpc
from simyard.v1 import evaluator_pb2 as pb
from simyard.wire.serving import Service
from simyard.wire.status import Context, reports_errors
from simyard.wire.watching import stream_changes
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import UNFINISHED_STATES, Job, State
from simyard_evaluator.jobs.agent_jobs import AgentJobRepository
from simyard_evaluator.jobs.celery_app import QUEUE_FILE, QueueSettings
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.agent_limits import AgentLimits
from simyard_evaluator.service.agent_servicer import AgentService
from simyard_evaluator.service.amqp_consumer import AmqpConsumer
from simyard_evaluator.service.dispatcher import Dispatcher
from simyard_evaluator.service.job_messages import convert_job_to_proto
from simyard_evaluator.service.metrics import JobMetrics
from simyard_evaluator.workers.supervisor import WorkerSupervisor

DEFAULT_LIST_LIMIT = 100
MAX_LIST_LIMIT = 1000
WATCH_INTERVAL_SECONDS = 0.1
STATES_BY_PROTO_VALUE = {pb.JobState.Value(f"JOB_STATE_{state.upper()}"): state for state in State}


class EvaluatorService(Service, evaluator_pb2_grpc.EvaluatorServiceServicer):
    """The evaluator's gRPC servicer, which also runs the dispatcher and the AMQP consumer."""

    title = "evaluator"
    names = (pb.DESCRIPTOR.services_by_name["EvaluatorService"].full_name, AgentService.name)

    def __init__(
        self, backend_config: BackendConfig, settings: QueueSettings, agent_limits: AgentLimits
    ) -> None:
        super().__init__()
        self._store = backend_config.store
        if self._store.local:
            self._lock = _acquire_service_lock(backend_config)
        database = Database(backend_config)
        database.migrate()
        self._jobs = JobRepository(database)
        lease_manager = ShardLeaseManager(database, settings)
        self._submitter = JobSubmitter(self._store, self._jobs)
        self._agents = AgentService(
            AgentJobRepository(database), self._submitter, agent_limits, self.metrics
        )
        supervisor = WorkerSupervisor("evaluator", backend_config, settings, lease_manager)
        self._dispatcher = Dispatcher(backend_config, lease_manager, self._submitter, supervisor)
        self._loops: list[Dispatcher | AmqpConsumer] = [self._dispatcher]
        self._loop_tasks: list[asyncio.Task[None]] = []
        self.metrics.register(JobMetrics(database))
        if backend_config.broker:
            consumer = AmqpConsumer(backend_config.broker, self._jobs, self._submit_job)
            self._loops.append(consumer)
            help_text = "Rejected messages in the dead-letter queue."
            dead_letter_gauge = Gauge(
                "simyard_evaluator_dead_messages", help_text, registry=self.metrics
            )
            dead_letter_gauge.set_function(lambda: consumer.dead_letter_count)

    def add_to_server(self, server: grpc.aio.Server) -> None:
        """Register this servicer with `server`."""
        evaluator_pb2_grpc.add_EvaluatorServiceServicer_to_server(self, server)
        agent_pb2_grpc.add_AgentServiceServicer_to_server(self._agents, server)

    async def run_background_tasks(self) -> None:
        """Run the background loops until one ends, and propagate its exception."""
        self._loop_tasks = [
            asyncio.create_task(asyncio.to_thread(loop.run)) for loop in self._loops
        ]
        self._loop_tasks.append(asyncio.create_task(self._agents.monitor_jobs()))
        finished_tasks, _ = await asyncio.wait(
            self._loop_tasks, return_when=asyncio.FIRST_COMPLETED
        )
        finished_tasks.pop().result()

    async def drain(self) -> None:
        """Fail the jobs of connected agents, stop the background loops and wait for them."""
        await self._agents.stop()
        for loop in self._loops:
            loop.stop()
        await asyncio.gather(*self._loop_tasks, return_exceptions=True)

    @reports_errors
    async def SubmitJob(self, request: pb.SubmitJobRequest, context: Context) -> pb.Job:
        """Validate and queue a job, or return the existing job of its key."""
        job = await asyncio.to_thread(self._submit_job, Request.from_proto(request))
        return convert_job_to_proto(job)

    @reports_errors
    async def CheckJob(self, request: pb.CheckJobRequest, context: Context) -> pb.CheckJobResponse:
        """Validate a request without storing it, and return its env's metric names."""
        job_request = Request.from_proto(request.job)
        spec = await asyncio.to_thread(self._submitter.validate_request, job_request)
        is_run = await asyncio.to_thread(self._submitter.is_run, job_request.target)
        return pb.CheckJobResponse(measures=list(spec.episode_metrics), target_is_run=is_run)

    @reports_errors
    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.Job:
        """Return the current state of a job."""
        return convert_job_to_proto(await asyncio.to_thread(self._jobs.get_job, request.id))

    @reports_errors
    async def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        """Return one page of jobs, newest first."""
        if request.limit > MAX_LIST_LIMIT:
            raise LimitError(
                f"limit must be at most {MAX_LIST_LIMIT:,}, not {request.limit:,};"
                " page with before_id"
            )
        if request.state and request.state not in STATES_BY_PROTO_VALUE:
            raise OptionError(
                f"state must be a JobState from 0 to {max(STATES_BY_PROTO_VALUE)},"
                f" not {request.state}"
            )
        limit, state = request.limit or DEFAULT_LIST_LIMIT, STATES_BY_PROTO_VALUE.get(request.state)
        jobs = await asyncio.to_thread(self._jobs.list_jobs, limit, request.before_id, state)
        return pb.ListJobsResponse(jobs=map(convert_job_to_proto, jobs))

    async def WatchJob(
        self, request: pb.WatchJobRequest, context: Context
    ) -> AsyncIterator[pb.Job]:
        """Stream a job now and after each change, until it ends."""
        async for job in stream_changes(
            lambda: convert_job_to_proto(self._jobs.get_job(request.id)),
            lambda job: STATES_BY_PROTO_VALUE[job.state] not in UNFINISHED_STATES,
            WATCH_INTERVAL_SECONDS,
            context,
        ):
            yield job

    @reports_errors
    async def CancelJob(self, request: pb.CancelJobRequest, context: Context) -> pb.Job:
        """Cancel a job if it is queued or running."""
        return convert_job_to_proto(await asyncio.to_thread(self._jobs.cancel_job, request.id))

    @reports_errors
    async def RetryJob(self, request: pb.RetryJobRequest, context: Context) -> pb.Job:
        """Requeue a job if it is failed, dead or cancelled."""
        return convert_job_to_proto(await asyncio.to_thread(self._jobs.retry_job, request.id))

    @reports_errors
    async def GetEpisodes(
        self, request: pb.GetEpisodesRequest, context: Context
    ) -> pb.GetEpisodesResponse:
        """Return a done job's per-episode metrics and replay."""
        episode_metrics, replay = await asyncio.to_thread(self._jobs.get_episodes, request.id)
        metric_messages = {
            name: pb.Measure(values=values.astype(np.float64), is_rate=values.dtype == np.bool_)
            for name, values in episode_metrics.items()
        }
        return pb.GetEpisodesResponse(measures=metric_messages, replay_json=replay or "")

    @reports_errors
    async def CheckPath(
        self, request: pb.CheckPathRequest, context: Context
    ) -> pb.CheckPathResponse:
        """Raise an error unless the path is inside the run store."""
        self._store.resolve_inside(request.path)
        # Import torch now: doing so in the first submission can exceed a learner's timeout.
        await asyncio.to_thread(importlib.import_module, "simyard.checkpoints")
        return pb.CheckPathResponse()

    def _submit_job(self, request: Request) -> Job:
        job = self._submitter.submit_job(request)
        self._dispatcher.wake()
        return job


def _acquire_service_lock(backend_config: BackendConfig) -> filelock.BaseFileLock:
    """Lock the local store against other evaluators, and discard the embedded queue."""
    StorePath.from_location(backend_config.local_directory).create_directory()
    lock = filelock.FileLock(backend_config.local_directory / "service.lock")
    try:
        lock.acquire(0)
    except filelock.Timeout:
        raise StoreError(f"another evaluator is serving {backend_config.store}") from None
    if not backend_config.broker:  # the dispatcher republishes every queued job
        (backend_config.local_directory / QUEUE_FILE).unlink(missing_ok=True)
    return lock
