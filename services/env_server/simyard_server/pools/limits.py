"""The env server's resource limits. A request that exceeds a limit is rejected immediately."""

import threading
from typing import NamedTuple

from pydantic import Field

from simyard.config.limits import NamedLimits, round_up_to_megabytes


class Limits(NamedLimits):
    """The limits of one env server, which `simyard serve --set` overrides."""

    max_pools: int = Field(1024, ge=1, le=1 << 20)
    """The maximum number of open pools. A client opens one for each env that it makes."""
    max_envs: int = Field(1 << 20, ge=1)
    """The maximum number of envs in all pools together."""
    max_memory_mb: int = Field(4096, ge=1)
    """The maximum estimated memory of all pools together."""
    max_message_mb: int = Field(256, ge=1, le=2047)
    """The maximum size of one request, batch or part of a snapshot."""
    max_workers: int = Field(32, ge=1)
    """The maximum number of worker processes for Python envs, in all pools together."""
    max_python_envs: int = Field(256, ge=1)
    """The maximum number of envs in one pool of an env that --allow-env or a plug-in enabled."""
    max_streams: int = Field(256, ge=1)
    """The maximum number of open streams on one connection."""
    lease_seconds: float = Field(60.0, ge=0.1, le=1e6)
    """How long a pool is kept after its client's last command or lease renewal."""
    drain_seconds: float = Field(20.0, ge=0, le=86_400)
    """How long the server keeps serving active streams after a shutdown signal."""
    spread_seconds: float = Field(0.0, ge=0, le=1e6)
    """For load balancing: a pool this old reconnects, unless it is the only one. 0 disables it."""


class ResourceReservation(NamedTuple):
    """The resources that one pool, or all pools together, have reserved."""

    pools: int = 0
    envs: int = 0
    memory_bytes: int = 0
    workers: int = 0


class ResourceTracker:
    """Tracks each pool's reservation from before its creation until it is freed. Thread-safe."""

    def __init__(self, limits: Limits) -> None:
        self.total = ResourceReservation()
        self._limits = limits
        self._reservations: dict[str, ResourceReservation] = {}
        self._lock = threading.Lock()

    def reserve(self, pool_id: str, reservation: ResourceReservation, description: str) -> None:
        """Replace the reservation of `pool_id`, or raise LimitError and leave it unchanged."""
        with self._lock:
            total = self._compute_total(
                self._reservations.get(pool_id, ResourceReservation()), reservation
            )
            self._limits.require("max_pools", total.pools, description)
            self._limits.require("max_envs", total.envs, description)
            self._limits.require(
                "max_memory_mb", round_up_to_megabytes(total.memory_bytes), description
            )
            self._limits.require("max_workers", total.workers, description)
            self.total = total
            self._reservations[pool_id] = reservation

    def release(self, pool_id: str) -> None:
        """Remove the reservation of `pool_id`, if it has one."""
        with self._lock:
            self.total = self._compute_total(
                self._reservations.pop(pool_id, ResourceReservation()), ResourceReservation()
            )

    def _compute_total(
        self, old: ResourceReservation, new: ResourceReservation
    ) -> ResourceReservation:
        """Return the total after replacing the reservation `old` with `new`."""
        amounts = zip(self.total, old, new, strict=True)
        return ResourceReservation(*(total - before + after for total, before, after in amounts))
