"""Validates a recipe by building its trainer in a child process, without training."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from simyard import targets
from simyard.errors import LimitError
from simyard.runs import Run
from simyard.store import StorePath
from simyard.v1 import learner_pb2 as pb
from simyard.wire.objects import write_object
from simyard_learner.config.recipe import Recipe
from simyard_learner.service.child_process import ParentChannel, call_in_process
from simyard_learner.service.scheduling import Capacity, ResourceEstimate
from simyard_learner.training.initial_weights import read_initial_weights
from simyard_learner.training.inputs import get_training_inputs
from simyard_learner.training.plugin_checks import name_plugins_in_errors
from simyard_learner.training.trainer import Trainer

# Dry runs reserve no memory, so only one executes at a time.
_DRY_RUN_LOCK = threading.Lock()


class DryRunResult(NamedTuple):
    """The estimated resources of a recipe, and the description that CheckRun returns."""

    estimate: ResourceEstimate
    response: pb.CheckRunResponse


def execute_dry_run(
    recipe: Recipe,
    store: StorePath,
    capacity: Capacity,
    eval_env_id: str | None = None,
    eval_options: Mapping[str, Any] | None = None,
    run: Run | None = None,
) -> DryRunResult:
    """Raise any error that setting up `recipe`, or evaluating it with these options, would raise.

    A GPU recipe is built on the CPU if it fits there, because active runs may be using the GPUs.
    `run` is the run that would train. If it has a checkpoint, `init_from` is not read.
    """

    def build_on_device(device: str) -> DryRunResult:
        build = partial(_build_trainer, recipe, device, store, eval_env_id, eval_options or {}, run)
        with _DRY_RUN_LOCK:
            return call_in_process(build, "dry run")

    if capacity.list_usable_gpus(recipe.device):
        with suppress(LimitError):
            return build_on_device("cpu")
    return build_on_device(recipe.device)


def _build_trainer(
    recipe: Recipe,
    device: str,
    store: StorePath,
    eval_env_id: str | None,
    eval_options: Mapping[str, Any],
    run: Run | None,
    _: ParentChannel,
) -> DryRunResult:
    initial_weights = read_initial_weights(recipe, store.resolve_inside, run)
    with name_plugins_in_errors(recipe), ExitStack() as resources:
        device_recipe = recipe.model_copy(update={"device": device})
        trainer = Trainer(
            device_recipe,
            None,
            resources,
            resolve_path=store.resolve_inside,
            initial_weights=initial_weights,
        )
        initial_checkpoint = trainer.create_checkpoint()
        spec = targets.load_checkpoint_target(
            "", initial_checkpoint, eval_env_id, eval_options
        ).spec
    response = pb.CheckRunResponse(
        measures=spec.episode_metrics,
        recipe_digest=recipe.compute_digest(),
        inputs=get_training_inputs(initial_checkpoint),
        evaluation_env_id=spec.env_id,
        evaluation_env_options_json=write_object(dict(spec.options), "the env's options"),
    )
    return DryRunResult(ResourceEstimate(trainer.host_bytes, trainer.plan.thread_count), response)
