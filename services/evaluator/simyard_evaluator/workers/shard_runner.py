"""Runs one attempt at a leased shard, renewing the lease and enforcing the time limit."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from simyard import evaluation
from simyard.errors import SimyardError, StoreError, UnreachableError
from simyard.evaluation.replays import Replay
from simyard.plugins import convert_plugin_exception
from simyard.specs import Array
from simyard.store import StorePath
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.jobs.shard_leases import ShardLease, ShardLeaseManager
from simyard_evaluator.jobs.submission import load_pinned_target, migrate_stored_request

RENEWALS_PER_LEASE = 4
MAX_RENEWAL_INTERVAL_SECONDS = 2.0  # bounds the delay in detecting a cancellation
STOP_GRACE_SECONDS = 10.0  # how long the current step may take before the process exits

log = logging.getLogger(__name__)


class _StoppedError(Exception):
    """Interrupts an evaluation whose lease was lost or whose time limit has passed."""


class ShardRunner:
    """One attempt to evaluate the shard of `lease`."""

    def __init__(
        self,
        lease_manager: ShardLeaseManager,
        lease: ShardLease,
        store: StorePath,
        settings: QueueSettings,
    ) -> None:
        self._lease_manager, self._lease, self._store = lease_manager, lease, store
        self._lease_seconds = settings.lease_seconds
        self._request = Request.model_validate(lease.job.request)
        self._stop_requested, self._finished = threading.Event(), threading.Event()

    def run(self) -> None:
        """Evaluate the shard and store its result or error, unless it is stopped first."""
        threading.Thread(target=self._monitor_lease, daemon=True).start()
        try:
            store_outcome = self._evaluate_shard()
            # After a database outage of one lease period, the shard is run again anyway.
            call_with_retry(store_outcome, self._lease_seconds)
        except _StoppedError:
            pass
        finally:
            self._finished.set()

    def _evaluate_shard(self) -> Callable[[], bool]:
        """Run the episodes, and return a function that stores their result or error."""
        lease_manager, lease, request = self._lease_manager, self._lease, self._request
        try:
            request = migrate_stored_request(self._store, request, lease.job.pin_name)
            eval_target = load_pinned_target(
                self._store, request, lease.job.pin_name, lease.job.opponent_pin_name
            )
            eval_config = request.trial.select_shard(
                lease.shard.episode_offset, lease.shard.episode_count
            )
            episode_metrics = evaluation.collect_episode_metrics(
                eval_target, eval_config, self._raise_if_stopped
            )
            should_record = request.record and lease.shard.episode_offset == 0
            replay = (
                Replay.record(eval_target, eval_config).model_dump_json() if should_record else None
            )
        except _StoppedError:
            raise
        except StoreError as error:  # a read error may be transient
            return partial(lease_manager.schedule_retry, lease, str(error))
        except SimyardError as error:
            return partial(lease_manager.fail_job, lease, str(error))
        except Exception as error:
            log.exception("job %d crashed", lease.job.id)
            plugin_error = convert_plugin_exception(error)
            if plugin_error:
                return partial(lease_manager.fail_job, lease, str(plugin_error))
            return partial(
                lease_manager.schedule_retry,
                lease,
                f"{type(error).__name__}: {error}",
            )

        def format_result(metrics: dict[str, Array]) -> str:
            result = evaluation.summarize_episodes(eval_target, request.trial, metrics)
            return result.model_dump_json()

        return partial(
            lease_manager.complete_shard,
            lease,
            episode_metrics,
            replay,
            format_result,
            eval_target.spec.version,
        )

    def _raise_if_stopped(self, _: int) -> None:
        if self._stop_requested.is_set():
            raise _StoppedError

    def _monitor_lease(self) -> None:
        """Renew the lease, and stop the evaluation if it is lost or the time limit passes."""
        time_limit = self._request.time_limit
        deadline = time.monotonic() + time_limit
        renewal_interval = min(
            self._lease_seconds / RENEWALS_PER_LEASE, MAX_RENEWAL_INTERVAL_SECONDS
        )
        while not self._finished.wait(max(0, min(renewal_interval, deadline - time.monotonic()))):
            with suppress(UnreachableError):
                if time.monotonic() >= deadline:
                    self._stop_requested.set()
                    self._lease_manager.schedule_retry(
                        self._lease, f"a shard exceeded its time limit of {time_limit:g} seconds"
                    )
                elif not self._lease_manager.renew_lease(self._lease):
                    self._stop_requested.set()
            if self._stop_requested.is_set() and not self._finished.wait(STOP_GRACE_SECONDS):
                os._exit(1)  # Celery starts a replacement process
