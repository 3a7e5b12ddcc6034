"""A logger that forwards to a tracker in a child process, which can neither block nor crash it."""

import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from simyard_learner.training.tracking.base import (
    CLOSE_TIMEOUT_SECONDS,
    TRACKERS,
    RunOutcome,
    ScalarsMessage,
    TrackedRun,
)

log = logging.getLogger(__name__)


class TrackerProcess:
    """Sends JSON lines to `tracking.worker`, and logs the lines that it answers as warnings."""

    def __init__(self, tracker_name: str, run: TrackedRun) -> None:
        self._name = tracker_name
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", TRACKERS[tracker_name]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # Ctrl-C reaches only the trainer, which closes this logger
        )
        self._lines = queue.SimpleQueue[str | None]()
        self._lines.put(run.model_dump_json())
        self._has_timed_out = False
        threading.Thread(target=self._write_lines, daemon=True).start()
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Queue `scalars` for the tracker, without waiting for it."""
        self._lines.put(json.dumps(ScalarsMessage(dict(scalars), step)))

    def save(self) -> None:
        """Do nothing, because the worker delivers its rows as soon as it can."""

    def close(self, outcome: RunOutcome) -> None:
        """End the tracked run, and kill the worker if that takes over CLOSE_TIMEOUT_SECONDS."""
        self._lines.put(json.dumps(outcome))
        self._lines.put(None)
        self._reader.join(CLOSE_TIMEOUT_SECONDS)
        if self._reader.is_alive():
            self._has_timed_out = True
            log.warning(
                "%s: did not finish within %g seconds, so its copy of the curves may be incomplete",
                self._name,
                CLOSE_TIMEOUT_SECONDS,
            )
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _write_lines(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            for line in iter(self._lines.get, None):
                print(line, file=pipe, flush=True)

    def _read_reports(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                log.warning("%s: %s", self._name, line.rstrip())
        status = self._process.wait()
        if status and not self._has_timed_out:
            log.warning("%s: exited with status %d; training is unaffected", self._name, status)
