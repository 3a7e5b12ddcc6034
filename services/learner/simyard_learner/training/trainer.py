"""Builds the policy, optimizer and algorithm of a recipe, and runs updates with them."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

import torch
from torch import Tensor

from simyard import _native
from simyard.checkpoints import Checkpoint, CheckpointMetadata, flatten_sections
from simyard.config.documents import merge_tables
from simyard.env_access import set_hosted_address
from simyard.envs.local import build_env_spec, encode_hosted_spec
from simyard.errors import OptionError, TrainingError, format_unknown_name
from simyard.nn.tensor_tree import map_tensors
from simyard.policies.protocols import HasDiagnostics
from simyard.simulators.python_envs import is_hosted_env
from simyard.specs import Array, EnvSpec
from simyard.store import StorePath
from simyard_learner.algorithms.base import ALGORITHMS, AlgorithmContext, TrainingState
from simyard_learner.collection.collector import Collector
from simyard_learner.collection.opponent_pool import OpponentPool
from simyard_learner.config.recipe import Recipe
from simyard_learner.data.rollout import Rollout
from simyard_learner.distributed import ranks
from simyard_learner.distributed.thread_pool import ThreadPool
from simyard_learner.execution.compiled_function import CompileTimer
from simyard_learner.execution.executor import Executor
from simyard_learner.optim.optimizer import Optimizer
from simyard_learner.training import memory
from simyard_learner.training.execution_plan import ExecutionPlan, plan_execution, resolve_device
from simyard_learner.training.initial_weights import load_initial_weights
from simyard_learner.training.latency_plan import CollectionPlan, plan_collection
from simyard_learner.training.metric_definitions import collect_metric_definitions
from simyard_learner.training.plugin_checks import check_plugin_policy, require_finite_weights
from simyard_learner.training.rollout_source import RolloutSource, TrainingEnvs

# The slice of each rollout on which the policy's diagnostics are computed.
DIAGNOSTIC_STEP_COUNT = 32
DIAGNOSTIC_ENV_COUNT = 8
DIAGNOSTIC_INTERVAL = {"cpu": 4, "cuda": 32}  # in updates, so that they cost about 1% of the time
CLOCKS = {"wall": time.monotonic, "cpu": time.process_time}

log = logging.getLogger(__name__)


class Trainer:
    """Holds all training state, and alternates between collecting a rollout and learning from it.

    `update`, `steps` and `seconds` count the completed updates, env steps and training time.
    """

    @memory.report_allocation_failure()
    def __init__(
        self,
        recipe: Recipe,
        address: str | None,
        resources: ExitStack,
        first_slot: int = 0,
        resolve_path: Callable[[str], StorePath] = StorePath.from_location,
        initial_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Validate `recipe` against its env and open the envs, which `resources` will close.

        `address` lists the env servers; if it is None, the envs run in this process. `first_slot`
        is the index of this trainer's first env among the envs of all ranks. `resolve_path`
        resolves the file paths in the recipe. `initial_weights` are those of its `init_from`.
        """
        self.recipe = recipe
        self.update, self.steps, self.seconds = 0, 0, 0.0
        torch.set_num_threads(1)
        _native.keep_freed_memory()
        if is_hosted_env(recipe.env):
            set_hosted_address(address)
        # Build both specs here, so that this process reads the files named in the options, once.
        self._evaluation_options = build_env_spec(recipe.env, recipe.env_options).options
        self._spec = build_env_spec(
            recipe.env, merge_tables(self._evaluation_options, recipe.training_options)
        )
        self._generator = torch.Generator().manual_seed(recipe.seed)
        device = resolve_device(recipe.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.set_float32_matmul_precision("high")  # TensorFloat-32
        with torch.random.fork_rng(devices=[]):
            memory.check_policy_fits(recipe, self._spec)
            check_plugin_policy(recipe, self._spec, address)
            torch.set_rng_state(self._generator.get_state())
            self.policy = recipe.policy.build(self._spec).to(device)
            self._generator.set_state(torch.get_rng_state())
        self._initial_weights_digest = load_initial_weights(self.policy, initial_weights, recipe)
        _check_selection_metric(recipe, self._spec)
        footprint = memory.measure_step_footprint(self._spec, self.policy)
        self.plan = plan_execution(recipe, self._spec, device, footprint.activations)
        self._executor = executor = _create_executor(recipe, self.plan, device, resources)
        self._device_generator = torch.Generator(device)
        self._optimizer = Optimizer(recipe.optimiser, self.policy, executor)
        context = AlgorithmContext(
            self._spec,
            self.policy,
            self._optimizer,
            executor,
            self._device_generator,
            recipe.rollout_steps,
            recipe.seed,
            lambda: self._collector.snapshot_envs(),
            resolve_path,
            range(first_slot, first_slot + recipe.num_envs),
        )
        with torch.random.fork_rng(devices=[]):  # An algorithm may initialize its own networks.
            torch.set_rng_state(self._generator.get_state())
            self._algorithm = ALGORITHMS[recipe.objective](recipe.algorithm_settings, context)
        self.metric_definitions = collect_metric_definitions(
            self._spec, self.policy, self._algorithm
        )
        self.host_bytes = memory.check_training_fits(recipe, self._spec, self.policy, footprint)
        self._opponent_pool = (
            OpponentPool(recipe.self_play, self.policy, recipe.num_envs, recipe.seed, executor)
            if recipe.self_play
            else None
        )
        self._training_envs = TrainingEnvs(
            recipe, self._spec, address, first_slot, self.plan.env_thread_count, self._opponent_pool
        )
        self._source_resources = resources.enter_context(ExitStack())
        self._source = self._open_source(
            plan_collection(recipe, self.plan, device, footprint.activations, address)
        )

    @property
    def progress(self) -> float:
        """The fraction of the training budget used so far, from 0 to 1."""
        return self.recipe.compute_progress(self.steps, self.seconds)

    @memory.report_allocation_failure()
    def run_update(self) -> tuple[dict[str, float], dict[str, Array]]:
        """Collect one rollout and update the policy with it.

        Returns the update's scalar metrics, and the metrics of the episodes that ended during the
        rollout. Raises TrainingError if a loss is not finite.
        """
        timer = self._executor.compile_timer
        start_time = timer.clock() - timer.seconds
        # Only the CPU generator is stored, so that a run can resume on another device.
        self._device_generator.manual_seed(self._sample_seed())
        self._optimizer.update_learning_rates(self.progress)
        try:
            source = self._source.provide_rollout(self._device_generator, self._sample_seed)
            with source as (rollout, episodes):
                losses = self._algorithm.update(rollout, TrainingState(self.progress, self.steps))
            for name, value in losses.items():
                if not math.isfinite(value):
                    raise TrainingError(f"loss/{name} is {value}")
        except TrainingError as cause:
            raise TrainingError(
                f"update {self.update + 1} diverged ({cause});"
                " the last checkpoint is from before that"
            ) from None
        metrics = {f"loss/{name}": value for name, value in losses.items()}
        metrics |= self._compute_policy_metrics(rollout)
        if self._opponent_pool:
            metrics |= self._opponent_pool.update_opponents()
        self.update += 1
        self.steps += self.recipe.rollout_size
        self.seconds += timer.clock() - timer.seconds - start_time
        return metrics | self._collector.metrics, episodes

    @property
    def _collector(self) -> Collector:
        return self._source.collector

    def _open_source(self, plan: CollectionPlan) -> RolloutSource:
        """Close any envs that are open, and open them as `plan` says."""
        self._source_resources.close()
        behavior = self._algorithm.build_behavior_policy()
        return RolloutSource(
            self._training_envs, plan, behavior, self._executor, self._source_resources
        )

    def _resumes_collection_plan(self) -> bool:
        """Return whether a resume must repeat this run's groups and its pending rollout."""
        return self.recipe.steps is not None and ranks.get_world_size() == 1

    def _sample_seed(self) -> int:
        return int(torch.randint(2**62, (), generator=self._generator))

    @torch.inference_mode()
    def _compute_policy_metrics(self, rollout: Rollout) -> dict[str, float]:
        is_due = self.update % DIAGNOSTIC_INTERVAL[self._executor.device.type] == 0
        if not is_due or not isinstance(self.policy, HasDiagnostics):
            return {}
        inputs = rollout.inputs.map(
            lambda tensor: tensor[:DIAGNOSTIC_STEP_COUNT, :DIAGNOSTIC_ENV_COUNT]
        )
        hidden_state = map_tensors(
            lambda tensor: tensor[0, :DIAGNOSTIC_ENV_COUNT], rollout.hidden_states
        )
        diagnostics = self.policy.compute_diagnostics(inputs, hidden_state)
        return {f"policy/{name}": value.item() for name, value in diagnostics.items()}

    def create_checkpoint(self) -> Checkpoint:
        """Return a checkpoint with all the state that an exact resume needs."""
        require_finite_weights(self.policy)
        sections = {
            "policy": self.policy.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "algorithm": self._algorithm.state_dict(),
            "experience": self._algorithm.get_replay_state(is_final=self.progress >= 1),
            "collector": self._collector.state_dict(),
            "opponent_pool": self._opponent_pool.state_dict() if self._opponent_pool else {},
            "random": {"generator": self._generator.get_state()},
        }
        if self._resumes_collection_plan():
            if self.recipe.execution.hide_latency:
                sections["collection_plan"] = self._source.plan.state_dict()
            if self._collector.has_snapshots and self.progress < 1:
                sections["next_rollout"] = self._source.get_pending_rollout()
        metadata = CheckpointMetadata(
            env=self.recipe.env,
            env_version=self._spec.version,
            hosted_spec=encode_hosted_spec(self._spec),
            env_options={key: self._evaluation_options[key] for key in self.recipe.env_options},
            policy=self.recipe.policy.model_dump(),
            recipe=self.recipe.model_dump(),
            update=self.update,
            steps=self.steps,
            seconds=self.seconds,
            plugins=self.recipe.find_plugins(),
            initial_weights_digest=self._initial_weights_digest,
        )
        return Checkpoint(metadata, flatten_sections(sections))

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Restore the training state. If the episodes cannot be restored, start new ones."""
        metadata = checkpoint.metadata
        self.update, self.steps, self.seconds = metadata.update, metadata.steps, metadata.seconds
        self._initial_weights_digest = metadata.initial_weights_digest
        plan_state = checkpoint.get_section("collection_plan")
        if plan_state and self.recipe.execution.hide_latency:
            stored_plan = CollectionPlan.from_state_dict(plan_state)
            if stored_plan != self._source.plan:
                self._source = self._open_source(stored_plan)
        self.policy.load_state_dict(checkpoint.policy(self._spec).state_dict())
        self._optimizer.load_state_dict(checkpoint.get_section("optimizer"))
        self._generator.set_state(checkpoint.get_section("random")["generator"])
        has_snapshots = self._collector.has_snapshots
        is_continuous = has_snapshots and metadata.env_version == self._spec.version
        self._algorithm.load_state_dict(
            checkpoint.get_section("algorithm"), continuous=is_continuous
        )
        if experience := checkpoint.get_section("experience"):
            self._algorithm.load_replay_state(experience, continuous=is_continuous)
        if self._opponent_pool:
            self._opponent_pool.load_state_dict(
                checkpoint.get_section("opponent_pool"), continuous=is_continuous
            )
        if is_continuous:
            self._collector.load_state_dict(checkpoint.get_section("collector"))
            if self._resumes_collection_plan():
                self._source.load_pending_rollout(checkpoint.get_section("next_rollout"))
        elif not has_snapshots:
            log.warning("%s has no snapshots: starting fresh episodes", metadata.env)
            self._collector.reset_envs(self._sample_seed())
        else:
            log.warning(
                "the rules of %s went from version %d to %d: starting fresh episodes",
                metadata.env,
                metadata.env_version,
                self._spec.version,
            )


def _create_executor(
    recipe: Recipe, plan: ExecutionPlan, device: torch.device, resources: ExitStack
) -> Executor:
    return Executor(
        device=device,
        compute_dtype=plan.compute_dtype,
        use_compiler=plan.use_compiler,
        requires_compiler=bool(recipe.execution.compile),
        use_cuda_graphs=recipe.execution.cuda_graphs,
        thread_pool=resources.enter_context(closing(ThreadPool(plan.thread_count))),
        shard_count=plan.shard_count,
        core_count=plan.core_count,
        compile_timer=CompileTimer(CLOCKS[recipe.clock]),
    )


def _check_selection_metric(recipe: Recipe, spec: EnvSpec) -> None:
    if recipe.checkpoints.metric not in spec.episode_metrics:
        message = format_unknown_name("metric", recipe.checkpoints.metric, spec.episode_metrics)
        raise OptionError(f"checkpoints.metric: {message}")
