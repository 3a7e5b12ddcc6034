"""Manages the open pools: admits new ones within the limits, and frees expired ones."""

import asyncio
import functools
import itertools
import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from prometheus_client import CollectorRegistry

from simyard.config.limits import MEGABYTE
from simyard.errors import NotFoundError, SimyardError, UnreachableError
from simyard.v1 import env_pb2
from simyard.wire.status import build_refusal
from simyard_server.hosted.config import HostedEnvConfig
from simyard_server.pools.factory import PoolFactory
from simyard_server.pools.limits import Limits, ResourceReservation, ResourceTracker
from simyard_server.pools.metrics import EnvServerMetrics
from simyard_server.pools.pool import Pool

IDLE_TIMEOUT_SECONDS = 1.0  # draining does not wait for a client that is idle for longer

log = logging.getLogger(__name__)


class PoolManager:
    """The open pools, by pool id. Except where noted, only the event loop may use it."""

    def __init__(
        self,
        limits: Limits,
        hosted_configs: Mapping[str, HostedEnvConfig],
        registry: CollectorRegistry,
    ) -> None:
        self.limits = limits
        self.max_request_bytes = limits.max_message_mb * MEGABYTE
        self.resource_tracker = ResourceTracker(limits)
        self.metrics = EnvServerMetrics(registry, self.resource_tracker)
        self.factory = PoolFactory(limits, hosted_configs)
        self.draining = False
        self._pools: dict[str, Pool] = {}
        self._stream_counts: Counter[str] = Counter()  # by connection
        self._pool_numbers = itertools.count(1)  # for logging, because pool ids are secret

    def __len__(self) -> int:
        return len(self._pools)

    def __getitem__(self, pool_id: str) -> Pool:
        pool = self._pools.get(pool_id)
        if pool:
            return pool
        raise NotFoundError(
            "no such pool: it was closed, its lease expired, or the server restarted"
        )

    async def open_pool(self, request: env_pb2.OpenRequest, client: str) -> str:
        """Create a pool and return its id.

        If the caller is canceled, the pool keeps its reservation until it has been created and then
        freed.
        """
        if self.draining:
            raise UnreachableError("the env server is stopping")
        open_task = asyncio.create_task(self._create_pool(request, client))
        try:
            return await asyncio.shield(open_task)
        except asyncio.CancelledError:
            open_task.add_done_callback(self._free_abandoned_pool)
            raise

    async def close_pool(self, pool_id: str) -> None:
        """Close a pool, and return once its resources have been released."""
        if pool_id in self._pools:
            await asyncio.shield(self._free_pool(pool_id, "closed"))

    def expire_pools(self) -> None:
        """Free the pools whose lease has expired, except while draining or if they have holders."""
        expiry_cutoff = time.monotonic() - self.limits.lease_seconds
        for pool_id, pool in list(self._pools.items()):
            if pool.last_used_at < expiry_cutoff and not (pool.holder_count or self.draining):
                self.metrics.expiries.inc()
                self._free_pool(pool_id, "expired")

    def should_reconnect(self, pool: Pool) -> bool:
        """Return whether the client of `pool` should be asked to reconnect. Thread-safe.

        Load balancers assign connections, so a pool reaches a new replica only by reconnecting.
        """
        age_seconds = pool.last_used_at - pool.opened_at
        return self.draining or (0 < self.limits.spread_seconds < age_seconds and len(self) > 1)

    def reject_command(self, sequence: int, error: SimyardError) -> env_pb2.Reply:
        """Count `error`, and return the reply that reports it. Thread-safe."""
        self.metrics.count_refusal(error)
        return env_pb2.Reply(
            sequence=sequence, refusal=build_refusal(error), draining=self.draining
        )

    def has_active_pools(self) -> bool:
        """Return whether any pool is in use, or could not be recovered on another server."""
        idle_cutoff = time.monotonic() - IDLE_TIMEOUT_SECONDS
        return any(
            pool.is_busy
            or pool.holder_count
            or pool.last_used_at > idle_cutoff
            or not pool.repeatable
            for pool in self._pools.values()
        )

    @contextmanager
    def record_refusals(self, client: str) -> Iterator[None]:
        """Count, log and re-raise a SimyardError.

        This is not used for individual commands, whose errors are too frequent to log.
        """
        try:
            yield
        except SimyardError as error:
            self.metrics.count_refusal(error)
            log_fields = {"event": "refused", "error": type(error).__name__, "client": client}
            log.info("refused: %.1000s", error, extra=log_fields)
            raise

    @contextmanager
    def track_stream(self, client: str) -> Iterator[None]:
        """Count a stream on the connection `client` while it is open, enforcing `max_streams`."""
        with self.record_refusals(client):
            self.limits.require("max_streams", self._stream_counts[client] + 1, "another stream")
        self._stream_counts[client] += 1
        try:
            yield
        finally:
            self._stream_counts -= Counter([client])

    async def _create_pool(self, request: env_pb2.OpenRequest, client: str) -> str:
        pool_id = secrets.token_urlsafe(16)
        reserve = functools.partial(self.resource_tracker.reserve, pool_id)
        reserve(ResourceReservation(pools=1), "another pool")
        executor = ThreadPoolExecutor(1)
        try:
            opened_env = await asyncio.wrap_future(
                executor.submit(self.factory.create_env, request, reserve)
            )
        except BaseException:
            executor.shutdown(wait=False)
            self.resource_tracker.release(pool_id)
            raise
        log_fields = {"pool": next(self._pool_numbers), "client": client}
        pool = Pool(opened_env, executor, self.limits, self.metrics, log_fields)
        self._pools[pool_id] = pool
        pool.log_event("recovering" if request.recovery else "opened")
        self.metrics.recoveries.labels(request.env_id).inc(request.recovery)
        return pool_id

    def _free_abandoned_pool(self, open_task: "asyncio.Task[str]") -> None:
        if not open_task.cancelled() and not open_task.exception():
            self._free_pool(open_task.result(), "closed")

    def _free_pool(self, pool_id: str, event: str) -> "asyncio.Future[None]":
        pool = self._pools.pop(pool_id)
        pool.log_event(event)
        close_future = pool.close()
        close_future.add_done_callback(lambda _: self.resource_tracker.release(pool_id))
        return close_future
