"""The entries of the run queue, in memory and in the queue file."""

import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypedDict, Unpack

from simyard.errors import SimyardError
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from simyard_learner.service.run_states import (
    ACTIVE_STATES,
    FINAL_STATES,
    RunEvent,
    RunState,
    get_next_state,
)

MAX_ENDED_RUNS = 200


class EntryChanges(TypedDict, total=False):
    """The fields of a `QueuedRun` that a caller may change. Only an event changes `state`."""

    recipe: dict[str, Any]
    has_directory: bool
    progress: float
    error: str
    checkpoint_update: int
    crash_count: int


class RunTable:
    """A thread-safe table of immutable entries, keyed by path.

    Open runs are in submission order, and ended runs in the order in which they ended. Hold
    `condition` to make several calls atomic; it is notified after every change. The methods that
    write must be called without it, because the store can be slow.
    """

    def __init__(self, queue_store: RunQueueStore | None) -> None:
        """Load the entries of `queue_store`, and suspend the runs that were active."""
        self.condition = threading.Condition()
        self.has_failed_write = False
        self._queue_store = queue_store
        self._write_lock = threading.Lock()
        stored_entries = queue_store.read() if queue_store else []
        self._entries = {entry.path: entry for entry in stored_entries}
        for entry in self.list_entries(ACTIVE_STATES):
            self.apply_event(entry.path, RunEvent.SUSPEND)

    @property
    def is_persistent(self) -> bool:
        """Whether the entries survive a restart of the learner."""
        return self._queue_store is not None

    def __getitem__(self, path: str) -> QueuedRun:
        with self.condition:
            return self._entries[path]

    def find_entry(self, path: str) -> QueuedRun | None:
        """Return the entry at `path`, if there is one."""
        with self.condition:
            return self._entries.get(path)

    def list_entries(self, states: Collection[RunState] = tuple(RunState)) -> list[QueuedRun]:
        """Return the entries that are in one of `states`, in order."""
        with self.condition:
            return [entry for entry in self._entries.values() if entry.state in states]

    def append_entry(self, entry: QueuedRun) -> None:
        """Write the table with `entry` at its end, replacing any entry at that path.

        If the write raises an error, the table is unchanged.
        """
        with self._write_lock:
            if self._queue_store:
                others = [other for other in self.list_entries() if other.path != entry.path]
                self._queue_store.write([*others, entry])
            with self.condition:
                self.remove_entry(entry.path)
                self._entries[entry.path] = entry

    def remove_entry(self, path: str) -> None:
        """Remove the entry at `path`, if there is one."""
        with self.condition:
            self._entries.pop(path, None)
            self.condition.notify_all()

    def update_entry(self, path: str, **changes: Unpack[EntryChanges]) -> None:
        """Change fields of the entry at `path`."""
        with self.condition:
            self._entries[path] = self._entries[path].model_copy(update=changes)
            self.condition.notify_all()

    def apply_event(self, path: str, event: RunEvent, **changes: Unpack[EntryChanges]) -> None:
        """Apply `event` and `changes` to the entry at `path`. This is the only state change.

        Only the MAX_ENDED_RUNS runs that ended last are kept.
        """
        with self.condition:
            state = get_next_state(self._entries[path].state, event)
            self._entries[path] = self._entries[path].model_copy(update={"state": state})
            self.update_entry(path, **changes)
            if state in FINAL_STATES:
                self.update_entry(path, recipe={})
                self._entries[path] = self._entries.pop(path)  # Move it to the end.
                for expired in self.list_entries(FINAL_STATES)[:-MAX_ENDED_RUNS]:
                    self.remove_entry(expired.path)

    def try_write(self) -> bool:
        """Write the table to the queue file, and return whether that succeeded."""
        with self._write_lock:
            is_written = False
            with suppress(SimyardError):
                if self._queue_store:
                    self._queue_store.write(self.list_entries())
                is_written = True
            with self.condition:
                self.has_failed_write = not is_written
                self.condition.notify_all()
        return is_written
