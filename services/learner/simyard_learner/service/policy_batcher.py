"""Merges the concurrent requests for one policy into shared forward passes."""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import Sequence

from prometheus_client import Counter

from simyard.errors import OptionError
from simyard.policies import Policy
from simyard.v1 import policy_pb2
from simyard_learner.service.policy_session import PolicySession, SessionRequest, answer_requests

# A pass runs in the event loop if one of its size took less CPU time than this, else in a thread.
MAX_INLINE_SECONDS = 0.002

type _PendingRequest = tuple[SessionRequest, asyncio.Future[bytes | OptionError]]


class PolicyBatcher:
    """Answers the requests of sessions that have one `merge_key`. Use it only in the event loop.

    There is no timer. A pass takes the requests that arrived during the previous one, up to
    `max_merged_envs` rows. A request of that size, or of the only session, runs immediately.
    """

    def __init__(self, policy: Policy, max_merged_envs: int, pass_counter: Counter) -> None:
        self._policy, self._max_merged_envs = policy, max_merged_envs
        self._pass_counter = pass_counter
        self._sessions = weakref.WeakSet[PolicySession]()
        self._pending = deque[_PendingRequest]()
        self._merge_task: asyncio.Task[None] | None = None
        self._max_inline_rows = 0

    def add_session(self, session: PolicySession) -> None:
        """Register `session`, and replace its copy of the weights with the shared one."""
        session.policy = self._policy
        self._sessions.add(session)

    async def answer_request(
        self, session: PolicySession, request: policy_pb2.ActRequest
    ) -> bytes | OptionError:
        """Return the packed actions for `request`, or the reason why it is invalid."""
        session_request = SessionRequest(session, request)
        if len(self._sessions) == 1 or session.env_count >= self._max_merged_envs:
            return (await self._run_pass([session_request]))[0]
        future = asyncio.Future[bytes | OptionError]()
        self._pending.append((session_request, future))
        if self._merge_task is None:
            # It starts after the other requests of this event loop iteration have been appended.
            self._merge_task = asyncio.create_task(self._answer_pending_requests())
        return await future

    async def _answer_pending_requests(self) -> None:
        while self._pending:
            requests, futures = zip(*self._take_pending_requests(), strict=True)
            try:
                results = await self._run_pass(requests)
            except Exception as error:
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
                continue
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():  # Its client has disconnected.
                    future.set_result(result)
        self._merge_task = None

    def _take_pending_requests(self) -> list[_PendingRequest]:
        """Remove and return the oldest requests, up to `max_merged_envs` rows in total."""
        taken, row_count = [], 0
        while self._pending:
            request, _ = self._pending[0]
            row_count += request.session.env_count
            if row_count > self._max_merged_envs:
                break
            taken.append(self._pending.popleft())
        return taken

    async def _run_pass(self, requests: Sequence[SessionRequest]) -> list[bytes | OptionError]:
        self._pass_counter.inc()
        row_count = sum(session.env_count for session, _ in requests)
        if row_count <= self._max_inline_rows:
            results, seconds = _measure_pass(requests)
        else:
            results, seconds = await asyncio.to_thread(_measure_pass, requests)
        if seconds >= MAX_INLINE_SECONDS:
            self._max_inline_rows = min(self._max_inline_rows, row_count - 1)
        elif all(isinstance(result, bytes) for result in results):  # A refusal may skip the pass.
            self._max_inline_rows = max(self._max_inline_rows, row_count)
        return results


def _measure_pass(requests: Sequence[SessionRequest]) -> tuple[list[bytes | OptionError], float]:
    """Return the results of `requests`, and the CPU seconds that they took."""
    start_time = time.thread_time()
    return answer_requests(requests), time.thread_time() - start_time
