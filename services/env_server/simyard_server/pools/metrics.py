"""The env server's Prometheus metrics. All labels have bounded cardinality."""

import math
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from simyard.errors import SimyardError
from simyard_server.pools.limits import ResourceTracker

STEP_BUCKET_SECONDS = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1, 10, math.inf)


class StepCounters:
    """The totals for one env id. A Prometheus counter update is slower than a Snake step."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.step_count = 0
        self.sent_bytes = 0
        self.step_seconds = 0.0
        self.bucket_counts = [0] * len(STEP_BUCKET_SECONDS)

    def record_batch(self, sent_bytes: int, steps: int = 0, seconds: float = 0) -> None:
        """Record one sent batch. `steps` is 0 for a reset or a restore, which is not timed."""
        with self.lock:
            self.sent_bytes += sent_bytes
            if steps:
                self.step_count += steps
                self.step_seconds += seconds
                self.bucket_counts[bisect_left(STEP_BUCKET_SECONDS, seconds)] += 1


class EnvServerMetrics(Collector):
    """The counters and gauges of the env server, registered on `registry`."""

    def __init__(self, registry: CollectorRegistry, resource_tracker: ResourceTracker) -> None:
        def create_counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"simyard_env_{name}", help_text, labels, registry=registry)

        def register_gauge(name: str, help_text: str, get_value: Callable[[], int]) -> None:
            Gauge(f"simyard_env_{name}", help_text, registry=registry).set_function(get_value)

        self.step_counters: defaultdict[str, StepCounters] = defaultdict(StepCounters)  # by env id
        self.repeats = create_counter(
            "repeats", "Retried commands answered without applying them again."
        )
        self.recoveries = create_counter("recoveries", "Pools opened to replace lost ones.", "env")
        self.expiries = create_counter("expiries", "Pools freed because their lease expired.")
        self.failures = create_counter("failures", "Pools whose hosted env crashed or hung.", "env")
        self.local_streams_opened = create_counter(
            "local_streams_opened", "Unix socket streams that clients have opened."
        )
        self.local_streams = Gauge(
            "simyard_env_local_streams", "Open Unix socket streams.", registry=registry
        )
        self._refusals = create_counter("refusals", "Requests refused.", "error")
        register_gauge("pools", "Open pools.", lambda: resource_tracker.total.pools)
        register_gauge("envs", "Envs in open pools.", lambda: resource_tracker.total.envs)
        register_gauge(
            "memory_bytes",
            "Estimated memory of open pools.",
            lambda: resource_tracker.total.memory_bytes,
        )
        register_gauge(
            "workers", "Processes of hosted envs.", lambda: resource_tracker.total.workers
        )
        registry.register(self)

    def count_refusal(self, error: SimyardError) -> None:
        """Count a rejected request, labeled with the class name of `error`."""
        self._refusals.labels(type(error).__name__).inc()

    def collect(self) -> list[Metric]:
        """Convert the step counters into Prometheus metric families."""
        steps = CounterMetricFamily("simyard_env_steps", "Env steps taken.", labels=["env"])
        sent_bytes = CounterMetricFamily(
            "simyard_env_sent_bytes", "Bytes of batches.", labels=["env"]
        )
        seconds = HistogramMetricFamily(
            "simyard_env_step_seconds", "Time to step and encode one batch.", labels=["env"]
        )
        bounds = [*map(str, STEP_BUCKET_SECONDS[:-1]), "+Inf"]
        for env_id, counters in self.step_counters.copy().items():
            with counters.lock:
                steps.add_metric([env_id], counters.step_count)
                sent_bytes.add_metric([env_id], counters.sent_bytes)
                buckets = list(zip(bounds, accumulate(counters.bucket_counts), strict=True))
                seconds.add_metric([env_id], buckets, counters.step_seconds)
        return [steps, sent_bytes, seconds]
