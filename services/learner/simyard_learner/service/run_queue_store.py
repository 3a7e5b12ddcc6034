"""Persists a learner's run queue in the run store, so that it survives a restart."""

import hashlib
import itertools
import re
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
from pydantic import BaseModel

from simyard.errors import OptionError, StoreError, StoreUnreachableError
from simyard.runs import LEARNER_DIRECTORY
from simyard.store import StorePath
from simyard.store.migrations import FORMAT
from simyard.store.records import read_record, write_record
from simyard_learner.service.run_states import RunState


class QueuedRun(BaseModel, frozen=True):
    """One entry of the run queue. The field names are keys of the queue file."""

    run: str  # The name that the client gave.
    path: str  # The normalized path, relative to the store's root.
    state: RunState = RunState.QUEUED
    origin: str
    recipe: dict[str, Any]  # All settings, with the allocated `threads`. Cleared when the run ends.
    resume: bool
    host_bytes: int | None = None  # The estimated host memory. Without one, the run trains alone.
    max_threads: int = 1  # The most threads that it can use, if the recipe sets no `threads`.
    has_directory: bool = False  # Whether a process has completed the setup of this entry.
    progress: float = 0
    error: str = ""
    checkpoint_update: int = 0  # The update of the last checkpoint when the run was last started.
    crash_count: int = 0  # Starts from that checkpoint that did not end cleanly.


class _QueueRecord(BaseModel):
    """The content of the queue file."""

    format: int
    runs: list[QueuedRun]


class RunQueueStore:
    """The queue file of one learner, locked for the lifetime of the process."""

    def __init__(self, store: StorePath, name: str | None) -> None:
        """Lock the queue file of the learner `name`.

        `name` defaults to the host name, with a numeric suffix if another learner has locked that.
        """
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise OptionError(
                f"a learner's name must be 1 to 100 letters, digits, '.', '_' or '-', not {name!r}"
            )
        host_name = socket.gethostname()
        default_names = itertools.chain(
            [host_name], (f"{host_name}-{number}" for number in itertools.count(2))
        )
        for self.name in [name] if name else default_names:
            self._file = store / LEARNER_DIRECTORY / f"{self.name}.json"
            if self._try_lock():
                return
        raise StoreError(f"another learner named {name} is serving {store}")

    def read(self) -> list[QueuedRun]:
        """Return the stored entries, or an empty list if the file does not exist."""
        if not self._file.is_file():
            return []
        try:
            return read_record(self._file, _QueueRecord, kind="run_queue").runs
        except StoreUnreachableError:
            raise
        except StoreError as error:
            raise StoreError(f"{error}; deleting it discards the learner's queue") from None

    def write(self, entries: Sequence[QueuedRun]) -> None:
        """Replace the stored entries with `entries`."""
        record = _QueueRecord(format=FORMAT, runs=list(entries))
        write_record(self._file, record.model_dump())

    def _try_lock(self) -> bool:
        """Try to lock the queue file until the process exits, and return whether that succeeded.

        A remote store has no locks, so there the lock excludes only learners on this machine.
        """
        digest = hashlib.sha256(str(self._file).encode()).hexdigest()[:16]
        path = self._file.local or Path(tempfile.gettempdir(), f"simyard-learner-{digest}")
        self._file_lock = filelock.FileLock(f"{path}.lock")
        try:
            self._file_lock.acquire(0)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise StoreError(f"cannot write to {path.parent}: {error.strerror}") from None
        return True
