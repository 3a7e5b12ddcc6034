"""Supervises one active run: starts its process, and restarts it after a crash or an outage."""

import logging
import threading
from concurrent.futures import Future
from functools import partial

import tenacity

from simyard.errors import SimyardError, TrainingError, UnreachableError
from simyard.runs import Run
from simyard.store import StorePath
from simyard_learner.config import run_config
from simyard_learner.config.recipe import Recipe
from simyard_learner.service.child_process import ProcessCrashError, call_in_process
from simyard_learner.service.run_process import RunReport, train_run
from simyard_learner.service.run_states import RunEvent, RunState
from simyard_learner.service.run_table import RunTable
from simyard_learner.service.scheduling import Allocation
from simyard_learner.training.runner import ServiceAddresses

RETRY_INTERVAL_SECONDS = 3.0
MAX_CRASH_COUNT = 3

log = logging.getLogger(__name__)


class RunSupervisor:
    """Applies the events of one active run to its entry in `table`.

    `setup_future` reports the outcome of the first setup to a client that waits for it. If that
    setup fails, the run is removed and not retried.
    """

    def __init__(
        self,
        table: RunTable,
        path: str,
        store: StorePath,
        addresses: ServiceAddresses,
        allocation: Allocation,
        setup_future: Future[None] | None,
    ) -> None:
        self.path, self.allocation = path, allocation
        self.name = table[path].run
        self.stop_event = threading.Event()
        self.report: RunReport | None = None  # The latest, while a process is training.
        self._table, self._store, self._addresses = table, store, addresses
        self._setup_future = setup_future
        self._log = logging.LoggerAdapter(log, {"run": self.name})

    def train_with_retry(self) -> bool:
        """Train until the run ends or `stop_event` is set. Return True if it ran to completion."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._is_retryable),
            after=self._record_interruption,
            wait=tenacity.wait_fixed(RETRY_INTERVAL_SECONDS),
            sleep=tenacity.sleep_using_event(self.stop_event),
        )
        return retrying(self._train_once)

    def record_outcome(self, is_complete: bool, error: Exception | None) -> None:
        """Apply the run's last event, given the result or the error of `train_with_retry`."""
        entry = self._table[self.path]
        if error and self._setup_future:
            self._table.remove_entry(self.path)
            self._setup_future.set_exception(error)
            return
        if error:
            unexpected_error = None if isinstance(error, SimyardError) else error
            self._log.error("%s failed: %s", self.name, error, exc_info=unexpected_error)
            self._table.apply_event(self.path, RunEvent.FAIL, error=str(error) or repr(error))
        elif is_complete or (entry.state is RunState.STOPPING and entry.progress >= 1):
            self._table.apply_event(self.path, RunEvent.FINISH, error="")
        else:
            self._table.apply_event(self.path, RunEvent.SUSPEND, error="")
        self._complete_setup()

    def _train_once(self) -> bool:
        if self.stop_event.is_set():
            return False
        config = self._build_run_config()
        self._count_start(max(config.run.list_updates(), default=0))
        train = partial(train_run, config, self._addresses, self.allocation.gpu_index)
        try:
            is_complete = call_in_process(train, self.name, self._record_report, self.stop_event)
        finally:
            self.report = None
        self._table.update_entry(self.path, crash_count=0)
        return is_complete

    def _build_run_config(self) -> run_config.RunConfig:
        entry = self._table[self.path]
        directory = self._store.resolve_inside(entry.path)
        recipe = Recipe.parse(entry.recipe, entry.run)
        if entry.resume:
            return run_config.RunConfig(Run.open(directory), recipe, entry.origin, resume=True)
        return run_config.resume_or_create_run(directory, recipe, entry.origin)

    def _count_start(self, checkpoint_update: int) -> None:
        """Store a crash in advance, since the learner may crash too. A clean exit clears it."""
        entry = self._table[self.path]
        crash_count = entry.crash_count if checkpoint_update == entry.checkpoint_update else 0
        if crash_count >= MAX_CRASH_COUNT:
            last_cause = f" Last cause: {entry.error}." if entry.error else ""
            raise TrainingError(
                f"run {self.name!r} failed: its process or the learner crashed {crash_count} times"
                f" since the checkpoint at update {checkpoint_update} (limit: {MAX_CRASH_COUNT})."
                f"{last_cause} If it ran out of memory, reduce num_envs or rollout_steps."
            )
        self._table.update_entry(
            self.path, checkpoint_update=checkpoint_update, crash_count=crash_count + 1
        )
        self._table.try_write()

    def _record_report(self, report: RunReport) -> None:
        with self._table.condition:
            is_first_report, self.report = self.report is None, report
            self._table.update_entry(self.path, progress=report.progress)
            if is_first_report:
                self._table.apply_event(self.path, RunEvent.READY, has_directory=True, error="")
        if is_first_report:
            self._log.info("training %s from update %d", self.name, report.update)
            self._complete_setup()

    def _complete_setup(self) -> None:
        if self._setup_future:
            self._setup_future.set_result(None)
        self._setup_future = None

    def _is_retryable(self, error: BaseException) -> bool:
        if self._setup_future:
            return False
        is_outage = isinstance(error, UnreachableError) and self._table.is_persistent
        return is_outage or isinstance(error, ProcessCrashError)

    def _record_interruption(self, retry_state: tenacity.RetryCallState) -> None:
        assert retry_state.outcome
        error = retry_state.outcome.exception()
        if isinstance(error, ProcessCrashError):
            self._log.warning("%s crashed: %s", self.name, error)
            self._table.apply_event(self.path, RunEvent.CRASH, error=str(error))
            return
        if self._table[self.path].state is not RunState.WAITING:
            self._log.warning("%s waits: %s", self.name, error)
        self._table.apply_event(self.path, RunEvent.OUTAGE, error=str(error), crash_count=0)
