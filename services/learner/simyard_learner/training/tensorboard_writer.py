"""Writes TensorBoard event files to the run store.

torch's SummaryWriter is unsuitable: it needs a local disk, and it raises write errors, such as a
full disk, in a background thread.
"""

import io
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from simyard.store import StorePath
from simyard_learner.training.tracking.base import RunOutcome


class TensorBoardWriter:
    """Writes one event file in `directory`."""

    def __init__(self, directory: StorePath, first_step: int) -> None:
        """Create the file. TensorBoard discards earlier files' events from `first_step` on."""
        directory.create_directory()
        self._file = directory / f"events.out.tfevents.{time.time():.6f}"
        # A remote file cannot be appended to, so its entire content stays in this buffer.
        self._buffer = io.BytesIO()
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Record `scalars` at the env step count `step`."""
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def save(self) -> None:
        """Upload the buffer if the file is remote. A local file is already up to date."""
        if not self._file.local:
            self._file.write(self._buffer.getvalue())

    def close(self, outcome: RunOutcome) -> None:
        """Do nothing, because no file stays open."""

    def _write_event(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields)
        RecordWriter(self._buffer).write(event.SerializeToString())
        if self._file.local:
            buffer, self._buffer = self._buffer, io.BytesIO()
            self._file.append(buffer.getvalue())
