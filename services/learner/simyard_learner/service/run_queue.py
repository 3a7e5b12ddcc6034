"""The learner's run queue: the active runs, a bounded queue, and the most recently ended runs."""

import posixpath
import threading
from concurrent.futures import Future
from pathlib import PurePosixPath

import tenacity

from simyard.config.limits import MEGABYTE
from simyard.errors import LimitError, NotFoundError, OptionError, StoreError
from simyard.runs import Run
from simyard.store import StorePath
from simyard.v1 import learner_pb2 as pb
from simyard_learner.config.run_config import RunConfig
from simyard_learner.service.metrics import QueueSnapshot
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from simyard_learner.service.run_states import ACTIVE_STATES, FINAL_STATES, RunEvent, RunState
from simyard_learner.service.run_status import build_entry_status, read_stored_status
from simyard_learner.service.run_supervisor import RETRY_INTERVAL_SECONDS, RunSupervisor
from simyard_learner.service.run_table import RunTable
from simyard_learner.service.scheduling import (
    Allocation,
    Capacity,
    Demand,
    ResourceEstimate,
    allocate_resources,
)
from simyard_learner.training.runner import ServiceAddresses

# The private memory of a run's process, in addition to the estimate for its recipe.
PROCESS_OVERHEAD_BYTES = 256 * MEGABYTE
_OPEN_STATES = ACTIVE_STATES | {RunState.QUEUED}
_MINIMUM_DEMAND = Demand()
_ONE_RUN_CAPACITY = Capacity()


class RunQueue:
    """Starts runs in order, each in its own process, as many at once as `capacity` allows.

    `process_runs` needs a dedicated thread. The other public methods are thread-safe.

    With a `queue_store`, a run survives a restart of the learner and an outage of a service or the
    store. Without one, a restart stops the run and an outage fails it.
    """

    def __init__(
        self,
        store: StorePath,
        addresses: ServiceAddresses,
        queue_store: RunQueueStore | None,
        max_queued: int,
        capacity: Capacity = _ONE_RUN_CAPACITY,
    ) -> None:
        self._store = store.resolve_inside(".")
        self._addresses = addresses
        self._max_queued, self._capacity = max_queued, capacity
        self._table = RunTable(queue_store)
        self._condition = self._table.condition  # It also guards the two dictionaries below.
        self._supervisors: dict[str, RunSupervisor] = {}  # Of the active runs, by path.
        self._setup_futures: dict[str, Future[None]] = {}  # Of runs being added, by path.
        self._admission_lock = threading.Lock()  # Makes checking and adding a run atomic.
        self._close_event = threading.Event()

    def check_admission(
        self, directory: StorePath, allow_queuing: bool, demand: Demand = _MINIMUM_DEMAND
    ) -> bool:
        """Raise an error unless a run in `directory` can be added. Return whether it must queue."""
        with self._condition:
            open_entries = self._table.list_entries(_OPEN_STATES)
            queued_count = len(self._table.list_entries({RunState.QUEUED}))
            startable_count = len(self._plan_allocations(demand))
        must_queue = startable_count <= queued_count
        if self._close_event.is_set():
            raise LimitError("the learner is shutting down")
        if must_queue and not allow_queuing:
            names = ", ".join(repr(entry.run) for entry in open_entries)
            raise LimitError(
                "the learner has no free cores, memory or GPU for this run;"
                f" set `queue` to wait for the runs {names:.500}"
            )
        path = PurePosixPath(self._get_relative_path(directory))
        # A queued run has no directory yet, so the store cannot detect these conflicts.
        for entry in open_entries:
            if path == PurePosixPath(entry.path):
                raise StoreError(f"{directory} is already active or queued on this learner")
            if path.is_relative_to(entry.path) or PurePosixPath(entry.path).is_relative_to(path):
                raise OptionError(
                    f"run {str(path)!r} would contain or lie inside the run {entry.path!r};"
                    " choose another name"
                )
        if must_queue and queued_count - startable_count >= self._max_queued:
            raise LimitError(f"the queue is at its limit max_queued = {self._max_queued}")
        return must_queue

    def add_run(
        self, name: str, config: RunConfig, estimate: ResourceEstimate, allow_queuing: bool
    ) -> None:
        """Add a run, which needs the resources of `estimate`.

        If it starts immediately, block until its envs are open, and raise any error from its setup.
        """
        entry = QueuedRun(
            run=name,
            path=self._get_relative_path(config.run.directory),
            origin=config.origin,
            recipe=config.recipe.model_dump(),
            resume=config.resume,
            host_bytes=estimate.host_bytes,
            max_threads=estimate.max_threads,
        )
        setup_future = Future[None]()
        with self._admission_lock:
            self.check_admission(config.run.directory, allow_queuing, self._get_demand(entry))
            with self._condition:
                self._setup_futures[entry.path] = setup_future
            try:
                self._table.append_entry(entry)
            finally:
                with self._condition:
                    self._start_queued_runs()  # This takes the future if the run starts.
                    is_queued = self._setup_futures.pop(entry.path, None) is not None
        if not is_queued:
            setup_future.result()

    def stop_run(self, directory: StorePath) -> None:
        """Stop or dequeue the run in `directory`. For an active run, wait for its checkpoint."""
        path = self._get_relative_path(directory)
        with self._condition:
            entry = self._table.find_entry(path)
            if entry is None or entry.state in FINAL_STATES:
                return
            self._table.apply_event(path, RunEvent.STOP)
            supervisor = self._supervisors.get(path)
            if supervisor:
                supervisor.stop_event.set()
                self._condition.wait_for(lambda: self._supervisors.get(path) is not supervisor)
            self._start_queued_runs()
        self._table.try_write()

    def close(self) -> None:
        """Make `process_runs` return once every active run has saved a checkpoint."""
        with self._condition:
            self._close_event.set()
            for path, supervisor in self._supervisors.items():
                if not self._table.is_persistent:  # No later learner will resume it.
                    self._table.apply_event(path, RunEvent.STOP)
                supervisor.stop_event.set()
            self._condition.notify_all()

    def list_statuses(self) -> list[pb.RunStatus]:
        """Return the active and queued runs in order, then the ended runs, newest first."""
        with self._condition:
            entries = self._table.list_entries(_OPEN_STATES)
            entries += reversed(self._table.list_entries(FINAL_STATES))
            return [self._build_status(entry.run, entry) for entry in entries]

    def get_status(self, name: str) -> pb.RunStatus:
        """Return the status of the run `name`, which may be any run in the store.

        An ended run's status is read from the store, because another process may have resumed it.
        """
        directory = self._store.resolve_inside(name)
        with self._condition:
            entry = self._table.find_entry(self._get_relative_path(directory))
            if entry and entry.state in _OPEN_STATES:
                return self._build_status(name, entry)
        try:
            run = Run.open(directory)
        except NotFoundError:
            if entry and not entry.has_directory:
                return build_entry_status(name, entry, None)
            raise
        return read_stored_status(name, run, entry)

    def take_snapshot(self) -> QueueSnapshot:
        """Return the values of the learner's Prometheus metrics."""
        with self._condition:
            supervisors = list(self._supervisors.values())
            reports = {supervisor.path: supervisor.report for supervisor in supervisors}
            return QueueSnapshot(
                reports={path: report for path, report in reports.items() if report},
                queued_count=len(self._table.list_entries({RunState.QUEUED})),
                waiting_count=len(self._table.list_entries({RunState.WAITING})),
                allocations=[supervisor.allocation for supervisor in supervisors],
            )

    def process_runs(self) -> None:
        """Start the stored runs, and retry failed writes of the queue until `close` is called."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(
                lambda is_written: not (is_written or self._close_event.is_set())
            ),
            wait=tenacity.wait_fixed(RETRY_INTERVAL_SECONDS),
            sleep=tenacity.sleep_using_event(self._close_event),
        )
        with self._condition:
            self._start_queued_runs()
        while self._wait_for_failed_write():
            retrying(self._table.try_write)
        with self._condition:
            self._condition.wait_for(lambda: not self._supervisors)
        self._table.try_write()

    def _wait_for_failed_write(self) -> bool:
        """Return True once a write has failed, or False once `close` has been called."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._table.has_failed_write or self._close_event.is_set()
            )
        return not self._close_event.is_set()

    def _start_queued_runs(self) -> None:
        """Start the queued runs that fit. Call this with `_condition` held, after each change."""
        if self._close_event.is_set():
            return
        queued_entries = self._table.list_entries({RunState.QUEUED})
        for entry, allocation in zip(queued_entries, self._plan_allocations(), strict=False):
            # The recipe records the thread count, which an exact resume depends on.
            recipe = entry.recipe | {"threads": allocation.thread_count}
            self._table.apply_event(entry.path, RunEvent.ALLOCATE, recipe=recipe)
            setup_future = self._setup_futures.pop(entry.path, None)
            supervisor = self._supervisors[entry.path] = RunSupervisor(
                self._table, entry.path, self._store, self._addresses, allocation, setup_future
            )
            threading.Thread(target=self._execute_run, args=(supervisor,)).start()

    def _execute_run(self, supervisor: RunSupervisor) -> None:
        """Train an active run, record how it ended, and start the runs that then fit."""
        is_complete, failure = False, None
        try:
            is_complete = supervisor.train_with_retry()
        except Exception as error:
            failure = error
        with self._condition:
            del self._supervisors[supervisor.path]
            supervisor.record_outcome(is_complete, failure)
            self._start_queued_runs()
        self._table.try_write()

    def _plan_allocations(self, *new_demands: Demand) -> list[Allocation]:
        """Return allocations for those of the queued runs and `new_demands` that can start now."""
        active = [supervisor.allocation for supervisor in self._supervisors.values()]
        demands = map(self._get_demand, self._table.list_entries({RunState.QUEUED}))
        return allocate_resources(self._capacity, active, [*demands, *new_demands])

    def _get_demand(self, entry: QueuedRun) -> Demand:
        if entry.host_bytes is None:
            memory_bytes = self._capacity.memory_bytes
        else:
            memory_bytes = entry.host_bytes + PROCESS_OVERHEAD_BYTES
        thread_count, device = entry.recipe.get("threads"), entry.recipe.get("device", "auto")
        return Demand(thread_count, memory_bytes, device, entry.max_threads)

    def _build_status(self, name: str, entry: QueuedRun) -> pb.RunStatus:
        supervisor = self._supervisors.get(entry.path)
        return build_entry_status(name, entry, supervisor.report if supervisor else None)

    def _get_relative_path(self, directory: StorePath) -> str:
        return posixpath.relpath(directory.path, self._store.path)
