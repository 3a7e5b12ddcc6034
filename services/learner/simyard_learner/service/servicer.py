"""Implements LearnerService (protos/simyard/v1/learner.proto), and hosts PolicyService."""

import asyncio
import posixpath
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import grpc

from simyard import targets
from simyard.config.limits import MEGABYTE
from simyard.errors import OptionError
from simyard.runs import Run
from simyard.store import StorePath
from simyard.v1 import learner_pb2 as pb
from simyard.v1 import learner_pb2_grpc, policy_pb2_grpc
from simyard.wire.objects import read_object
from simyard.wire.serving import Service
from simyard.wire.status import Context, reports_errors
from simyard.wire.watching import stream_changes
from simyard_learner.config import run_config
from simyard_learner.service.child_process import start_fork_server
from simyard_learner.service.dry_run import execute_dry_run
from simyard_learner.service.limits import Limits
from simyard_learner.service.metrics import QueueMetrics
from simyard_learner.service.policy_servicer import PolicyService
from simyard_learner.service.run_curves import read_curves
from simyard_learner.service.run_queue import RunQueue
from simyard_learner.service.run_queue_store import RunQueueStore
from simyard_learner.training.inputs import read_training_inputs
from simyard_learner.training.runner import ServiceAddresses

WATCH_INTERVAL_SECONDS = 0.25
# In addition to one thread per stream. Starting or stopping a run blocks a thread for a long time.
RPC_THREAD_COUNT = 32
UNFINISHED_STATES = (pb.RUN_STATE_QUEUED, pb.RUN_STATE_RUNNING)


class LearnerService(Service, learner_pb2_grpc.LearnerServiceServicer):
    """Validates clients' requests and forwards them to the `RunQueue`."""

    title = "learner"
    names = (pb.DESCRIPTOR.services_by_name["LearnerService"].full_name, PolicyService.name)

    def __init__(
        self,
        store: StorePath,
        addresses: ServiceAddresses,
        limits: Limits,
        queue_store: RunQueueStore | None,
        store_is_run: bool = False,
    ) -> None:
        """`store_is_run` allows the run name ".". The demo needs it, since its store is its run."""
        super().__init__()
        self._store_is_run = store_is_run
        self.max_request_bytes = (limits.max_batch_mb + 1) * MEGABYTE
        self._store, self._limits = store.resolve_inside("."), limits
        addresses = replace(addresses, resolve_path=store.resolve_inside)
        self._capacity = limits.compute_capacity()
        self._run_queue = RunQueue(store, addresses, queue_store, limits.max_queued, self._capacity)
        self._policy_service = PolicyService(store, limits, self.metrics)
        self._queue_executor = ThreadPoolExecutor(1)
        self.metrics.register(QueueMetrics(self._run_queue.take_snapshot))

    def add_to_server(self, server: grpc.aio.Server) -> None:
        """Register both servicers with `server`, and size the event loop's thread pool."""
        executor = ThreadPoolExecutor(self._limits.max_streams + RPC_THREAD_COUNT)
        asyncio.get_running_loop().set_default_executor(executor)
        learner_pb2_grpc.add_LearnerServiceServicer_to_server(self, server)
        policy_pb2_grpc.add_PolicyServiceServicer_to_server(self._policy_service, server)

    async def run_background_tasks(self) -> None:
        """Process the run queue on its own thread until the service stops."""
        start_fork_server()
        await asyncio.wrap_future(self._queue_executor.submit(self._run_queue.process_runs))

    async def drain(self) -> None:
        """Stop the active runs, and wait until their checkpoints are saved."""
        self._run_queue.close()
        # The executor has one thread, so this no-op completes only after `process_runs` returns.
        await asyncio.wrap_future(self._queue_executor.submit(lambda: None))

    @reports_errors
    async def StartRun(self, request: pb.StartRunRequest, context: Context) -> pb.RunStatus:
        """Validate the request, then start or queue the run."""
        return await asyncio.to_thread(self._start_run, request)

    @reports_errors
    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.RunStatus:
        """Return a run's status, with its training inputs and curves if they are requested."""
        status = await asyncio.to_thread(self._run_queue.get_status, request.run)
        if request.include_inputs and status.recipe_digest:
            run = Run(self._store.resolve_inside(request.run))
            inputs = await asyncio.to_thread(read_training_inputs, run)
            status.MergeFrom(pb.RunStatus(inputs=inputs))
        if request.curve_metrics:
            run = Run(self._store.resolve_inside(request.run))
            status.MergeFrom(await asyncio.to_thread(read_curves, run, request.curve_metrics))
        return status

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        """Return the status of the active, queued and recently ended runs."""
        return pb.ListRunsResponse(runs=self._run_queue.list_statuses())

    async def WatchRun(
        self, request: pb.WatchRunRequest, context: Context
    ) -> AsyncIterator[pb.RunStatus]:
        """Yield a run's status whenever it changes, until the run ends."""
        async for status in stream_changes(
            lambda: self._run_queue.get_status(request.run),
            lambda status: status.state not in UNFINISHED_STATES,
            WATCH_INTERVAL_SECONDS,
            context,
        ):
            yield status

    @reports_errors
    async def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.RunStatus:
        """Stop or dequeue a run, and return its status."""
        await asyncio.to_thread(self._run_queue.stop_run, self._store.resolve_inside(request.run))
        return await asyncio.to_thread(self._run_queue.get_status, request.run)

    @reports_errors
    async def CheckRun(self, request: pb.CheckRunRequest, context: Context) -> pb.CheckRunResponse:
        """Validate a recipe and its evaluation options without starting a run."""

        def check_request() -> pb.CheckRunResponse:
            source, overrides = _parse_recipe_request(request.run)
            recipe = run_config.build_recipe(source, overrides)
            self._limits.check_recipe(recipe)
            options = read_object(request.evaluation_json, "evaluation_json")
            env_id = request.evaluation_env_id or None
            return execute_dry_run(recipe, self._store, self._capacity, env_id, options).response

        return await asyncio.to_thread(check_request)

    def _start_run(self, request: pb.StartRunRequest) -> pb.RunStatus:
        directory = self._resolve_run_directory(request.run, request.resume)
        self._run_queue.check_admission(directory, request.queue)
        source, overrides = _parse_recipe_request(request)
        config = run_config.create_run_config(directory, source, overrides, request.resume)
        self._limits.check_recipe(config.recipe)
        estimate, _ = execute_dry_run(config.recipe, self._store, self._capacity, run=config.run)
        self._run_queue.add_run(request.run, config, estimate, request.queue)
        return self._run_queue.get_status(request.run)

    def _resolve_run_directory(self, name: str, resume: bool) -> StorePath:
        """Return the directory of the run `name`. Reject reserved, hidden and nested paths."""
        directory = self._store.resolve_inside(name)
        path = posixpath.relpath(directory.path, self._store.path)
        if path == ".":
            if self._store_is_run:
                return directory
            raise OptionError(f"run {name!r} is the run store itself; name a directory inside it")
        if not (resume or targets.is_stored(path)):
            raise OptionError(
                f"run {name!r} would be ambiguous with the built-in targets {targets.RANDOM},"
                f" {targets.SCRIPTED}NAME and {targets.PRETRAINED}NAME; choose another name"
            )
        parts = path.split("/")
        if any(part.startswith(".") for part in parts):
            raise OptionError(f"run {name!r} is hidden; no part of its path may start with '.'")
        for depth in range(1, len(parts)):
            ancestor = "/".join(parts[:depth])
            if (self._store / ancestor / "run.json").is_file():
                raise OptionError(f"{name!r} lies inside the run {ancestor!r}; choose another name")
        return directory


def _parse_recipe_request(
    request: pb.StartRunRequest,
) -> tuple[run_config.RecipeSource | None, dict[str, Any]]:
    """Return the request's built-in recipe, if it names one, and its overrides."""
    source = run_config.load_builtin_recipe(request.recipe) if request.recipe else None
    return source, read_object(request.settings_json, "settings_json")
