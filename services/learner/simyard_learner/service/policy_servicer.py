"""Implements PolicyService (protos/simyard/v1/policy.proto), which serves trained policies."""

import asyncio
import weakref
from collections.abc import AsyncIterator

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge

from simyard.errors import SimyardError, UsageError
from simyard.store import StorePath
from simyard.v1 import policy_pb2, policy_pb2_grpc
from simyard.wire.status import Context, build_refusal, reports_errors
from simyard_learner.service.limits import Limits
from simyard_learner.service.policy_batcher import PolicyBatcher
from simyard_learner.service.policy_session import PolicySession


class PolicyService(policy_pb2_grpc.PolicyServiceServicer):
    """Serves one `PolicySession` per stream, and one `PolicyBatcher` per distinct policy."""

    name = policy_pb2.DESCRIPTOR.services_by_name["PolicyService"].full_name

    def __init__(self, store: StorePath, limits: Limits, registry: CollectorRegistry) -> None:
        self._store, self._limits = store, limits
        # By merge key. A batcher and its weights are freed with the last stream that uses them.
        self._batchers = weakref.WeakValueDictionary[object, PolicyBatcher]()
        self._stream_count = 0
        stream_gauge = Gauge("simyard_learner_streams", "Open policy streams.", registry=registry)
        stream_gauge.set_function(lambda: self._stream_count)
        self._batch_counter = Counter(
            "simyard_learner_batches", "Batches received by served policies.", registry=registry
        )
        self._pass_counter = Counter(
            "simyard_learner_forward_passes",
            "Forward passes of served policies.",
            registry=registry,
        )

    @reports_errors
    async def Act(  # type: ignore[override]  # The stubs declare only generator servicers.
        self, request_iterator: AsyncIterator[policy_pb2.ActRequest], context: Context
    ) -> None:
        """Answer load and batch requests. An invalid request gets an error reply, not an abort."""
        self._limits.require("max_streams", self._stream_count + 1, "another stream")
        self._stream_count += 1
        session = batcher = None
        try:
            while (request := await context.read()) is not grpc.aio.EOF:
                try:
                    if request.HasField("load"):
                        session, batcher = await self._load_policy(request.load)
                        reply = policy_pb2.ActReply(spec=session.spec_message)
                    elif session and batcher and request.HasField("batch"):
                        self._batch_counter.inc()
                        reply = _build_reply(await batcher.answer_request(session, request))
                    else:
                        raise UsageError("load a policy first, and then send batches")
                except SimyardError as error:
                    reply = _build_reply(error)
                await context.write(reply)
        finally:
            self._stream_count -= 1

    async def _load_policy(self, load: policy_pb2.Load) -> tuple[PolicySession, PolicyBatcher]:
        session = await asyncio.to_thread(PolicySession, load, self._store, self._limits)
        new_batcher = PolicyBatcher(
            session.policy, self._limits.max_merged_envs, self._pass_counter
        )
        batcher = self._batchers.setdefault(session.merge_key, new_batcher)
        batcher.add_session(session)
        return session, batcher


def _build_reply(result: bytes | SimyardError) -> policy_pb2.ActReply:
    if isinstance(result, bytes):
        return policy_pb2.ActReply(actions=result)
    return policy_pb2.ActReply(refusal=build_refusal(result))
