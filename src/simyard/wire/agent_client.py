"""The client of AgentService, which lets an evaluator score a callable. It needs no extra."""

from contextlib import closing, suppress

import numpy as np

from simyard.actors.callable_agent import Agent, AgentRunner
from simyard.errors import ActionError, ServiceError, SimyardError
from simyard.specs import Array
from simyard.v1 import agent_pb2, agent_pb2_grpc, evaluator_pb2
from simyard.wire import batches
from simyard.wire.client import Client
from simyard.wire.stream import Stream

EVALUATE_METHOD = "/simyard.v1.AgentService/Evaluate"
SLOT_DTYPE = np.dtype("<u4")
MAX_ERROR_LENGTH = 500  # characters of AgentRequest.error


def play_agent_job(
    agent: Agent, start: agent_pb2.AgentStart, address: str, token: str | None
) -> evaluator_pb2.Job:
    """Play the job `start` with `agent` on the evaluator at `address`, and return the done job.

    An exception of `agent` fails the job, and then propagates.
    """
    with (
        Client(agent_pb2_grpc.AgentServiceStub, "evaluator", address, token) as client,
        closing(client.open_stream(EVALUATE_METHOD)) as stream,
    ):
        accepted = _send_request(stream, agent_pb2.AgentRequest(start=start)).accepted
        runner = AgentRunner(agent, batches.read_spec(accepted.spec))
        codec = batches.create_row_codec(accepted.spec, accepted.max_slots)
        reply = agent_pb2.AgentReply.FromString(stream.receive())
        while reply.HasField("batch"):
            batch = reply.batch
            slots = np.frombuffer(batch.slots, SLOT_DTYPE).astype(np.int64)
            arrays = codec.decode(batch.data, len(slots), None)
            try:
                actions = runner.select_actions(arrays, slots, batch.slot_count, batch.step_index)
                _check_integer_range(actions)
            except Exception as error:
                _report_error(stream, error)
                raise
            request = agent_pb2.AgentRequest(actions=batches.pack_actions(actions))
            reply = _send_request(stream, request)
        if not reply.job.result_json:
            raise ServiceError(f"{client.name} sent neither a batch nor a result")
        return reply.job


def _send_request(stream: Stream, request: agent_pb2.AgentRequest) -> agent_pb2.AgentReply:
    stream.send(request.SerializeToString())
    return agent_pb2.AgentReply.FromString(stream.receive())


def _check_integer_range(actions: list[Array]) -> None:
    """Raise ActionError for a choice that the wire's 32 bits would wrap, maybe to a legal one."""
    for array in actions:
        if array.dtype.kind == "i":
            wrapped = array[array != array.astype(batches.DISCRETE_ACTION_DTYPE)]
            if len(wrapped):
                raise ActionError(f"the agent's action {wrapped[0]} is out of range")


def _report_error(stream: Stream, error: Exception) -> None:
    """Send `error` as the job's cause, and wait until the evaluator has ended the stream."""
    cause = f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH]
    with suppress(SimyardError):
        _send_request(stream, agent_pb2.AgentRequest(error=cause.encode(errors="replace").decode()))
