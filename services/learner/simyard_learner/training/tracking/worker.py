"""The process of one tracker, which `TrackerProcess` starts with the name of a logger class.

Standard input carries JSON lines: a `TrackedRun`, any number of `ScalarsMessage`, and the outcome.
Standard output carries one line for each thing that the user should know.
"""

import json
import os
import pkgutil
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from simyard_learner.training.tracking.base import CLOSE_TIMEOUT_SECONDS, Logger, TrackedRun


class _Reporter:
    """Writes lines for the user. Each type of exception is reported once."""

    def __init__(self, pipe: TextIO) -> None:
        self._pipe = pipe
        self._reported_types: set[type[Exception]] = set()

    def report(self, message: str) -> None:
        with suppress(BrokenPipeError):
            print(" ".join(message.split())[:1000], file=self._pipe, flush=True)

    @contextmanager
    def report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) not in self._reported_types:
                self._reported_types.add(type(error))
                self.report(f"failed, and training is unaffected: {type(error).__name__}: {error}")


def run_worker(class_name: str) -> None:
    """Forward the messages on standard input to a new logger of the class `class_name`."""
    reporter = _Reporter(os.fdopen(os.dup(1), "w", encoding="utf-8"))
    os.dup2(2, 1)  # A tracker's own output must not reach the pipe.
    lines = queue.SimpleQueue[str]()
    threading.Thread(target=_read_lines, args=(lines,), daemon=True).start()
    with reporter.report_failure():
        run = TrackedRun.model_validate_json(lines.get())
        logger: Logger = pkgutil.resolve_name(class_name)(run, reporter.report)
        message = json.loads(lines.get())
        while isinstance(message, list):
            with reporter.report_failure():
                logger.add_scalars(*message)
                if lines.empty():
                    logger.save()
            message = json.loads(lines.get())
        logger.close(message)


def _read_lines(lines: queue.SimpleQueue[str]) -> None:
    """Queue the input, and limit how long this process outlives its end."""
    # Not sys.stdin, whose lock a daemon thread must not hold when the interpreter exits.
    with os.fdopen(os.dup(0), encoding="utf-8") as pipe:
        for line in pipe:
            lines.put(line)
    lines.put(json.dumps("failed"))  # applies only if the trainer died before it sent an outcome
    time.sleep(2 * CLOSE_TIMEOUT_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process leads a group of its own


if __name__ == "__main__":
    run_worker(sys.argv[1])
