"""The code that runs in the process of an active run."""

import threading
from dataclasses import dataclass
from typing import Self

import torch

from simyard.runs import Row
from simyard_learner.config.run_config import RunConfig
from simyard_learner.service.child_process import ParentChannel
from simyard_learner.training.api import open_runner
from simyard_learner.training.runner import Runner, ServiceAddresses

REPORT_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class RunReport:
    """A snapshot of a run's progress, for its status and its Prometheus metrics."""

    progress: float
    update: int
    steps: int
    latest_metrics: Row
    best_score: float | None  # The selection score of the best scored checkpoint.
    last_score: float | None

    @classmethod
    def from_runner(cls, runner: Runner) -> Self:
        """Take a snapshot of `runner`, which may be training in another thread."""
        trainer, scores = runner.trainer, list(runner.selection_scores)
        return cls(
            trainer.progress,
            trainer.update,
            trainer.steps,
            dict(runner.latest_metrics),
            max(scores, default=None),
            scores[-1] if scores else None,
        )


def train_run(
    config: RunConfig, addresses: ServiceAddresses, gpu_index: int | None, channel: ParentChannel
) -> bool:
    """Train until the budget is used or a stop is requested. Return True if there was no request.

    A `RunReport` is sent after the setup, then every REPORT_INTERVAL_SECONDS, and at the end.
    """
    if gpu_index is not None:
        torch.cuda.set_device(gpu_index)
    with open_runner(config, addresses) as runner:
        done_event = threading.Event()

        def send_report() -> None:
            channel.send_message("report", RunReport.from_runner(runner))

        def send_periodic_reports() -> None:
            while not done_event.wait(REPORT_INTERVAL_SECONDS):
                send_report()

        send_report()
        reporter = threading.Thread(target=send_periodic_reports)
        reporter.start()
        try:
            runner.run(channel.stop_event)
        finally:
            done_event.set()
            reporter.join()
            send_report()
    return not channel.stop_event.is_set()
