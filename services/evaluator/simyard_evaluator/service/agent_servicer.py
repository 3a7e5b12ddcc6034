"""Implements AgentService, which protos/simyard/v1/agent.proto documents."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge

from simyard.errors import (
    ActionError,
    LimitError,
    ServiceError,
    SimyardError,
    UnreachableError,
    UsageError,
)
from simyard.v1 import agent_pb2, agent_pb2_grpc
from simyard.wire.agent_client import MAX_ERROR_LENGTH
from simyard.wire.status import Context, reports_errors
from simyard_evaluator.db.tables import Job, State
from simyard_evaluator.jobs.agent_jobs import AgentJobRepository
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.agent_limits import AgentLimits
from simyard_evaluator.service.agent_session import AgentSession
from simyard_evaluator.service.job_messages import convert_job_to_proto

MONITOR_INTERVAL_SECONDS = 1.0
DISCONNECTED_CAUSE = "the agent disconnected"
STOPPED_CAUSE = "the evaluator stopped while the agent played"
ORPHANED_CAUSE = "the evaluator restarted, or lost its database, while the agent played"


class AgentService(agent_pb2_grpc.AgentServiceServicer):
    """Runs one `AgentSession` for each stream, and fails its job if the stream fails."""

    name = agent_pb2.DESCRIPTOR.services_by_name["AgentService"].full_name

    def __init__(
        self,
        jobs: AgentJobRepository,
        submitter: JobSubmitter,
        limits: AgentLimits,
        registry: CollectorRegistry,
    ) -> None:
        self._jobs, self._submitter, self._limits = jobs, submitter, limits
        self._agent_count = 0  # includes those whose env is still loading
        # By job id. Setting a future's result interrupts that job with the error.
        self._interrupts: dict[int, asyncio.Future[SimyardError]] = {}
        self._jobs_lock = asyncio.Lock()  # keeps the monitor from seeing a job without its future
        self._stop_event = asyncio.Event()
        agent_gauge = Gauge("simyard_evaluator_agents", "Connected agents.", registry=registry)
        agent_gauge.set_function(lambda: self._agent_count)
        self._batch_counter = Counter(
            "simyard_evaluator_agent_batches", "Batches that agents answered.", registry=registry
        )

    async def monitor_jobs(self) -> None:
        """Until `stop`, interrupt cancelled jobs, and fail the running jobs that have no agent."""
        while not self._stop_event.is_set():
            with suppress(SimyardError):  # the dispatcher logs database errors
                await self._reconcile_jobs()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_event.wait(), MONITOR_INTERVAL_SECONDS)

    async def stop(self) -> None:
        """Refuse new agents, and fail the jobs of the connected ones."""
        self._stop_event.set()
        async with self._jobs_lock:
            for job_id in list(self._interrupts):
                await self._fail_job(job_id, STOPPED_CAUSE)
                self._interrupt_job(job_id, UnreachableError(STOPPED_CAUSE))

    @reports_errors
    async def Evaluate(  # type: ignore[override]  # The stubs declare only generator servicers.
        self, request_iterator: AsyncIterator[agent_pb2.AgentRequest], context: Context
    ) -> None:
        """Run the job that the first request starts."""
        request = await _read_start(context, self._limits.max_step_seconds)
        self._limits.require("max_agents", self._agent_count + 1, "another agent")
        self._agent_count += 1
        try:
            session = await asyncio.to_thread(
                AgentSession, request, self._submitter, self._limits, asyncio.get_running_loop()
            )
            job = await self._run_session(session, context)
        finally:
            self._agent_count -= 1
        await context.write(agent_pb2.AgentReply(job=convert_job_to_proto(job)))

    async def _run_session(self, session: AgentSession, context: Context) -> Job:
        """Store the session's job, and return it when it is done. Any error fails it."""
        async with self._jobs_lock:
            if self._stop_event.is_set():
                raise UnreachableError("the evaluator is stopping")
            job_id = await asyncio.to_thread(
                self._jobs.add_job, session.name, session.request, session.target.spec.version
            )
            interrupt = self._interrupts[job_id] = asyncio.get_running_loop().create_future()
        relay = asyncio.create_task(self._relay_batches(job_id, session, context))
        try:
            threading.Thread(target=session.run_job, args=(job_id, self._jobs), daemon=True).start()
            time_limit = self._limits.max_job_seconds
            await asyncio.wait(
                (relay, interrupt), timeout=time_limit, return_when=asyncio.FIRST_COMPLETED
            )
            if relay.done():
                return relay.result()
            if interrupt.done():
                raise interrupt.result()
            raise LimitError(f"the job went past the limit max_job_seconds = {time_limit:g}")
        except asyncio.CancelledError:
            await self._fail_job(job_id, DISCONNECTED_CAUSE)
            raise
        except SimyardError as error:
            job = await self._fail_job(job_id, str(error))
            if job and job.state == State.DONE:
                return job
            if job and job.state == State.CANCELLED:
                raise UsageError(f"job {job_id} was cancelled") from None
            raise type(error)(f"job {job_id} failed: {error}") from None
        finally:
            relay.cancel()
            session.stop()
            del self._interrupts[job_id]

    async def _relay_batches(self, job_id: int, session: AgentSession, context: Context) -> Job:
        """Exchange the session's batches for the agent's actions, and return the done job."""
        accepted = agent_pb2.AgentAccepted(
            job_id=job_id, spec=session.spec_message, max_slots=session.max_slot_count
        )
        timeout_seconds = session.step_timeout_seconds
        try:
            await context.write(agent_pb2.AgentReply(accepted=accepted))
            while True:
                event = await session.events.get()
                if isinstance(event, SimyardError):
                    raise event
                if isinstance(event, Job):
                    return event
                async with asyncio.timeout(timeout_seconds):
                    await context.write(agent_pb2.AgentReply(batch=event))
                    request = await context.read()
                session.put_actions(_get_actions(request))
                self._batch_counter.inc()
        except TimeoutError:
            raise LimitError(
                f"the agent did not answer a batch within its step timeout of {timeout_seconds:g}"
                " seconds"
            ) from None
        except grpc.aio.BaseError:
            raise ServiceError(DISCONNECTED_CAUSE) from None

    async def _reconcile_jobs(self) -> None:
        async with self._jobs_lock:
            connected_ids = list(self._interrupts)
            running_ids = await asyncio.to_thread(self._jobs.list_running_job_ids)
        for job_id in running_ids.difference(connected_ids):
            await self._fail_job(job_id, ORPHANED_CAUSE)
        if not running_ids.issuperset(connected_ids):
            for job_id in await asyncio.to_thread(self._jobs.list_cancelled_job_ids, connected_ids):
                self._interrupt_job(job_id, UsageError("it was cancelled"))

    def _interrupt_job(self, job_id: int, error: SimyardError) -> None:
        interrupt = self._interrupts.get(job_id)
        if interrupt and not interrupt.done():
            interrupt.set_result(error)

    async def _fail_job(self, job_id: int, cause: str) -> Job | None:
        """Fail the job if it is running. In a database outage, return None: the monitor retries."""
        with suppress(UnreachableError):
            return await asyncio.shield(asyncio.to_thread(self._jobs.fail_job, job_id, cause))
        return None


async def _read_start(context: Context, timeout_seconds: float) -> agent_pb2.AgentStart:
    try:
        request = await asyncio.wait_for(context.read(), timeout_seconds)
    except TimeoutError:
        raise LimitError(
            f"the agent sent no request within max_step_seconds = {timeout_seconds:g}"
        ) from None
    if request is grpc.aio.EOF or not request.HasField("start"):
        raise UsageError("an agent's first request must be `start`")
    start: agent_pb2.AgentStart = request.start
    return start


def _get_actions(request: object) -> bytes:
    """Return the actions in the reply to a batch, or raise the error that it is instead."""
    if not isinstance(request, agent_pb2.AgentRequest):  # the end of the stream
        raise ServiceError(DISCONNECTED_CAUSE)
    if request.HasField("error"):
        # The cause is shown in terminals, so it keeps no control characters.
        characters = request.error[:MAX_ERROR_LENGTH]
        cause = "".join(character if character.isprintable() else " " for character in characters)
        raise ServiceError(f"the agent reported: {cause}")
    if not request.HasField("actions"):
        raise ActionError("the agent must answer a batch with `actions`")
    return request.actions
