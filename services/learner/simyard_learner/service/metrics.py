"""The learner's Prometheus metrics. They cover only the active runs, which bounds the labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from simyard_learner.service.run_process import RunReport
from simyard_learner.service.scheduling import Allocation
from simyard_learner.training.runner import Runner

_PREFIX = "simyard_learner_"
_METRIC_GROUPS = {
    "episodes": "Mean of each metric over recent episodes.",
    "loss": "Mean of each loss over recent updates.",
    "policy": "Diagnostics that the policy reports.",
}


@dataclass(frozen=True)
class QueueSnapshot:
    """The state of a run queue at one scrape."""

    reports: Mapping[str, RunReport]  # Of the runs that are training, by their `run` label.
    queued_count: int = 0
    waiting_count: int = 0
    allocations: Sequence[Allocation] = ()


class QueueMetrics(Collector):
    """A Prometheus collector that calls `take_snapshot` at each scrape."""

    def __init__(self, take_snapshot: Callable[[], QueueSnapshot]) -> None:
        self._take_snapshot = take_snapshot

    def collect(self) -> Iterator[Metric]:
        """Yield the queue's gauges, and the latest metrics of each run that is training."""
        snapshot = self._take_snapshot()
        core_count = sum(allocation.thread_count for allocation in snapshot.allocations)
        memory_bytes = sum(allocation.memory_bytes for allocation in snapshot.allocations)
        for name, help_text, value in (
            ("training", "Runs that are training.", len(snapshot.reports)),
            ("queued", "Runs that are queued.", snapshot.queued_count),
            ("waiting", "Runs that wait for a service or the store.", snapshot.waiting_count),
            ("reserved_cores", "Cores that the active runs reserve.", core_count),
            ("reserved_memory_bytes", "Memory that the active runs reserve.", memory_bytes),
        ):
            yield GaugeMetricFamily(_PREFIX + name, help_text, value)
        if snapshot.reports:
            yield from _collect_run_metrics(snapshot.reports)


class LearnerMetrics(QueueMetrics):
    """The same metrics for `simyard train`, which reads its one `runner` in process."""

    def __init__(self) -> None:
        super().__init__(self._read_runner)
        self.runner: Runner | None = None

    def _read_runner(self) -> QueueSnapshot:
        # Prometheus treats an empty label as absent.
        return QueueSnapshot({"": RunReport.from_runner(self.runner)} if self.runner else {})


def _collect_run_metrics(reports: Mapping[str, RunReport]) -> list[Metric]:
    def create_gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(_PREFIX + name, help_text, labels=["run", *labels])

    progress = create_gauge("progress", "Fraction of the training budget used.")
    updates = create_gauge("updates", "Updates in the run.")
    steps = create_gauge("steps", "Env steps in the run.")
    throughput = create_gauge("steps_per_second", "Recent env steps per second.")
    scores = create_gauge(
        "merit",
        "Selection metric of the best and the last scored checkpoint; higher is better.",
        "checkpoint",
    )
    groups = {
        group: create_gauge(group, help_text, "name") for group, help_text in _METRIC_GROUPS.items()
    }
    for run, report in reports.items():
        progress.add_metric([run], report.progress)
        updates.add_metric([run], report.update)
        steps.add_metric([run], report.steps)
        throughput.add_metric([run], report.latest_metrics.get("steps_per_second", 0))
        for checkpoint, score in (("best", report.best_score), ("last", report.last_score)):
            if score is not None:
                scores.add_metric([run, checkpoint], score)
        for key, value in report.latest_metrics.items():
            group, _, name = key.partition("/")
            if group in groups:
                groups[group].add_metric([run, name], value)
    return [progress, updates, steps, throughput, scores, *groups.values()]
