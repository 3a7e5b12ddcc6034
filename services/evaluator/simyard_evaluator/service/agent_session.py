"""One connected agent's job: a thread that steps the envs, and asks the agent for actions."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from queue import SimpleQueue

from pydantic import Field

from simyard import evaluation, targets
from simyard.actors.base import Actor
from simyard.actors.callable_agent import check_actions, select_step_rows
from simyard.config.limits import round_up_to_megabytes
from simyard.config.settings import Settings
from simyard.errors import LimitError, OptionError, ServiceError, SimyardError
from simyard.evaluation.playback import ActionRecorder
from simyard.evaluation.replays import Replay
from simyard.plugins import convert_plugin_exception
from simyard.simulators.python_envs import is_python_env
from simyard.specs import Array, EnvSpec, Step, sum_row_bytes
from simyard.v1 import agent_pb2
from simyard.wire import batches
from simyard.wire.agent_client import SLOT_DTYPE
from simyard.wire.objects import read_object
from simyard.wire.serving import Service
from simyard_evaluator.db.tables import Job
from simyard_evaluator.jobs.agent_jobs import AgentJobRepository
from simyard_evaluator.jobs.requests import TEXT_PATTERN, Request
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.agent_limits import AgentLimits

MAX_REQUEST_OVERHEAD_BYTES = 16  # of an AgentRequest, beyond its actions

log = logging.getLogger(__name__)


class _StartOptions(Settings):
    name: str = Field(min_length=1, max_length=200, pattern=TEXT_PATTERN)
    step_timeout: float = Field(ge=0)


class _StoppedError(Exception):
    """Ends the thread of a session whose stream has ended."""


class AgentSession:
    """Plays one job. `run_job` runs on its own thread, and talks to the stream through queues."""

    def __init__(
        self,
        start: agent_pb2.AgentStart,
        submitter: JobSubmitter,
        limits: AgentLimits,
        event_loop: asyncio.AbstractEventLoop,
    ) -> None:
        """Validate `start` and load its env and opponent, which may take seconds."""
        start_values = {"name": start.name, "step_timeout": start.step_timeout}
        options = _StartOptions.parse(start_values, "the agent's job")
        limits.require("max_step_seconds", options.step_timeout, "step_timeout")
        self.name = options.name
        self.step_timeout_seconds = options.step_timeout or limits.max_step_seconds
        self.request = _parse_request(start)
        self.target, spec = submitter.load_agent_target(self.name, self._create_actor, self.request)
        self.max_slot_count = min(
            self.request.trial.episodes, evaluation.get_block_size(spec.env_id)
        )
        _require_batch_fits(spec, self.max_slot_count, limits)
        is_plain = start.plain or is_python_env(spec.env_id)  # those may exceed their bounds
        self.spec_message = batches.build_spec_message(spec, None if is_plain else spec)
        self._codec = batches.create_row_codec(self.spec_message, self.max_slot_count)
        self._event_loop = event_loop
        # To the stream: each batch, and last the done job or the error that ended it.
        self.events = asyncio.Queue[agent_pb2.AgentBatch | Job | SimyardError]()
        self._actions = SimpleQueue[bytes | None]()  # from the stream; None stops the thread

    def put_actions(self, actions: bytes) -> None:
        """Pass the agent's reply to the latest batch to the thread."""
        self._actions.put(actions)

    def stop(self) -> None:
        """Make `run_job` return when it next needs actions."""
        self._actions.put(None)

    def run_job(self, job_id: int, jobs: AgentJobRepository) -> None:
        """Play and store each shard, and then put the job or an error in `events`."""
        try:
            for offset, episode_count in self.request.split_into_shards():
                job = self._run_shard(job_id, jobs, offset, episode_count)
            self._put_event(job)
        except _StoppedError:
            pass
        except SimyardError as error:
            self._put_event(error)
        except Exception as error:
            log.exception("job %d crashed", job_id)
            service_error = ServiceError(f"{type(error).__name__}: {error}")
            self._put_event(convert_plugin_exception(error) or service_error)

    def request_actions(
        self, arrays: list[Array], slots: Array, slot_count: int, step_index: int
    ) -> bytes:
        """Send the rows of `slots` to the agent, and wait for its encoded actions."""
        batch = agent_pb2.AgentBatch(
            slots=slots.astype(SLOT_DTYPE).tobytes(),
            slot_count=slot_count,
            step_index=step_index,
            data=self._codec.encode(arrays, len(slots)),
        )
        self._put_event(batch)
        actions = self._actions.get()
        if actions is None:
            raise _StoppedError
        return actions

    def _run_shard(
        self, job_id: int, jobs: AgentJobRepository, offset: int, episode_count: int
    ) -> Job:
        config = self.request.trial.select_shard(offset, episode_count)
        replay = None
        if self.request.record and offset == 0:
            recorder = ActionRecorder(self.target)
            episode_metrics = evaluation.collect_episode_metrics(recorder.recording_target, config)
            replay = Replay.record(recorder.playback_target, config).model_dump_json()
        else:
            episode_metrics = evaluation.collect_episode_metrics(self.target, config)

        def format_result(metrics: dict[str, Array]) -> str:
            result = evaluation.summarize_episodes(self.target, self.request.trial, metrics)
            return result.model_dump_json()

        return call_with_retry(
            functools.partial(
                jobs.add_shard, job_id, offset, episode_metrics, replay, format_result
            )
        )

    def _create_actor(self, spec: EnvSpec, slot_count: int) -> Actor:
        return _RemoteActor(self, spec, slot_count)

    def _put_event(self, event: agent_pb2.AgentBatch | Job | SimyardError) -> None:
        self._event_loop.call_soon_threadsafe(self.events.put_nowait, event)


class _RemoteActor:
    """An Actor for one block of episodes, whose actions come from the session's agent."""

    def __init__(self, session: AgentSession, spec: EnvSpec, slot_count: int) -> None:
        self._session, self._spec = session, spec
        self._slot_count, self._step_index = slot_count, 0

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the agent's actions for `slots`. Raise ActionError if any is invalid."""
        arrays = select_step_rows(self._spec, step, slots)
        data = self._session.request_actions(arrays, slots, self._slot_count, self._step_index)
        actions = batches.ActionReader(self._spec, len(slots)).read_arrays(data)
        check_actions(actions, self._spec, step, slots, self._step_index)
        self._step_index += 1
        return actions


def _parse_request(start: agent_pb2.AgentStart) -> Request:
    if not start.env_id:
        raise OptionError("the agent's job needs an env_id, such as 'snake'")
    copied_fields = ("episodes", "seed", "first_episode", "record")
    return Request.from_flat_dict(
        {name: getattr(start, name) for name in copied_fields}
        | {"target": targets.AGENT + start.name, "env": start.env_id, "greedy": not start.sample}
        | {"options": read_object(start.options_json, "options_json")}
    )


def _require_batch_fits(spec: EnvSpec, row_count: int, limits: AgentLimits) -> None:
    description = f"a batch of {row_count:,} episodes of {spec.env_id}"
    batch_bytes = row_count * sum_row_bytes(spec.step_fields)
    limits.require("max_batch_mb", round_up_to_megabytes(batch_bytes), description)
    action_bytes = batches.ActionReader(spec, row_count).byte_count
    if action_bytes + MAX_REQUEST_OVERHEAD_BYTES > Service.max_request_bytes:
        raise LimitError(
            f"the actions for {description} take {action_bytes:,} bytes, but a request may have"
            f" {Service.max_request_bytes:,}; use fewer episodes in each job"
        )
